"""A stand-in on loopback for EC2's instance metadata service, which insists on IMDSv2."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "a-token"
NOTICE = '{"action": "terminate", "time": "2030-01-01T00:00:00Z"}'


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        has_lifetime = "X-aws-ec2-metadata-token-ttl-seconds" in self.headers
        self.answer(200 if self.path == "/latest/api/token" and has_lifetime else 404, TOKEN)

    def do_GET(self):
        if self.headers["X-aws-ec2-metadata-token"] != TOKEN:
            self.answer(401)
        elif self.path == "/latest/meta-data/spot/instance-action":
            self.answer(self.server.status, NOTICE)
        else:
            self.answer(404)

    def answer(self, status, text=""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode() if status == 200 else b"")

    def log_message(self, *_):
        pass


@contextmanager
def metadata_service():
    """Yield a server at its `url`. Setting its `status` to 200 gives the notice."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.url = 404, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
