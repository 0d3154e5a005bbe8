import logging
import re
from dataclasses import replace

import pytest

from tunekit.contract import Job
from tunekit.engine.placement import (
    Machine,
    Placement,
    launchable_machines,
    place,
    within_launch_limit,
)
from tunekit.engine.slots import GpuPacker, Slots, next_oom_attempt
from tunekit.errors import UserError
from tunekit.goal import Constraint, Goal
from tunekit.spec.sections import ResourceSettings, SearchSettings

HEAD, T4, A10G = Machine(0, node="head"), Machine(4, 1, "T4", "t"), Machine(48, 4, "A10G", "a")
JOB = Job(trial=0, params={}, seed=0, start=0, stop=1)


def placed(machines, resources, search=None):
    return place(machines, ResourceSettings(**resources), SearchSettings(**search or {}))


def slots_on(machines, trials=None, **resources):
    return Slots(
        lambda: list(machines), ResourceSettings(**resources), SearchSettings(trials=trials)
    )


@pytest.mark.parametrize(
    ("machine", "resources", "search", "expected"),
    [
        ((2, 0), {}, {}, (2, 1, 0)),
        ((2, 0), {}, {"concurrency": 1}, (1, 2, 0)),
        ((2, 0), {}, {"concurrency": 9}, (2, 1, 0)),
        ((16, 0), {}, {"trials": 3}, (3, 5, 0)),
        ((64, 0), {}, {}, (8, 8, 0)),
        ((2, 0), {"cpus": 0.5}, {}, (4, 0.5, 0)),
        ((16, 2), {}, {}, (2, 8, 1)),
        ((16, 2), {"gpus": 0.4}, {}, (4, 4, 0.4)),
        ((4, 1), {"gpus": 0}, {}, (4, 1, 0)),
        ((1, 3), {}, {}, (3, 0.3333, 1)),
    ],
)
def test_trials_share_the_machine(machine, resources, search, expected):
    assert placed([Machine(*machine)], resources, search) == Placement(*expected)


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({}, (5, 4, 1)),
        ({"gpus": 2}, (2, 24, 2)),
        ({"gpus": 0.5}, (10, 2, 0.5)),
        ({"accelerator": "A10G"}, (4, 12, 1, 1, "A10G")),
        ({"workers": 2}, (2, 4, 1, 2)),
        ({"gpus": 0}, (16, 3, 0)),
    ],
)
def test_trials_share_a_cluster(resources, expected):
    assert placed([HEAD, T4, A10G], resources) == Placement(*expected)


@pytest.mark.parametrize(
    ("machines", "resources", "message"),
    [
        ([Machine(2)], {"gpus": 1}, "asks for 1 CPU and 1 GPU, but there are 2 CPUs and 0 GPUs"),
        ([Machine(2)], {"cpus": 3}, "asks for 3 CPUs, but"),
        ([T4, T4], {"gpus": 2}, "the cluster has 2 nodes with 4 CPUs and 1 GPU (T4)"),
        ([HEAD, replace(T4, is_up=False)], {"accelerator": "L4"}, "and can launch 1 node with"),
        ([HEAD], {}, "there are 0 CPUs"),
    ],
)
def test_what_no_node_has_is_refused(machines, resources, message):
    with pytest.raises(UserError, match=re.escape(message)):
        placed(machines, resources)


def test_the_autoscaler_s_nodes_count_up_to_its_limits():
    kind = {"resources": {"CPU": 4, "GPU": 1, "accelerator_type:T4": 1}, "max_workers": 3}
    config = {
        "max_workers": 4,
        "available_node_types": {"gpu": kind, "cpu": {"resources": {"CPU": 2}}},
    }
    coming, plain = replace(T4, node=None, is_up=False), Machine(2, is_up=False)

    def added_to(workers):
        machines = within_launch_limit(launchable_machines(config, workers))
        return [replace(machine, max_launches=None) for machine in machines]

    assert added_to([]) == [coming] * 3 + [plain]
    assert added_to([T4, Machine(2)]) == [coming] * 2
    assert launchable_machines({}, [T4]) == []


def test_any_type_of_node_can_have_all_of_the_limit_that_they_share():
    types = {
        name: {"resources": {"CPU": 4, "GPU": 1, f"accelerator_type:{name}": 1}, "priority": rank}
        for rank, name in enumerate(["T4", "L4"])
    }
    config = {"max_workers": 3, "available_node_types": types}
    machines = [HEAD, T4, *launchable_machines(config, [T4])]
    assert [machine.accelerator for machine in machines[2:]] == ["L4", "L4", "T4", "T4"]
    slots = [placed(machines, {"accelerator": name}).slots for name in (None, "T4", "L4")]
    assert slots == [3, 3, 2]
    with pytest.raises(UserError, match="up to 4 nodes in all"):
        placed(machines, {"workers": 4})


def test_a_group_of_workers_without_a_limit_is_not_listed_in_full():
    group = {"resources": {"CPU": 1}, "max_workers": 2**31 - 1}
    config = {"max_workers": 2**31 - 1, "available_node_types": {"group": group}}
    assert len(launchable_machines(config, [])) == 1000


def test_slots_follow_the_nodes_and_one_job_waits_for_them(caplog):
    caplog.set_level(logging.INFO)
    slots, running = slots_on(machines := [HEAD, T4]), [replace(JOB, gpus=1)]
    assert slots.has_room([], 1) and not slots.has_room(running, 1)
    machines.append(A10G)
    assert not slots.refresh(now=True) and slots.has_room(running * 4, 1)
    del machines[1:]
    assert slots.refresh(now=True) and slots.has_room([], 1) and not slots.has_room(running, 1)
    assert "2 nodes left" in caplog.text and "Waiting for new nodes" in caplog.text


def test_jobs_of_different_shares_fill_the_gpus_together():
    slots, running = slots_on([T4]), [replace(JOB, gpus=0.5), replace(JOB, gpus=0.25)]
    assert slots.has_room(running, 0.25) and not slots.has_room(running, 0.5)


@pytest.mark.parametrize(
    ("machine", "settings", "most"),
    [
        (A10G, {}, 4),
        (A10G, {"trials_per_gpu": 20}, 12),
        (A10G, {"cpus": 6}, 2),
        (A10G, {"trials": 7}, 2),
        (A10G, {"gpus": 1}, 1),
        (A10G, {"workers": 2}, 1),
        (Machine(8), {}, 1),
    ],
)
def test_packing_is_bounded_by_the_spec_the_cores_and_the_trials(machine, settings, most):
    assert slots_on([machine], **settings).packer().max_per_gpu == most


@pytest.mark.parametrize(
    ("limit", "resources", "warns"),
    [
        ("latency_ms <= 5", {}, True),
        ("parameters <= 5", {}, False),
        ("latency_ms <= 5", {"accelerator": "T4"}, False),
        ("latency_ms <= 5", {"gpus": 2}, False),
        ("latency_ms <= 5", {"gpus": 0}, False),
    ],
)
def test_a_goal_of_latency_on_several_types_of_gpu_is_warned_of(limit, resources, warns, caplog):
    goal = Goal("acc1", "max", constraints=(Constraint.parse(limit),))
    slots_on([HEAD, replace(T4, node=None, is_up=False), A10G], **resources).announce(goal)
    assert ("resources.accelerator=A10G" in caplog.text) == warns


def test_the_share_follows_the_largest_peak():
    packer, shares = GpuPacker(1, max_per_gpu=4), []
    for peak in (0.05, 0.25, 0.1, 0.39, 0.9):
        shares.append(packer.share)
        packer.observe(peak)
    assert [*shares, packer.share] == [1, 0.25, 0.3333, 0.3333, 0.5, 1]


def test_first_epochs_count_only_until_a_later_one_is_measured():
    packer, shares = GpuPacker(1, max_per_gpu=4), []
    for peak, is_warm in [(0.35, False), (0.1, True), (0.9, False)]:
        packer.observe(peak, is_warm)
        shares.append(packer.share)
    assert shares == [0.5, 0.25, 0.25]


def test_out_of_memory_brings_a_larger_share_and_then_more_micro_batches():
    job, attempts = replace(JOB, gpus=0.25), []
    while attempt := next_oom_attempt(job):
        attempts.append(attempt)
        job = replace(job, micro_batches=attempt[0], gpus=attempt[1])
    assert attempts == [(1, 0.5), (1, 1), (2, 1), (4, 1), (8, 1)]
