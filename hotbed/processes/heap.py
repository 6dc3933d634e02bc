"""Keeping a process's heap small."""

import ctypes
import gc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGE_BYTES = 1 << 20
_OBJECTS_PER_COLLECTION = 10_000


def settle_heap() -> None:
    """Give back what start-up has freed, and exempt the rest from collection.

    A collection would otherwise walk every imported module in the middle of a turn, and in a forked child
    it would write to, and so copy, every page.
    """
    trim_heap()
    gc.freeze()


def collect_less_often() -> None:
    """For a runner. Nearly all that it reads stays in use, and a collection copies the pages that it passes."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION)


def trim_heap() -> None:
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc's
        trim(0)


def map_large_blocks() -> None:
    """Left alone, glibc raises both thresholds to fit the largest block yet, and each thread keeps as much."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
        mallopt(_M_TRIM_THRESHOLD, 2 * _LARGE_BYTES)
