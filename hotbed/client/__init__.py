"""Talking to the daemon. It is on `hotbed run`'s quick path, so it imports little."""
