"""Runs a turn on another harness: any agent that speaks ACP, as a child process.

The few messages needed are declared here, because importing the SDK would take longer than most
agents take to start. The tests run these against an agent that is written on it.
"""
