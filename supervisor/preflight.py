"""Before a restart: whether the build that is installed now would start. Prints its id, or else the reason."""

import contextlib
import os
import sqlite3
import sys
import urllib.parse

import supervisor.daemon  # noqa: F401
from hotbed.errors import HotbedError
from hotbed.processes.programs import build_id
from hotbed.settings.home import Home
from hotbed.settings.keys import read_keys
from supervisor.lifecycle.sockets import split_address
from supervisor.lifecycle.tls import Certificate
from supervisor.profiles.files import startup_settings
from supervisor.store.migrations import readable_version


def _check(home: Home) -> None:
    settings = startup_settings(home)[0]
    if settings.listen:
        split_address(settings.listen)
    Certificate(settings).load()
    read_keys(home)
    address = f"file:{urllib.parse.quote(os.fsencode(home.database))}?mode=ro"
    # One that cannot be opened, as on a full disk, is no worse for the next daemon than for this one.
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(address, uri=True)) as database,
    ):
        readable_version(database, home.database)


if __name__ == "__main__":
    try:
        _check(Home(*sys.argv[1:]))
    except HotbedError as error:
        sys.exit(error.message)
    print(build_id())
