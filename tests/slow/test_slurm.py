"""`cluster/search.sbatch` under a real SLURM, on two hosts with a GPU each that only SLURM sees."""

import os
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support import ROOT, copy_trainers_for_logical_gpus, own_spec
from support.commands import wait_for, write_spec
from support.hosts import PATH, Network, skip_without_hosts
from support.trainers import true_score

import tunekit
from tunekit.ledger.events import EpochFinished, JobStarted
from tunekit.ledger.log import LedgerReader

pytestmark = pytest.mark.slow

SHARED = Path("/home/shared")
SLURM_CONF = f"""
ClusterName=test
SlurmctldHost=one
SlurmUser=root
AuthInfo=socket=/run/munge.socket,cred_expire=10
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd
SlurmctldLogFile={SHARED}/slurmctld.log
SlurmdLogFile={SHARED}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MpiDefault=none
MessageTimeout=60
ReturnToService=2
GresTypes=gpu
NodeName=one,two CPUs=1 RealMemory=64000 Gres=gpu:1
PartitionName=all Nodes=ALL Default=YES
"""
HELD = """
class Held(Curve):
    def step(self):
        while self.epoch == 2 and "SLURM_RESTART_COUNT" not in os.environ:
            time.sleep(0.1)
        return super().step()
"""


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    skip_without_hosts("munged", "slurmctld", "slurmd", "sbatch")
    with closing(Network(tmp_path_factory.mktemp("slurm"))) as network:
        (shared := network.folder / "shared").mkdir()
        (shared / "slurm.conf").write_text(SLURM_CONF)
        (shared / "gres.conf").write_text("Name=gpu File=/dev/null Flags=nvidia_gpu_env\n")
        (shared / "munge.key").write_bytes(os.urandom(128))
        for name in ("one", "two"):
            host = network.add(name, shared={SHARED: shared})
            host.env["SLURM_CONF"] = SHARED / "slurm.conf"
            host.env["PATH"] = f"{Path(sys.executable).parent}:{PATH}"
            host.path("ray_bootstrap_config.yaml").unlink()  # This head has no use for it.
            files = [f"--{kind}-file=/run/munge.{kind}" for kind in ("log", "pid", "seed")]
            key = f"--key-file={SHARED}/munge.key"
            host.run("munged", "--force", "--socket=/run/munge.socket", key, *files)
        one, two = network.hosts.values()
        one.run("slurmctld")
        one.run("slurmd")
        two.run("slurmd")
        wait_for(lambda: one.run("sinfo", "-ho", "%D %t", check=False).stdout == "2 idle\n")
        yield network


def submit(host, *arguments):
    script = ROOT / "cluster/search.sbatch"
    done = host.run("sbatch", "--parsable", "--cpus-per-task=1", script, *arguments, cwd=SHARED)
    return done.stdout.split()[-1]


def shown(host, job):
    words = host.run("scontrol", "show", "job", job).stdout.split()
    return dict(word.partition("=")[::2] for word in words)


def events(kind):
    ledger = Path("runs/test/ledger")
    return [e for e in LedgerReader(ledger).read() if type(e) is kind] if ledger.exists() else []


def test_a_search_stops_at_the_time_limit_and_finishes_after_a_requeue(network, monkeypatch):
    monkeypatch.chdir(network.folder / "shared")
    one = network.hosts["one"]
    copy_trainers_for_logical_gpus()
    Path("mine.py").write_text(Path("mine.py").read_text() + HELD)
    spec = own_spec("", trials=2, epochs=4, scheduler="none", confirm=False)
    job = submit(one, write_spec(spec | {"task": "mine.py:Held"}), "resources.gpus=1")
    log = Path(f"slurm-{job}.out")

    def has_ended():
        return shown(one, job)["JobState"] in ("COMPLETED", "FAILED", "TIMEOUT")

    wait_for(lambda: len(events(EpochFinished)) == 4 or has_ended(), 300)
    assert len({epoch.node for epoch in events(EpochFinished)}) == 2, log.read_text()
    assert not any("dashboard.py" in line for line in one.processes())
    assert "2 trials at a time, with 1 CPU and 1 GPU each" in log.read_text()

    # The limit moves to within the two minutes by which SLURM's warning comes before it.
    one.run("scontrol", "update", f"job={job}", "EndTime=now+119")
    wait_for(lambda: shown(one, job)["JobState"] == "PENDING" or has_ended(), 300)
    assert shown(one, job)["Restarts"] == "1", log.read_text()
    assert tunekit.show("runs/test").status == "interrupted"
    # SLURM restarts it after `cred_expire`. A start within the requeue's second would be refused.
    one.run("scontrol", "update", f"job={job}", "TimeLimit=60")
    wait_for(has_ended, 300)
    assert shown(one, job)["JobState"] == "COMPLETED", log.read_text()

    result = tunekit.show("runs/test")
    assert result.status == "finished" and len(result.trials) == 2
    assert all(trial.value == true_score(trial.params["x"], 4) for trial in result.trials)
    assert len(events(EpochFinished)) == 2 * 4
    assert sorted(job.start for job in events(JobStarted))[-2:] == [2, 2]
    for host in network.hosts.values():
        wait_for(lambda host=host: not any("python" in line for line in host.processes()))
        assert not list(host.path("/tmp").glob("tunekit-*/ray"))


def test_fresh_is_refused_since_each_requeue_would_repeat_it(network):
    one = network.hosts["one"]
    job = submit(one, "spec.yaml", "--fresh")
    wait_for(lambda: shown(one, job)["JobState"] == "FAILED")
    assert "give another --out" in (network.folder / f"shared/slurm-{job}.out").read_text()


def test_a_node_whose_ray_does_not_start_fails_the_job_at_once(network):
    one, two = network.hosts.values()
    two.run("mount", "-o", "remount,bind,ro", "/tmp")
    try:
        job = submit(one, "spec.yaml")
        wait_for(lambda: shown(one, job)["JobState"] == "FAILED")
    finally:
        two.run("mount", "-o", "remount,bind,rw", "/tmp")
    output = (network.folder / f"shared/slurm-{job}.out").read_text()
    assert "Read-only file system" in output and "Ray has ended on two" in output
