"""Stands in for an engine's process. It is a backend's `python` or `binary`; `args` say how it misbehaves."""

import argparse
import json
import os
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--port", type=int)
parser.add_argument("--folder", type=Path, help="each start leaves a record here")
parser.add_argument("--load-when", type=Path, help="keep loading until this file exists")
parser.add_argument("--fail-while", type=Path, help="exit at start while this file exists")
parser.add_argument("--fork", action="store_true", help="leave a child that ignores SIGTERM")
parser.add_argument("--context-length", type=int, default=1000)
parser.add_argument("--n-cpu-moe", type=int, default=0)
parser.add_argument("--needs-cpu-moe", type=int, default=0, help="run out of memory with fewer layers offloaded")
parser.add_argument("--draft-fails", action="store_true", help="exit at start if given a draft model")
parser.add_argument("--model-draft")
parser.add_argument("--threads", type=int, default=0)
parser.add_argument("--best-threads", type=int, help="answer slowly with any other number, and tell timings")
options, _ = parser.parse_known_args()
key = os.environ.get("STOKER_ENGINE_KEY") or os.environ["LLAMA_API_KEY"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.begin(200 if self.path in ("/v1/models", "/health") else 404)
        self.wfile.write(json.dumps({"data": [{"id": "fake", "max_model_len": options.context_length}]}).encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print("request:", body, flush=True)
        if body.get("crash"):
            print("CUDA error: out of memory", flush=True)
            os._exit(9)
        if "die_when" in body:
            self.server.shutdown()
            self.server.socket.close()
            self.server.die_when = Path(body["die_when"])
        if body.get("exhaust"):
            print("error: Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)", flush=True)
            self.server.is_broken = True
        while "answer_when" in body and not Path(body["answer_when"]).exists():
            time.sleep(0.01)
        self.begin(500 if getattr(self.server, "is_broken", False) else 200)
        if options.best_threads is None:
            self.wfile.write(str(os.getpid()).encode())
        else:
            time.sleep(0.02 if options.threads == options.best_threads else 0.2)
            self.wfile.write(json.dumps({"timings": {"prompt_per_second": 9, "predicted_per_second": 9}}).encode())

    def begin(self, status):
        self.send_response(status if self.headers["Authorization"] == f"Bearer {key}" else 401)
        self.end_headers()


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


child = None
if options.fork:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    child = os.fork()
    if child == 0:
        time.sleep(60)
        os._exit(0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

others = [int(path.stem) for path in options.folder.glob("*.json") if is_running(int(path.stem))]
record = {"pid": os.getpid(), "child": child, "others": others, "argv": sys.argv, "env": dict(os.environ)}
draft = options.folder / f"{os.getpid()}.draft"
draft.write_text(json.dumps({**record, "time": time.time()}))
draft.rename(draft.with_suffix(".json"))

if options.fail_while and options.fail_while.exists():
    sys.exit(f"settings: api_key={key}\nthe weights are corrupt")
if options.draft_fails and options.model_draft:
    sys.exit("failed to create MTP context")
if options.n_cpu_moe < options.needs_cpu_moe:
    sys.exit("allocating 600.00 MiB on device 0: cudaMalloc failed: out of memory")
print("load_tensors: CUDA0 model buffer size = 500.00 MiB", flush=True)
while options.load_when and not options.load_when.exists():
    time.sleep(0.01)
server = ThreadingHTTPServer(("127.0.0.1", options.port), Handler)
server.serve_forever()
while not (hasattr(server, "die_when") and server.die_when.exists()):
    time.sleep(0.01)
