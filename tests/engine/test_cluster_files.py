import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config
from support import ROOT

from tunekit.engine.placement import Machine, count_fixed_workers, launchable_machines


def prepared(name):
    return prepare_config(yaml.safe_load((ROOT / name).read_text()))


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster/local.yaml"])
def test_ray_accepts_the_file_and_adds_no_commands_of_its_own(name):
    validate_config(config := prepared(name))
    commands = [c for key in config if key.endswith("_commands") for c in config[key]]
    scripts = {word for command in commands for word in command.split() if word.endswith(".sh")}
    assert {script.rpartition("/")[2] for script in scripts} == {"setup.sh", "head.sh", "worker.sh"}
    assert all((ROOT / script.removeprefix("~/tunekit/")).exists() for script in scripts)
    assert not any("pip install" in command or "dashboard" in command for command in commands)


def test_on_aws_gpus_scale_from_zero_and_no_port_is_opened():
    config = prepared("cluster.yaml")
    assert launchable_machines(config, []) == [Machine(8, 1, "A10G", is_up=False)] * 4
    assert config["available_node_types"]["gpu"]["min_workers"] == 0
    assert "security_group" not in config["provider"]
    assert "--dashboard-host 127.0.0.1" in (ROOT / "cluster/head.sh").read_text()


def test_ones_own_machines_are_waited_for():
    assert count_fixed_workers(prepared("cluster/local.yaml")) == 2
    assert count_fixed_workers(prepared("cluster.yaml")) == 0
