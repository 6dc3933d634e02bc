"""Signed HTTP requests that report the turns that end or wait for a person."""
