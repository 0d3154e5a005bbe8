"""The hosts of `support.hosts` are what keeps Ray's launcher from harming this machine."""

import subprocess
import sys
from contextlib import closing

import psutil
import pytest
from support import ROOT
from support.commands import wait_for
from support.hosts import Network, skip_without_hosts

pytestmark = pytest.mark.slow

LEFT_RUNNING = """
from support.hosts import Network
network = Network("hosts")
network.add("one").run("setsid", "--fork", "sleep", "1000")
print(flush=True)
input()
"""


@pytest.fixture
def network():
    skip_without_hosts("sshd", "ssh")
    with closing(Network("hosts")) as network:
        yield network


def test_hosts_share_only_a_network_and_one_that_is_lost_keeps_its_files(network):
    one, two = network.add("one"), network.add("two")
    one.give_ssh_key()
    two.serve_ssh()
    one.run("ssh", "two", "hostname >name; touch /tmp/mark; setsid -f sleep 1000 >/dev/null 2>&1")
    assert two.path("name").read_text() == "two\n" and two.path("/tmp/mark").exists()
    assert one.run("find", "/tmp/mark", "name", check=False).stdout.count("No such file") == 2
    wait_for(lambda: "sleep 1000 " in two.processes())
    assert not any("sleep 1000" in line or "pytest" in line for line in one.processes())
    two.lose()
    assert one.run("ssh", "-o", "ConnectTimeout=1", "two", "true", check=False).returncode == 255
    two.boot()
    two.serve_ssh()
    assert one.run("ssh", "two", "cat name").stdout == "two\n"
    assert "sleep 1000 " not in two.processes()


def test_nothing_runs_on_a_host_that_has_a_default_route(network):
    host = network.add("one")
    host.run("ip", "route", "add", "default", "dev", "eth0")
    with pytest.raises(AssertionError, match="default"):
        host.run("touch", "ran")
    assert not host.path("ran").exists()


def test_all_ends_when_the_process_that_made_the_hosts_is_killed():
    skip_without_hosts()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = ["env", f"PYTHONPATH={ROOT}/tests", sys.executable, "-c", LEFT_RUNNING]
    with subprocess.Popen(command, **pipes) as maker:
        assert maker.stdout.readline()
        started = psutil.Process(maker.pid).children(recursive=True)
        wait_for(lambda: "sleep" in [process.name() for process in started])
        maker.kill()

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(has_ended, started)))
