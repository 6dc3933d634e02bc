"""Hotbed's speed and memory targets, each measured beside its peer or control: `python -m scripts.bench`."""
