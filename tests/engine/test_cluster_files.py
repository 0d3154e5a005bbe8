import re
import tomllib

import kubernetes_validate
import pytest
import yaml
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.validate import ParamValidator
from ray.autoscaler._private.kuberay import autoscaling_config as kuberay
from ray.autoscaler._private.util import prepare_config, validate_config
from support import ROOT

from tunekit.engine.placement import count_fixed_workers, launchable_machines, place
from tunekit.spec.sections import ResourceSettings, SearchSettings


def prepared(name):
    return prepare_config(yaml.safe_load((ROOT / name).read_text()))


def default_placement(machines):
    return str(place(machines, ResourceSettings(), SearchSettings()))


def values_outside_their_enum(value, shape):
    """botocore's own check of a request leaves these to the server."""
    if shape.type_name == "structure":
        parts = [(part, shape.members[key]) for key, part in value.items() if key in shape.members]
    elif shape.type_name == "list":
        parts = [(part, shape.member) for part in value]
    else:
        return [value] if value not in (shape.metadata.get("enum") or [value]) else []
    return [wrong for part in parts for wrong in values_outside_their_enum(*part)]


@pytest.mark.parametrize("name", ["cluster.yaml", "cluster/local.yaml"])
def test_ray_accepts_the_file_and_adds_no_commands_of_its_own(name):
    validate_config(config := prepared(name))
    commands = [c for key in config if key.endswith("_commands") for c in config[key]]
    scripts = re.findall(r"bash ~/tunekit/cluster/(\S+)", "\n".join(commands))
    assert set(scripts) == {"setup.sh", "head.sh", "worker.sh"}
    assert all((ROOT / "cluster" / script).exists() for script in scripts)
    assert not any("pip install" in command or "dashboard" in command for command in commands)


def test_on_aws_gpus_scale_from_zero_and_no_port_is_opened():
    config = prepared("cluster.yaml")
    machines = launchable_machines(config, [])
    assert [machine.accelerator for machine in machines[::4]] == ["A10G", "L4", "L40S"]
    assert default_placement(machines) == "4 trials at a time, with 8 CPUs and 1 GPU each"
    assert not any(each["min_workers"] for each in config["available_node_types"].values())
    assert "security_group" not in config["provider"]
    assert "--dashboard-host 127.0.0.1" in (ROOT / "cluster/head.sh").read_text()


def test_aws_and_the_image_get_all_that_the_wheel_is_built_from_and_no_virtual_environment():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", project["project"]["readme"]}
    needed |= {*wheel["packages"], *wheel["force-include"]}
    assert set(prepared("cluster.yaml")["file_mounts"].values()) == needed | {"cluster"}
    copies = re.findall(r"(?m)^COPY (.+) /source", (ROOT / "cluster/Dockerfile").read_text())
    assert set(" ".join(copies).split()) == needed | {"cluster/versions.txt"}


def test_each_node_config_is_a_request_that_ec2_s_model_allows():
    """The model is read from botocore's files, with no session or client."""
    ec2 = ServiceModel(Loader().load_service_model("ec2", "service-2"))
    shape = ec2.operation_model("RunInstances").input_shape

    def mistakes(node_config):
        request = node_config | {"MinCount": 1, "MaxCount": 1}  # Ray adds these.
        report = ParamValidator().validate(request, shape).generate_report()
        return report.splitlines() + values_outside_their_enum(request, shape)

    node_types = prepared("cluster.yaml")["available_node_types"]
    configs = [node_type["node_config"] for node_type in node_types.values()]
    assert len({config["InstanceType"] for config in configs}) == 4
    assert [mistakes(config) for config in configs] == [[]] * 4
    assert mistakes(configs[0] | {"InstanceMarketOptions": {"MarketType": "Spot"}}) == ["Spot"]
    assert "ImageID" in mistakes(configs[0] | {"ImageID": "ami-1"})[0]


def test_kuberay_s_autoscaler_reads_the_ray_job_as_gpus_that_scale_from_zero():
    job = yaml.safe_load((ROOT / "cluster/rayjob.yaml").read_text())
    spec = job["spec"]["rayClusterSpec"]
    config = kuberay._derive_autoscaling_config_from_ray_cr(
        {"metadata": {"name": "test", "namespace": "default"}, "spec": spec}
    )
    head, gpu = config["available_node_types"].values()
    assert (head["resources"]["CPU"], gpu["min_workers"]) == (0, 0)
    assert spec["enableInTreeAutoscaling"]
    machines = launchable_machines(config, [])
    assert default_placement(machines) == "4 trials at a time, with 7 CPUs and 1 GPU each"
    assert f"ray=={spec['rayVersion']}\n" in (ROOT / "cluster/versions.txt").read_text()


def test_the_ray_job_s_pods_fit_the_schema_of_kubernetes():
    def check(template):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "test"}} | template
        kubernetes_validate.validate(pod, "1.34", strict=True)

    spec = yaml.safe_load((ROOT / "cluster/rayjob.yaml").read_text())["spec"]["rayClusterSpec"]
    for group in [spec["headGroupSpec"], *spec["workerGroupSpecs"]]:
        check(group["template"])
        assert all(isinstance(value, str) for value in group["rayStartParams"].values())
    group["template"]["spec"]["containers"][0]["resource"] = {}
    with pytest.raises(kubernetes_validate.ValidationError, match="resource"):
        check(group["template"])


def test_ones_own_machines_are_waited_for():
    assert count_fixed_workers(prepared("cluster/local.yaml")) == 2
    assert count_fixed_workers(prepared("cluster.yaml")) == 0
