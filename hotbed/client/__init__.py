"""Talking to the daemon. It is on `hotbed run`'s quick path, so it imports little.

The logic is written once, as coroutines. `waiting.py` has the two ways to run them.
"""
