"""Put a trial's segmenter together: a decoder on a timm encoder, a 3-D U-Net, or one's own."""

from dataclasses import replace

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from tunekit.data.array_store import VolumeStore
from tunekit.models.backbones import BackboneConfig, load_backbone
from tunekit.spec.settings import Part
from tunekit.tasks.dense.assembly import Assembly
from tunekit.tasks.segmentation.data import Dataset
from tunekit.tasks.segmentation.model import Segmenter, build_network
from tunekit.tasks.segmentation.settings import OnEncoder, SegmentationParams
from tunekit.training.parts import Parts
from tunekit.training.seeding import seed_everything


def assemble(
    params: SegmentationParams, dataset: Dataset, parts: Parts, seed: int
) -> Assembly[Segmenter]:
    config = params.model_dump(
        include={"model", "width", "image_size", "crop_size", "tile_overlap"}
    )
    config |= {"classes": dataset.classes, "values": list(dataset.class_map.classes.values())}
    scaling, encoder = (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD), None
    if isinstance(params.model, OnEncoder):
        recipe = BackboneConfig.of(params, any_size=True)
        backbone = load_backbone(
            replace(recipe, dilated=params.model.name == "deeplabv3plus"), seed
        )
        scaling, encoder = (backbone.mean, backbone.std), backbone.copy()  # type: ignore[assignment]
        config["backbone"] = backbone.arguments
    mean, std = ([255 * value for value in each] for each in scaling)
    if is_volume := isinstance(dataset.store, VolumeStore):
        mean, std = dataset.store.statistics(dataset.splits["train"])
    config |= {"mean": mean, "std": std, "axes": 3 if is_volume else 2}

    seed_everything(seed)
    if isinstance(params.model, Part):
        network = parts.build(params.model, **offered_to_models(dataset, params.image_size))
    else:
        network = build_network(config, encoder)
        network.to(memory_format=torch.channels_last_3d if is_volume else torch.channels_last)
    return Assembly(Segmenter(network, config), config, encoder, network)


def offered_to_models(dataset: Dataset, image_size: int | list[int]) -> dict[str, object]:
    store, row = dataset.store, dataset.splits["train"][0]
    channels = store.shapes[row][-1] if isinstance(store, VolumeStore) else 3
    return {"num_classes": len(dataset.classes), "image_size": image_size, "channels": channels}
