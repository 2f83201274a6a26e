"""Enough of the Hugging Face hub to list and download one repository."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

COMMIT = "c0" * 20


class ScriptedHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        self.downloads = []  # (file, first byte)
        self.served_bytes = 0
        self.damaged = False
        self.stall_at_byte = None
        self.released = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        name = self.path.removeprefix(f"/org/repo/resolve/{COMMIT}/").removeprefix("/storage/")
        if self.path == "/api/models/org/repo":
            siblings = [{"rfilename": file} for file in hub.files]
            self._answer(200, json.dumps({"id": "org/repo", "sha": COMMIT, "siblings": siblings}).encode())
        elif name not in hub.files:
            self._answer(404, b"")
        elif self.command == "HEAD":
            digest = hashlib.sha256(hub.files[name]).hexdigest()
            self._answer(200, hub.files[name], {"ETag": f'"{digest}"', "X-Repo-Commit": COMMIT})
        elif not self.path.startswith("/storage/"):  # as the real hub does for large files
            self._answer(302, b"", {"Location": f"{hub.url}/storage/{name}"})
        else:
            first, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")
            start = int(first)
            hub.downloads.append((name, start))
            body = hub.files[name][start : int(last) + 1 if last else None]
            hub.served_bytes += len(body)
            self._answer(206 if start or last else 200, body[::-1] if hub.damaged else body)

    do_HEAD = do_GET

    def _answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            stall_at_byte = self.server.stall_at_byte
            self.wfile.write(body[:stall_at_byte])
            if stall_at_byte and len(body) > stall_at_byte:
                self.server.released.wait()

    def log_message(self, *_):
        pass
