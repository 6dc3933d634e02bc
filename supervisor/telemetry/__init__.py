"""Logs, `[ttft]` lines and the status document."""
