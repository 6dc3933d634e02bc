"""`hotbed doctor`'s checks, which run inside the daemon because its PATH and keys may not be the shell's."""
