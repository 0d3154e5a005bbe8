"""A second driver takes a search on a real S3 server from one that then comes back."""

import json
import os
import signal
import socket
import socketserver
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from pyarrow.fs import copy_files
from support import own_spec
from support.clusters import kill_family, s3_client, s3_server
from support.commands import run, start, wait_for, write_spec
from support.trainers import true_score

import tunekit
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.storage.folders import folder_at

pytestmark = pytest.mark.slow

EPOCHS = 40


class Relay(socketserver.ThreadingTCPServer):
    """It passes connections on. During an outage it holds each request back, to deliver it late."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.is_up, self.trigger = port, threading.Event(), None
        self.is_up.set()

    def finish_request(self, client, _):
        with socket.create_connection(("127.0.0.1", self.port)) as server, suppress(OSError):
            threading.Thread(target=self._answer, args=[server, client], daemon=True).start()
            while data := client.recv(2**16):
                if self.trigger and data.startswith((b"PUT", b"POST")) and self.trigger in data:
                    self.trigger = None
                    self.is_up.clear()
                self.is_up.wait()
                server.sendall(data)

    def _answer(self, server, client):
        with suppress(OSError):
            while data := server.recv(2**16):
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def s3(monkeypatch):
    with s3_server() as env:
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        yield env


@pytest.fixture
def relay(s3):
    with Relay(urlsplit(s3["AWS_ENDPOINT_URL"]).port) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.is_up.set()
        server.shutdown()


@contextmanager
def outage(process, relay):
    """It begins with a segment of the ledger on its way."""
    relay.trigger = b".jsonl"
    wait_for(lambda: not relay.is_up.is_set())
    yield
    relay.is_up.set()


@contextmanager
def sleep(process, relay):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]

    def send(number):
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(number)

    send(signal.SIGSTOP)
    yield
    send(signal.SIGCONT)


@pytest.mark.parametrize("absence", [outage, sleep])
def test_a_driver_that_comes_back_stops_and_harms_nothing(absence, s3, relay, monkeypatch):
    uri = f"s3://bucket/{absence.__name__}"
    spec = write_spec(own_spec("Tested", {"sleep": 0.3}, epochs=EPOCHS))
    command = "train", spec, "--out", uri, "--json"

    def history():
        state = folder_at(uri).read_state()
        return state.trials[0].history if state and state.trials else []

    def start_on(machine, endpoint):
        with monkeypatch.context() as patch:
            patch.setenv("TUNEKIT_CACHE", str(Path(machine).resolve()))
            patch.setenv("AWS_ENDPOINT_URL", endpoint)
            patch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
            stack.callback(kill_family, process := start(*command))
        return process

    with ExitStack() as stack:
        old = start_on("old", f"http://127.0.0.1:{relay.server_address[1]}")
        wait_for(lambda: len(history()) >= 3)
        with absence(old, relay):
            before = history()
            new = start_on("new", s3["AWS_ENDPOINT_URL"])
            wait_for(lambda: len(history()) >= len(before) + 5)
        _, complaint = old.communicate(timeout=120)
        assert old.returncode == 1 and "another driver has taken" in complaint, complaint
        assert f"process {new.pid}" in complaint and "Traceback" not in complaint
        out, log = new.communicate(timeout=120)
        assert new.returncode == 0, log

    after, best = history(), json.loads(out)["best"]
    assert after[: len(before)] == before and best["test"]["score"] == true_score(0.1, EPOCHS)
    assert [e.metrics["score"] for e in after] == [true_score(0.1, n + 1) for n in range(EPOCHS)]
    again = run(*command, env=os.environ | {"TUNEKIT_CACHE": str(Path("old").resolve())})
    assert json.loads(again.stdout)["best"] == best and history() == after

    Path("disk").mkdir()
    copy_files(uri.removeprefix("s3://"), str(Path("disk").resolve()), s3_client(s3))
    assert SearchFolder(Path("disk")).read_state().trials[0].history == after
    [checkpoint] = Path("disk").resolve().rglob("*.pt")
    assert tunekit.show("disk").best.checkpoint == checkpoint
    assert best["checkpoint"] == f"{uri}/trials/0000/{checkpoint.name}"
    assert Path("disk/winner/x.txt").read_text() == "0.1"
