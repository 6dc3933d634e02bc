"""Hotbed's public face: protocol types, settings, the client and the CLI."""

__version__ = "0.1.0"
