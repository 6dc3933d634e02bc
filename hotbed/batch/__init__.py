"""Runs many tasks, each in a fresh checkout: on this machine, or on a fleet of workers."""
