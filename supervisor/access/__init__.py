"""Tokens, and what a request with one may ask for."""
