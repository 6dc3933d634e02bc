"""Pausing the garbage collector while a process starts."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def long_lived() -> Iterator[None]:
    """For start-up work whose objects last as long as the process, such as imports.

    Collections would walk them again and again and free next to nothing, so none runs meanwhile, and
    afterwards all that exists is exempt.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
