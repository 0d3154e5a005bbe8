"""A node that cannot download gets the weights from the driver."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support.weights import BACKBONE, REVISION, cache_backbone

from tunekit.contract import Job
from tunekit.driver.job_setup import create_job_config
from tunekit.driver.specs import read_spec
from tunekit.engine.placement import Placement
from tunekit.engine.ray.file_server import RayFileClient, _FileServer
from tunekit.engine.sync.exchange import _fetch_inputs, run_anywhere
from tunekit.engine.sync.weights import Weights
from tunekit.spec.references import Reference

REPOSITORY = f"models--timm--{BACKBONE}"
EXPORTER = """
import json
from pathlib import Path

class Exporter:
    def __init__(self, params, context):
        self.name = params["backbone"]

    def export(self, winner):
        folder = self.name.removeprefix("local-dir:")
        config = Path(folder, "config.json").read_text()
        written = {"model_name": self.name, "folder": folder, "config": config}
        (winner / "model.json").write_text(json.dumps(written))
"""


class Driver:
    """The part of a `FileClient` that copies."""

    def __init__(self):
        self.copied = []

    def copy(self, sizes, target):
        for file in sizes:
            self.copied.append(Path(file).name)
            shutil.copy(file, target(file))


@pytest.fixture(autouse=True)
def caches(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))


def fill(texts, node):
    driver = Driver()
    Weights.named_by(texts, Path.cwd()).fill_caches(texts, driver, {"XDG_CACHE_HOME": str(node)})
    return sorted(driver.copied)


@pytest.mark.parametrize("name", [BACKBONE, "test_resnet", f"hf-hub:timm/{BACKBONE}@main"])
def test_a_backbone_arrives_once_where_the_hub_s_client_looks_for_it(name, tmp_path):
    from huggingface_hub import try_to_load_from_cache

    cache_backbone(tmp_path / "hub")
    texts = [name, "adamw", "../..", "é" * 300, "resnet18.no_such_tag"]
    assert fill(texts, tmp_path / "node") == ["config.json", "model.safetensors"]
    hub = tmp_path / "node/huggingface/hub"
    found = try_to_load_from_cache(f"timm/{BACKBONE}", "model.safetensors", hub)
    original = tmp_path / "hub" / REPOSITORY / "blobs/model.safetensors"
    assert Path(found).read_bytes() == original.read_bytes()
    assert fill(texts, tmp_path / "node") == []


def test_the_portfolio_s_backbones_arrive_although_the_driver_builds_none(tmp_path, monkeypatch):
    cache_backbone(tmp_path / "hub")
    monkeypatch.delitem(sys.modules, "timm")
    assert "model.safetensors" in fill([BACKBONE], tmp_path / "node")


def test_a_node_with_another_revision_trains_from_the_driver_s(tmp_path):
    cache_backbone(tmp_path / "hub")
    main = tmp_path / "node/huggingface/hub" / REPOSITORY / "refs/main"
    main.parent.mkdir(parents=True)
    main.write_text("f" * 40)
    fill([BACKBONE], tmp_path / "node")
    assert main.read_text() == REVISION


def test_torchvision_finds_a_detector_s_weights_on_the_node(tmp_path, monkeypatch):
    from torchvision.models import get_model_weights

    weights = get_model_weights("fcos_resnet50_fpn").DEFAULT
    (folder := tmp_path / "torch/hub/checkpoints").mkdir(parents=True)
    torch.save({"bias": 3}, folder / weights.url.rpartition("/")[2])
    fill(["fcos_resnet50_fpn"], tmp_path / "node")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "node/torch"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", None)
    assert weights.get_state_dict() == {"bias": 3}


@pytest.mark.parametrize("named_in", ["params", "runners_up", "data"])
def test_a_node_fetches_only_the_backbones_that_its_job_names(named_in, folder, tmp_path):
    cache_backbone(tmp_path / "hub")
    shutil.copytree(tmp_path / "hub" / REPOSITORY, tmp_path / "hub/models--timm--other")
    spec = read_spec(
        {"task": "classification", "space": {"backbone": {"choice": [BACKBONE, "other"]}}}
    )
    named = {"params": {}, "runners_up": {}, "data": {}} | {named_in: {"backbone": BACKBONE}}
    trainer = Reference("unused", "Trainer")
    prepared = SimpleNamespace(
        trainer=trainer, adapter="python", epochs=1, settings={"data": named["data"]}, stores=()
    )
    config = create_job_config(folder, spec, prepared, Placement(1, 1, 0), "search")
    assert config.weights.files.keys() == {BACKBONE, "other"}
    config = replace(config, env={"HF_HUB_CACHE": str(tmp_path / "node")}, file_sets=())
    job = Job(
        trial=0, params=named["params"], runners_up=(named["runners_up"],), seed=0, start=0, stop=1
    )
    _fetch_inputs(job, config, Driver())
    [weights] = (tmp_path / "node").rglob("model.safetensors")
    assert weights.is_relative_to(tmp_path / "node" / REPOSITORY)


def test_a_job_reads_a_copy_of_a_local_folder_and_the_winner_names_the_original(
    host, folder, tmp_path, monkeypatch
):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.json").write_text("the driver's")
    (tmp_path / "exporter.py").write_text(EXPORTER)
    name = "local-dir:mine"
    spec = read_spec({"task": "classification", "space": {"backbone": name}})
    trainer = Reference(str(tmp_path / "exporter.py"), "Exporter")
    prepared = SimpleNamespace(
        trainer=trainer, adapter="python", epochs=1, settings={"data": {}}, stores=()
    )
    config = create_job_config(folder, spec, prepared, Placement(1, 1, 0), "search")
    job = Job(trial=0, params={"backbone": name}, seed=0, start=0, stop=0, kind="deliver")
    server = _FileServer(folder.path)
    monkeypatch.setattr(RayFileClient, "_call", lambda _, to, *given: getattr(server, to)(*given))
    monkeypatch.setattr("tunekit.engine.sync.exchange.is_visible_here", lambda _: False)

    [[delivered]] = run_anywhere(host, job, config, RayFileClient("files", "driver"))
    assert delivered.error is None
    written = json.loads((folder.winner / "model.json").read_text())
    assert (written["model_name"], written["config"]) == (name, "the driver's")
    assert Path(written["folder"]).is_relative_to(tmp_path / ".cache/shipped")
