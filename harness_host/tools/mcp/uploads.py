"""The local files that a call's arguments name, which go to the sidecar with it."""

import os
from collections.abc import Iterator
from typing import Any

from harness_host.tools.base import ToolContext, ToolError
from harness_host.tools.files.descriptors import explained, opened_file
from harness_host.tools.files.paths import PathResolver
from hotbed.protocol.sidecar import Upload
from hotbed.protocol.tool_spec import EVERY_ITEM, ArgumentPath, ToolSpec

UPLOAD_BYTES = 50 << 20  # for one call
Place = tuple[str | int, ...]


def named_files(spec: ToolSpec, arguments: dict[str, Any], context: ToolContext) -> dict[Place, str]:
    """Their real paths. Raises ToolError for one that the session may not read."""
    paths = PathResolver(context)
    found = (each for path in spec.files for each in _strings_at(arguments, path, ()))
    return {place: paths.to_read(given).path for place, given in found}


def read_files(files: dict[Place, str]) -> tuple[Upload, ...]:
    """Raises ToolError."""
    uploads, room = [], UPLOAD_BYTES
    for place, path in files.items():
        with explained("upload", path), opened_file(path) as (descriptor, size):
            if size > room:
                raise ToolError(f"The call was not made: its files are over {UPLOAD_BYTES >> 20} MiB in all.")
            uploads.append(Upload(place, os.path.basename(path), os.pread(descriptor, size, 0)))
        room -= size
    return tuple(uploads)


def _strings_at(value: Any, path: ArgumentPath, at: Place) -> Iterator[tuple[Place, str]]:
    if not path:
        if isinstance(value, str) and value:
            yield at, value
    elif (key := path[0]) is EVERY_ITEM:
        for index, item in enumerate(value if isinstance(value, list) else ()):
            yield from _strings_at(item, path[1:], (*at, index))
    elif isinstance(value, dict) and key in value:
        yield from _strings_at(value[key], path[1:], (*at, str(key)))
