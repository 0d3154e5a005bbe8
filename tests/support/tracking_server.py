"""A real MLflow server on loopback, behind a proxy that can be made to misbehave."""

import http.client
import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.commands import answer, wait_for


@contextmanager
def mlflow_server(folder, port):
    command = [sys.executable, "-m", "mlflow", "server", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{folder}/server.db"]
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder}
    env = os.environ | quiet | {"MLFLOW_MODEL_CATALOG_URI": ""}
    with subprocess.Popen(command, env=env, start_new_session=True, **options) as process:
        try:
            wait_for(lambda: answer(f"http://127.0.0.1:{port}/health"))
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


class Proxy(ThreadingHTTPServer):
    """`fault` is None, `down`, `slow`, `429`, `500`, or `lost` for a 500 once a run is made."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.target, self.uri = port, f"http://127.0.0.1:{self.server_port}"
        self.fault, self.share, self.faults, self.rng = None, 1, 0, random.Random(0)
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Relay(BaseHTTPRequestHandler):
    def relay(self):
        proxy, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        fault = proxy.fault if proxy.rng.random() < proxy.share else None
        fault = None if fault == "lost" and not self.path.endswith("runs/create") else fault
        proxy.faults += fault is not None
        while fault == proxy.fault == "slow":
            time.sleep(0.1)
        if fault == "down":
            return
        if fault not in ("429", "500"):
            server = http.client.HTTPConnection("127.0.0.1", proxy.target)
            server.request(self.command, self.path, body, dict(self.headers))
            response = server.getresponse()
            status, content = response.status, response.read()
            server.close()
        if fault in ("429", "500", "lost"):
            status, content = 429 if fault == "429" else 500, b"{}"
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

    def log_message(self, *_):
        pass
