"""Settling a process's heap once it has started."""

import ctypes
import gc


def settle_heap() -> None:
    """Give back what start-up has freed, and exempt the rest from collection.

    A collection would otherwise walk every imported module in the middle of a turn, and in a forked child
    it would write to, and so copy, every page.
    """
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc's
        trim(0)
    gc.freeze()
