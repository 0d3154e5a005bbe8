"""A tiny backbone with random weights, laid out as published ones are."""

import json

BACKBONE = "test_resnet.r160_in1k"
REVISION = "0123456789" * 4


def save_backbone(folder):
    """Write what `local-dir:FOLDER` names."""
    import timm
    from safetensors.torch import save_file

    network = timm.create_model(BACKBONE)
    folder.mkdir(parents=True)
    save_file(network.state_dict(), folder / "model.safetensors")
    config = {"architecture": BACKBONE.partition(".")[0], "pretrained_cfg": network.pretrained_cfg}
    (folder / "config.json").write_text(json.dumps(config))


def cache_backbone(hub):
    """Write what a download of `BACKBONE` leaves in Hugging Face's cache at `hub`."""
    repository = hub / f"models--timm--{BACKBONE}"
    save_backbone(repository / "blobs")
    (snapshot := repository / "snapshots" / REVISION).mkdir(parents=True)
    for file in (repository / "blobs").iterdir():
        (snapshot / file.name).symlink_to(f"../../blobs/{file.name}")
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(REVISION)
