"""Requests to the daemon's socket.

They are HTTP/1.0, so a reply is never chunked and ends when the connection does. That takes a few lines,
where importing `http.client` would take a third of the time that `hotbed run` needs in all.
"""

import json
import socket
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from hotbed.errors import HotbedError
from hotbed.processes.unix_socket import at_short_path
from hotbed.service.builds import check_header

Document = dict[str, Any]
_PLAIN = frozenset(b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-")


class NoDaemon(HotbedError):
    def __init__(self, path: str) -> None:
        super().__init__("no_daemon", f"No daemon is listening on {path}.")


def quoted(text: object) -> str:
    return "".join(chr(b) if b in _PLAIN else f"%{b:02X}" for b in str(text).encode(errors="surrogateescape"))


def open_reply(
    path: str,
    method: str,
    target: str,
    body: Document | None = None,
    headers: Mapping[str, str] | None = None,
) -> BinaryIO:
    """The reply's body, once its status is known to be a success."""
    content = b"" if body is None else json.dumps(body).encode()
    fields = {"Host": "hotbed", "Content-Length": len(content), **(headers or {})}
    head = "".join([f"{method} {target} HTTP/1.0\r\n", *(f"{k}: {v}\r\n" for k, v in fields.items()), "\r\n"])
    with socket.socket(socket.AF_UNIX) as sock:
        try:
            at_short_path(path, sock.connect)
        except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
            raise NoDaemon(path) from None
        sock.sendall(head.encode() + content)
        reply = sock.makefile("rb")
    status = reply.readline().split()
    while header := reply.readline().strip():
        check_header(header)
    if status and status[1].startswith(b"2"):
        return reply
    with reply:
        if not status:
            raise ConnectionResetError("the daemon closed the connection")
        error = json.load(reply)["error"]
    raise HotbedError(error["type"], error["message"])


def read_events(reply: BinaryIO) -> Iterator[Document]:
    with reply:
        for line in reply:
            if line.startswith(b"data: ") and line.endswith(b"\n"):
                yield json.loads(line[6:])
