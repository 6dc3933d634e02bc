"""A stand-in for a hosted provider: documents at any path, and one short reply to every request for a model."""

import contextlib
import http.server
import json
import threading
from typing import NamedTuple

from harness_host.model.formats import FORMATS

_APIS = {
    "completions": "openai",
    "responses": "openai-responses",
    "messages": "anthropic",
    "Predict": "anthropic",
}


class Received(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.command, self.path, headers, body)
        self.server.received.append(request)
        path = self.path.partition("?")[0]
        api = next((api for ending, api in _APIS.items() if path.endswith(ending)), None)
        if self.server.key and not any(value.endswith(self.server.key) for value in headers.values()):
            self._send(401, '{"error": {"message": "Invalid key"}}')
        elif api:
            self.server.prompts.append(request)
            events = self.server.replies.pop(0) if self.server.replies else FORMATS[api].sample
            self._send(200, "".join(f"data: {event}\n\n" for event in events), "text/event-stream")
        elif document := self.server.documents.get(path):
            self._send(200, json.dumps(document() if callable(document) else document))
        else:
            self._send(404, "{}")

    do_POST = do_GET

    def _send(self, status, text, kind="application/json"):
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def vendor_server(key=""):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.key = f"http://127.0.0.1:{server.server_port}", key
        server.received, server.prompts, server.replies, server.documents = [], [], [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
