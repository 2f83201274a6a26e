"""A mirror of llama.cpp's releases in the layout of GitHub's API, which is also a package index."""

import hashlib
import io
import json
import platform
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TAG = "b12345"
ARCHITECTURE = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
SYSTEM = "macos" if platform.system() == "Darwin" else "ubuntu"


def archive(top, files):
    """Each file is a script's text, or the path of a real one."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1, dereference=True) as tar:
        for name, content in files.items():
            if isinstance(content, str):
                member = tarfile.TarInfo(f"{top}/{name}")
                member.size, member.mode = len(content.encode()), 0o755
                tar.addfile(member, io.BytesIO(content.encode()))
            else:
                tar.add(content, f"{top}/{name}")
    return packed.getvalue()


class Mirror(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.digests = {}
        self.downloads = []  # (file, first byte)
        self.break_at_byte = None
        self.serves_ranges = True

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def add(self, name, content):
        self.files[name], self.digests[name] = content, f"sha256:{hashlib.sha256(content).hexdigest()}"
        return name

    def publish(self, variant, files):
        """`variant` is empty for the CPU's build, and else like "-vulkan"."""
        name = f"llama-{TAG}-bin-{SYSTEM}{variant}-{ARCHITECTURE}.tar.gz"
        return self.add(name, archive(f"llama-{TAG}", files))

    def release(self, tag, names):
        assets = [
            {"name": name, "digest": self.digests.get(name), "browser_download_url": f"{self.url}/download/{name}"}
            for name in names
        ]
        return json.dumps({"tag_name": tag, "assets": assets}).encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror, name = self.server, self.path.removeprefix("/storage/")
        links = "".join(f'<a href="/download/{file}">{file}</a>' for file in mirror.files)
        pages = {
            "/latest": mirror.release("v1.0.0", ["nightly-tag.txt"]),
            "/download/nightly-tag.txt": f"{TAG}\n".encode(),
            f"/tags/{TAG}": mirror.release(TAG, mirror.files),
            "/llama-cpp-python/": f"<html><body>{links}</body></html>".encode(),
        }
        if self.path in pages:
            self._answer(200, pages[self.path])
        elif self.path.startswith("/download/"):
            self._answer(302, b"", {"Location": self.path.replace("download", "storage", 1)})
        elif name in mirror.files:
            asked = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
            start = asked if mirror.serves_ranges else 0
            mirror.downloads.append((name, start))
            sent = None if mirror.break_at_byte is None else max(mirror.break_at_byte - start, 0)
            self._answer(206 if start else 200, mirror.files[name][start:], sent=sent)
        else:
            self._answer(404, b"")

    def _answer(self, status, body, headers=None, sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Content-Type": "text/html", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:sent])

    def log_message(self, *_):
        pass
