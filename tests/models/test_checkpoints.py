import argparse
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from support.building import TINY, classifier

from tunekit.driver.specs import prepare, read_spec
from tunekit.errors import SpecError
from tunekit.models.checkpoints import UnusableCheckpoint, load_encoder

pytestmark = pytest.mark.usefixtures("shared_cache")


def trunk(name="test_resnet"):
    return timm.create_model(name, num_classes=0)


def under(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def holds(model, state):
    return all(value.equal(state[key]) for key, value in model.state_dict().items())


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"state_dict": under("module.", state), "epoch": 3},
        lambda state: {"model": under("_orig_mod.backbone.", state), "args": argparse.Namespace()},
        lambda state: {"state_dict": under("module.encoder_q.", state) | {"queue": torch.ones(9)}},
        lambda state: {"model": state, "best": np.float64(0.7), "rng": np.arange(3), "out": Path()},
    ],
)
def test_checkpoints_load_as_people_save_them(wrap):
    state, model = trunk().state_dict(), trunk()
    torch.save(wrap(state), "encoder.pth.tar")
    assert not load_encoder(model, "encoder.pth.tar").missing and holds(model, state)


def test_a_trunk_that_was_cut_into_a_sequential_loads_from_the_old_format():
    saved, model = trunk(), trunk()
    numbered = under("backbone.", torch.nn.Sequential(*saved.children()).state_dict())
    torch.save(numbered, "ssl.ckpt", _use_new_zipfile_serialization=False)
    assert not load_encoder(model, "ssl.ckpt").missing and holds(model, saved.state_dict())


def test_a_relative_of_the_backbone_is_refused_or_warned_about():
    for name in ("resnet26", "resnet18"):
        torch.save(trunk(name).state_dict(), f"{name}.pt")
    with pytest.raises(UnusableCheckpoint, match="another architecture"):
        load_encoder(trunk("resnet18"), "resnet26.pt")
    shallower = timm.create_model("resnet18", layers=(2, 2, 1, 2), num_classes=0)
    assert "no place for layer3.1.conv1.weight" in str(load_encoder(shallower, "resnet18.pt"))
    headless = timm.create_model("resnet18", num_classes=0)
    torch.save(timm.create_model("resnet18").state_dict(), "whole.pt")
    assert not load_encoder(headless, "whole.pt").surplus


def test_of_two_encoders_the_first_is_taken_and_the_other_named():
    query, key, model = trunk().state_dict(), trunk().state_dict(), trunk()
    torch.save(under("encoder_q.", query) | under("encoder_k.", key), "moco.pt")
    assert "could choose 'encoder_k.'" in str(load_encoder(model, "moco.pt"))
    assert holds(model, query)
    load_encoder(model, "moco.pt", "encoder_k")
    assert holds(model, key)


def test_what_is_missing_is_reported():
    state = trunk().state_dict() | {"conv1.0.weight": torch.ones(1), "fc.weight": torch.ones(1)}
    save_file(state, "encoder.safetensors")
    match = load_encoder(trunk(), "encoder.safetensors")
    assert (match.missing, match.unused) == (["conv1.0.weight"], 2)
    assert "keep their random start: conv1.0.weight" in str(match)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def test_code_is_never_unpickled_and_damage_is_named():
    torch.save({"state_dict": trunk().state_dict(), "extra": Trap()}, "trap.pt")
    with pytest.raises(UnusableCheckpoint, match="could run code"):
        load_encoder(trunk(), "trap.pt")
    assert not Path("sprung").exists()
    Path("cut.pt").write_bytes(Path("trap.pt").read_bytes()[:5000])
    Path("pointer.pt").write_text("version 1\noid sha256:abc\n")
    for file in ("cut.pt", "pointer.pt"):
        with pytest.raises(UnusableCheckpoint, match="cannot be read"):
            load_encoder(trunk(), file)


@pytest.mark.parametrize("key", ["k", "k" * 1000], ids=["many names", "long names"])
def test_dicts_that_share_one_another_are_refused(key):
    nested = {"weight": torch.ones(1)}
    for _ in range(8):
        nested = dict.fromkeys((f"{key}{n}" for n in range(20)), nested)
    torch.save(nested, "shared.pt")
    with pytest.raises(UnusableCheckpoint, match="with shared dicts expanded"):
        load_encoder(trunk(), "shared.pt")


def test_a_checkpoint_of_another_model_is_refused_before_any_trial():
    torch.save(trunk("test_vit").state_dict(), "vit.pt")
    with pytest.raises(SpecError, match=r"space\.checkpoint: .* nothing in .*vit\.pt matches"):
        classifier(checkpoint="vit.pt")


@pytest.mark.parametrize("head", ["linear", "mlp"])
@pytest.mark.parametrize("freeze", ["all", "none"])
def test_an_encoder_serves_as_the_trunk(head, freeze):
    state = trunk().state_dict()
    torch.save({"model": under("encoder.", state)}, "encoder.pt")
    trainer = classifier(checkpoint="encoder.pt", pretrained=True, head=head, freeze=freeze)
    assert holds(trainer.loop.model.backbone, state)
    trainer.step()
    assert holds(trainer.loop.model.backbone, state) == (freeze == "all")


def test_a_transformers_positions_are_resampled_for_the_image_size():
    saved = trunk("test_vit")
    torch.nn.init.constant_(saved.pos_embed, 3)
    torch.save(saved.state_dict(), "vit.pt")
    loaded = classifier(backbone="test_vit", checkpoint="vit.pt", image_size=32).loop.model.backbone
    assert loaded.pos_embed.shape[1] == 5 and torch.allclose(loaded.pos_embed, torch.tensor(3.0))


def test_a_bias_that_fits_by_chance_is_no_match():
    torch.save({"decoder.bn1.bias": trunk().bn1.bias}, "other.pt")
    with pytest.raises(UnusableCheckpoint, match="nothing in"):
        load_encoder(trunk(), "other.pt")


def test_an_encoder_that_is_overwritten_is_read_again_and_changes_the_fingerprint():
    spec = {"task": "classification", "space": TINY | {"checkpoint": "last.pt"}}
    fingerprints = set()
    for _ in range(2):
        state = trunk().state_dict()
        torch.save(state, "last.pt")
        assert holds(classifier(checkpoint="last.pt").loop.model.backbone, state)
        fingerprints.add(prepare(read_spec(spec)).fingerprint)
    assert len(fingerprints) == 2
