"""A search listens on loopback alone, and contacts nothing."""

import ipaddress
import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import own_spec
from support.commands import TUNEKIT, start, wait_for, write_spec

# Each Python process loads this first. It records and blocks, so a failure here sends nothing.
GUARD = """
import os, sys

def guard(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost", None):
        note(f"blocked {host}")
        raise OSError("blocked")

def note(text):
    with open(os.environ["GUARD_LOG"], "a") as log:
        print(text, file=log)

sys.addaudithook(guard)
note("guarding " + " ".join(sys.orig_argv).replace("\\n", " "))
"""


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@pytest.fixture
def guard_log(tmp_path, monkeypatch):
    """Also removes whatever would protect a search that did not protect itself."""
    for folder in ("guard", "home"):
        Path(folder).mkdir()
    Path("guard/sitecustomize.py").write_text(GUARD)
    for name in list(os.environ):
        if name.startswith(("RAY_", "MLFLOW_")) or name in ("DO_NOT_TRACK", "CI"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "guard"), prepend=os.pathsep)
    monkeypatch.setenv("GUARD_LOG", str(tmp_path / "guard.log"))
    return tmp_path / "guard.log"


def test_no_process_asks_for_another_host_or_listens_beyond_loopback(guard_log):
    process = start("search", write_spec(own_spec("Curve", {"sleep": 0.5}, {})))
    wait_for(lambda: Path("runs/test/trials/0001/epoch-1.pt").exists())
    sockets = []
    for member in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):  # A job's process ends with its job.
            sockets += member.net_connections()
    _, err = process.communicate(timeout=300)
    assert process.returncode == 0, err
    assert sockets and all(is_loopback(found.laddr.ip) for found in sockets)
    log = guard_log.read_text()
    assert "default_worker.py" in log and "tunekit.tracking.follower" in log
    assert "blocked" not in log and "dashboard.py" not in log
    assert not Path("home/.ray").exists()


@pytest.mark.slow
def test_no_system_call_names_another_address(guard_log):
    """This sees Ray's C++ processes too. It runs where loopback is the only network."""
    sealed = ["unshare", "--net", "--map-root-user"]
    tools = all(map(shutil.which, ["strace", "unshare", "ip"]))
    if not tools or subprocess.run([*sealed, "true"], capture_output=True).returncode:
        pytest.skip("it needs strace, iproute2 and network namespaces")
    spec = write_spec(own_spec("plain", tracking={}, epochs=1))
    trace = "strace -f -qq --seccomp-bpf -o trace -e trace=connect,bind,sendto,sendmsg,sendmmsg -s0"
    script = f'ip link set lo up && exec {trace} "$@"'
    command = [*sealed, "sh", "-c", script, "sh", TUNEKIT, "search", spec, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert json.loads(done.stdout)["run_id"], done.stderr
    pattern = r'(connect|bind|send\w+)\(.*(?:inet_addr\(|AF_INET6, )"([^"]+)"'
    used = set(re.findall(pattern, Path("trace").read_text()))
    assert used and {(call, host) for call, host in used if not is_loopback(host)} == set()
