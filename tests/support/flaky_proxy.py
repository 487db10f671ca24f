"""A proxy on loopback, in front of a test's own server, that fails as a script says."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


class FlakyProxy(ThreadingHTTPServer):
    """`faults` maps the last word of a path to what its next requests meet, one each:

    a status, "drop" (no answer), "cut" (half an answer), "corrupt", "hang", or a dict to send.
    The word for an upload's pieces is "piece".
    """

    def __init__(self, upstream, **faults):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.faults = upstream, faults
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # the last word of each one's path, and its headers
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def bytes_received(self):
        return sum(int(headers.get("Content-Length", 0)) for _, headers in self.requests)

    def seen(self, word):
        return [headers for each, headers in self.requests if each == word]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        word = self.path.partition("?")[0].rpartition("/")[2]
        word = "piece" if self.command == "PUT" else word
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((word, self.headers))
        fault = (self.server.faults.get(word) or [None]).pop(0)
        if fault == "hang":
            self.server.closing.wait()
        elif isinstance(fault, int):
            self.reply(fault, {"Retry-After": "1"} if fault == 429 else {}, b"<html>Sorry</html>")
        elif isinstance(fault, dict):
            self.reply(200, {}, json.dumps(fault).encode())
        elif fault != "drop":
            self.forward(body, fault)

    do_POST = do_PUT = do_GET

    def forward(self, body, fault):
        url, headers = self.server.upstream + self.path, dict(self.headers)
        answer = httpx.request(
            self.command, url, headers=headers, content=body, trust_env=False, timeout=240
        )
        content = answer.content[::-1] if fault == "corrupt" else answer.content
        kept = {
            name: answer.headers[name]
            for name in ("ETag", "Content-Type")
            if name in answer.headers
        }
        self.reply(answer.status_code, kept, content, len(content) // 2 if fault == "cut" else None)

    def reply(self, status, headers, content, cut_at=None):
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content[:cut_at])

    def log_message(self, *_):
        pass
