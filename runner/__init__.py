"""One turn in one process: the fork server, the bootstrap and hosting the harness."""
