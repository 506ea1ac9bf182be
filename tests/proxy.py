"""A proxy on loopback that stands before a test's own store, and fails some of its calls."""

import http.client
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        size = "chunked" in self.headers.get("Transfer-Encoding", "")
        while size:
            size = int((line := self.rfile.readline()).split(b";")[0], 16)
            body += line + self.rfile.read(size + 2)
        status, headers, data = 503, [("Content-Length", len(_SLOW_DOWN))], _SLOW_DOWN
        if not self.server.fails():
            store = http.client.HTTPConnection(self.server.store, timeout=60)
            sent = {key: value for key, value in self.headers.items() if key.lower() != "expect"}
            store.request(self.command, self.path, body, sent)
            answer = store.getresponse()
            status, data = answer.status, answer.read()
            headers = [h for h in answer.getheaders() if h[0].lower() != "transfer-encoding"]
            headers += [] if answer.getheader("Content-Length") else [("Content-Length", len(data))]
            store.close()
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


class FailingProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, store, share=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.store, self.url = store.removeprefix("http://"), f"http://127.0.0.1:{self.server_port}"
        self.failed, self._share, self._due = 0, share, 0
        self._draws, self._lock = random.Random(0), threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def fail_next(self, count):
        self._due = count

    def fails(self):
        with self._lock:
            fails = self._due > 0 or self._draws.random() < self._share
            self._due, self.failed = self._due - fails, self.failed + fails
        return fails

    def handle_error(self, *_):
        """Clients hang up when they have read enough."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
