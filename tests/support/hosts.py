"""Machines made of Linux namespaces, on a network that has no way out.

Each host has its own processes, address, name, home folder and `/tmp`, so programs that end
processes by name, as Ray's launcher does, can run on it. The rest of the disk is this machine's.

    with closing(Network(tmp_path / "hosts")) as network:
        laptop, head = network.add("laptop"), network.add("head")
        head.serve_ssh()
        laptop.run("ssh", "head", "hostname")

The first process of each host waits on a pipe from this one. When that closes, be it because pytest
was killed, the kernel ends all that runs on the host.
"""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from ipaddress import ip_address, ip_network
from pathlib import Path

import pytest

from support import ROOT
from support.commands import wait_for

HOME = Path("/root")
SUBNET = ip_network("10.77.0.0/24")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "PIP_NO_INDEX": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled://",
}
"""Every command and every SSH session has these."""

_PRIVATE = [HOME, "/home", "/tmp", "/var/tmp", "/run", "/dev/shm"]
_READ_ONLY = sorted({Path(path).resolve() for path in (ROOT, sys.prefix, sys.base_prefix)})
"""Hosts see the checkout and its Python, even if those lie in a folder that is private."""
_NAMESPACES = {"net": "net", "mount": "mnt", "uts": "uts", "ipc": "ipc", "pid": "pid_for_children"}
_UNSHARE = ["unshare", *(f"--{kind}" for kind in _NAMESPACES), "--kill-child", "--mount-proc"]


def skip_without_hosts(*programs):
    """Skip the test unless hosts can be made here, and `programs` are installed."""
    wanted = ["unshare", "nsenter", "ip", *programs]
    if missing := [name for name in wanted if not shutil.which(name, path=PATH)]:
        pytest.skip(f"these programs are not installed: {', '.join(missing)}")
    links = "ip link add name one type bridge && ip link add name two type veth peer name three"
    tried = subprocess.run([*_UNSHARE, "sh", "-c", links], env={"PATH": PATH}, capture_output=True)
    if tried.returncode:
        pytest.skip(f"namespaces with a bridge cannot be made: {tried.stderr.decode().strip()}")


class _Namespaces:
    """A set of new namespaces, in which the shell commands `set_up` have run."""

    def __init__(self, set_up, folder):
        # As the first process, bash also reaps the daemons that others leave behind.
        script = "\n".join(["set -e", *set_up, "cd /", "exec bash -c 'echo ready; cat; exit'"])
        self._holder = subprocess.Popen(
            [*_UNSHARE, "bash", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=folder,
            env={"PATH": PATH},
            start_new_session=True,
        )
        self.pid = self._holder.pid
        with self._holder.stdout as output:
            assert output.readline() == b"ready\n", f"This failed:\n{script}"

    def entering(self, kinds=_NAMESPACES):
        """Return the words that run the command after them inside."""
        assert self._holder.returncode is None, "The host is down."
        return ["nsenter", *(f"--{k}=/proc/{self.pid}/ns/{_NAMESPACES[k]}" for k in kinds)]

    def ip(self, words):
        command = [*self.entering(["net"]), "ip", "-json", *words.split()]
        return json.loads(subprocess.check_output(command, env={"PATH": PATH}) or "[]")

    def close(self):
        self._holder.stdin.close()
        self._holder.wait()


class Network:
    """A bridge in a namespace of its own, and the hosts on it. Their disks are below `folder`."""

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.hosts = {}
        self.names = self.folder / "etc-hosts"
        self.names.write_text("127.0.0.1 localhost\n")
        bridge = ["ip link add name switch type bridge", "ip link set dev switch up"]
        self.switch = _Namespaces(bridge, self.folder)

    def add(self, name, private=(), shared=None):
        """Start a host, which the others can reach by its name.

        Args:
            name: Its host name, of at most 15 characters.
            private: More folders that exist here, and that the host has empty and to itself.
            shared: Folders of this machine by their place on the host, which must exist or lie in
                a private folder. Hosts that are given the same one have a shared disk.
        """
        address = str(SUBNET[len(self.hosts) + 1])
        with self.names.open("a") as names:
            names.write(f"{address} {name}\n")
        self.hosts[name] = host = Host(self, name, address, [*_PRIVATE, *private], shared or {})
        host.boot()
        return host

    def key(self):
        """Return the file of the one SSH key, which serves every host and its user."""
        if not (key := self.folder / "key").exists():
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        return key

    def close(self):
        """End all that runs on any host."""
        for host in self.hosts.values():
            host.close()
        self.switch.close()


class Host:
    """One machine, whose commands run as root, in `HOME`, with the variables in `env`."""

    def __init__(self, network, name, address, private, shared):
        self.name, self.address = name, address
        self.env = {"HOME": str(HOME), "USER": "root", "LANG": "C.UTF-8", "PATH": PATH} | QUIET
        self._network = network
        self._private = [Path(folder) for folder in private]
        self._shared = {Path(place): Path(folder).resolve() for place, folder in shared.items()}
        self._namespaces = None
        self._started = []
        for folder in self._private:
            self.path(folder).mkdir(parents=True, exist_ok=True)
        for folder in ("/tmp", "/var/tmp", "/dev/shm"):
            self.path(folder).chmod(0o1777)
        # Ray's head asks no cloud's metadata address who it is, if this file exists.
        self.path("ray_bootstrap_config.yaml").write_text("{}")

    def path(self, path=""):
        """Return where this machine finds a private file of the host's, given from `HOME`."""
        return self._network.folder / self.name / (HOME / path).relative_to("/")

    def boot(self):
        """Start the host and plug it in. One that was lost has its files, and no daemons."""
        self._namespaces = inside = _Namespaces(self._mounts(), self.path("/"))
        switch = self._network.switch
        switch.ip(f"link add name {self.name} type veth peer name eth0 netns {inside.pid}")
        switch.ip(f"link set dev {self.name} master switch up")
        inside.ip(f"address add {self.address}/{SUBNET.prefixlen} dev eth0")
        # With a new hardware address, the others would take half a minute to find it again.
        inside.ip(f"link set dev eth0 address 02:00:{ip_address(self.address).packed.hex(':')} up")
        inside.ip("link set dev lo up")

    def start(self, *command, cwd="", env=None, **options):
        """Start a command, and return its `Popen`, which takes `options`.

        It ends with the host at the latest. To signal it, give its `pid` to `os.killpg`.
        """
        self.check_isolation()
        variables = [f"{name}={value}" for name, value in (self.env | (env or {})).items()]
        words = [*self._namespaces.entering(), "env", "-i", "-C", HOME / cwd, *variables, *command]
        options = {"stdin": subprocess.DEVNULL, "start_new_session": True} | options
        self._started.append(subprocess.Popen(list(map(str, words)), env={"PATH": PATH}, **options))
        return self._started[-1]

    def run(self, *command, check=True, timeout=600, **options):
        """Run a command, and return a `CompletedProcess` whose `stdout` has its errors too."""
        # A daemon that the command leaves behind would keep a pipe open.
        with tempfile.TemporaryFile("a+", errors="replace") as output:
            process = self.start(*command, stdout=output, stderr=output, **options)
            try:
                status = process.wait(timeout)
            except subprocess.TimeoutExpired:
                status = None
            output.seek(0)
            text = output.read()
        assert status is not None, f"{command} on {self.name} took over {timeout} s:\n{text}"
        assert not (check and status), f"{command} on {self.name} ended with {status}:\n{text}"
        return subprocess.CompletedProcess(command, status, text)

    def is_listening(self, port):
        """Whether a server on the host has that TCP port."""
        return bool(self.run("ss", "-Hltn", f"sport = :{port}").stdout)

    def processes(self):
        """Return the command line of each process on the host."""
        script = r'for p in /proc/[0-9]*; do tr "\0\n" "  " <$p/cmdline; echo; done 2>/dev/null'
        return [line for line in self.run("sh", "-c", script).stdout.splitlines() if line]

    def give_ssh_key(self):
        """Let the host's user log in to every host that serves SSH."""
        self.path(".ssh").mkdir(exist_ok=True)
        shutil.copy(self._network.key(), self.path(".ssh/id_ed25519"))
        self.path(".ssh/config").write_text("StrictHostKeyChecking accept-new\n")

    def serve_ssh(self):
        """Start `sshd`, and wait until it listens."""
        key, folder = self._network.key(), self.path("/run/sshd")
        folder.mkdir(mode=0o755, exist_ok=True)
        shutil.copy(key, folder / "key")
        shutil.copy(key.with_suffix(".pub"), folder / "authorized")
        settings = ["HostKey /run/sshd/key", "AuthorizedKeysFile /run/sshd/authorized"]
        settings += ["StrictModes no", "PasswordAuthentication no", "PidFile none"]
        settings += ["SetEnv " + " ".join(f"{name}={value}" for name, value in QUIET.items())]
        (folder / "config").write_text("\n".join(settings))
        self.run(shutil.which("sshd", path=PATH), "-f", "/run/sshd/config", "-E", "/run/sshd/log")
        wait_for(lambda: self.is_listening(22))

    def check_isolation(self):
        """Fail unless a command would see only the host's processes, and only its network."""
        kinds = ["pid", "net", "mnt"]
        links = [f"/proc/{process}/ns/{kind}" for process in ("self", 1) for kind in kinds]
        command = [*self._namespaces.entering(), "readlink", *links]
        found = subprocess.check_output(command, env={"PATH": PATH}, text=True).split()
        assert found[:3] == found[3:], "The host's /proc lists the processes of another."
        assert set(found).isdisjoint(str(Path(link).readlink()) for link in links[:3]), found
        routes = self._namespaces.ip("route") + self._namespaces.ip("-6 route")
        assert {route["dst"] for route in routes} <= {str(SUBNET), "fe80::/64"}, routes
        ports = {link["ifname"] for link in self._network.switch.ip("link show up") if link}
        assert ports <= {"switch", *self._network.hosts}, ports

    def lose(self):
        """Pull the host's cable and then its plug, so that it closes no connection."""
        self._network.switch.ip(f"link delete dev {self.name}")
        self.close()

    def close(self):
        if self._namespaces:
            self._namespaces.close()
        for process in self._started:
            process.wait()

    def _mounts(self):
        """Return the commands that give the host its name and folders. They run in its disk."""
        commands = [
            ["hostname", self.name],
            ["mount", "--bind", self._network.names, "/etc/hosts"],
        ]
        binds = [("bind,ro", folder, folder) for folder in _READ_ONLY]
        binds += [("bind", folder, place) for place, folder in self._shared.items()]
        for options, folder, place in binds:
            if any(map(place.is_relative_to, self._private)):
                place = self.path(place)
                place.mkdir(parents=True, exist_ok=True)
            commands.append(["mount", "-o", options, folder, place])
        # The disk may itself lie in one of these, so it is named from the working folder.
        for folder in self._private:
            commands.append(["mount", "--no-canonicalize", "--rbind", f".{folder}", folder])
        return [shlex.join(map(str, command)) for command in commands]
