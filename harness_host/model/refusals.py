"""What a server has refused lately. It is kept on disk, since each turn is a new process."""

import contextlib
import os
import time
import zlib
from pathlib import Path

from harness_host.model.formats.base import WireFormat
from hotbed.settings.profile import Endpoint

REMEMBERED_S = 3600.0  # the cause may have been the network of the moment, or the server may be upgraded


class ServerRefusals:
    """An empty file for each server and feature, dated at the refusal. With no `folder`, only this object knows."""

    def __init__(self, folder: str, endpoint: Endpoint) -> None:
        self._folder = folder
        route = f"{endpoint.api} {endpoint.base_url} {endpoint.proxy}"
        self._server = f"{zlib.crc32(route.encode(errors='replace')):08x}"  # a URL may hold a password
        self._features: set[str] = set()

    def __contains__(self, feature: str) -> bool:
        if feature in self._features:
            return True
        try:
            return (
                bool(self._folder) and 0 <= time.time() - os.path.getmtime(self._path(feature)) < REMEMBERED_S
            )
        except OSError:
            return False

    def add(self, feature: str) -> None:
        self._features.add(feature)
        if self._folder:
            with contextlib.suppress(OSError):  # a later turn finds out again
                Path(self._folder).mkdir(mode=0o700, exist_ok=True)
                Path(self._path(feature)).touch(mode=0o600)

    def _path(self, feature: str) -> str:
        return f"{self._folder}/{self._server}.{feature}"


class RefusedFields:
    """The optional fields that a server refuses for one model. A gateway's depend on who is behind it."""

    def __init__(self, refusals: ServerRefusals, wire: WireFormat) -> None:
        self._refusals, self._wire = refusals, wire
        self._model = f"{zlib.crc32(wire.endpoint.model.encode(errors='replace')):08x}"
        self._suspected: list[str] = []
        wire.refused_fields |= {name for name in wire.optional_fields if self._feature(name) in refusals}

    def leave_out_named(self, refusal: str) -> bool:
        """False if it names none that is still sent."""
        for name in self._wire.optional_fields:
            if name in refusal and name not in self._wire.refused_fields:
                self._wire.refused_fields.add(name)
                self._suspected.append(name)
                return True
        return False

    def note_success(self) -> None:
        """Only this proves a field to blame, since some servers quote the whole request."""
        while self._suspected:
            self._refusals.add(self._feature(self._suspected.pop()))

    def _feature(self, name: str) -> str:
        return f"{self._model}.{name}"
