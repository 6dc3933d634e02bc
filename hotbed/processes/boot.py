"""Tells whether the machine has started again, and so may have lost what was written without a sync."""

import functools
import os

import psutil

_BOOT_ID = "/proc/sys/kernel/random/boot_id"


@functools.cache
def boot_id() -> str:
    if not os.path.exists(_BOOT_ID):
        return str(psutil.boot_time())
    with open(_BOOT_ID, encoding="ascii") as file:
        return file.read().strip()
