"""A stand-in for Composio's API, on loopback."""

import contextlib
import hashlib
import json
import re
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Composio(BaseHTTPRequestHandler):
    """Answers the requests that Composio's SDK makes, one item to a page."""

    def answer(self):
        url, state = urllib.parse.urlsplit(self.path), self.server
        query = dict(urllib.parse.parse_qsl(url.query))
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        route, status = f"{self.command} {url.path.removeprefix('/api/v3.1/')}", 200
        if self.headers["x-api-key"] != "composio-0123456789":
            status, document = 401, {"error": "wrong key"}
        elif route.startswith("POST tools/execute/"):
            state.executed.append(body)
            status, document = body["arguments"].get("status", 200), {"successful": True, "data": {"sent": 1}}
        else:
            document = self.document(route, query, body)
        if isinstance(document, list):
            at = int(query.get("cursor", 0))
            document = {
                "items": document[at : at + 1],
                "next_cursor": str(at + 1) if document[at + 1 :] else None,
            }
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def document(self, route, query, body):
        connected = self.server.connected
        if route == "GET connected_accounts":
            slugs = [slug for slug in connected if query.get("toolkit_slugs", slug) == slug]
            return [{"id": slug, "toolkit": {"slug": slug}, "status": "ACTIVE"} for slug in slugs]
        if route == "GET tools":
            common = {"description": "d", "input_parameters": {}, "version": "7", "is_deprecated": False}
            kinds = {"SEND": [], "DELETE": ["destructiveHint"]}
            attached = {"type": "array", "items": {"$ref": "#/$defs/File"}}
            common["input_parameters"] = {
                "properties": {"attachments": {"anyOf": [attached, {"type": "null"}]}},
                "$defs": {"File": {"type": "object", "file_uploadable": True}},
            }
            return [
                {"slug": f"{query['toolkit_slug'].upper()}_{k}", "tags": t, **common}
                for k, t in kinds.items()
            ]
        if route == "POST files/upload/request":
            url = f"http://127.0.0.1:{self.server.server_port}/storage/{body['md5']}"
            key = f"{body['toolkit_slug']}/{body['tool_slug']}/{body['filename']}"
            return {"key": key, "new_presigned_url": url, "metadata": {"storage_backend": "s3"}}
        if route == "POST auth_configs":
            return {"auth_config": {"id": body["toolkit"]["slug"]}}
        if route == "POST connected_accounts/link":
            return {"connected_account_id": body["auth_config_id"], "redirect_url": "http://127.0.0.1/agree"}
        if account := re.fullmatch(r"(GET|DELETE) connected_accounts/(\w+)", route):
            (connected.append if account[1] == "GET" else connected.remove)(account[2])
            return {"status": "ACTIVE"}
        return []

    do_GET = do_POST = do_DELETE = answer

    def do_PUT(self):
        """As its storage, which must never be sent the key."""
        content = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.uploads.append((self.headers["Content-Type"], content))
        is_as_signed = (
            self.path.endswith(hashlib.md5(content).hexdigest()) and "x-api-key" not in self.headers
        )
        self.send_response(200 if is_as_signed else 403)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def composio_server():
    """`server.env` points a caller at it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Composio) as server:
        server.connected, server.executed, server.uploads = ["gmail"], [], []
        url = f"http://127.0.0.1:{server.server_port}"
        server.env = {"COMPOSIO_API_KEY": "composio-0123456789", "COMPOSIO_BASE_URL": url}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
