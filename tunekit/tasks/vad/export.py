"""What a scorer's folder needs besides its weights."""

import io
from pathlib import Path

import numpy as np
from torch import nn

from tunekit.contract import Context
from tunekit.export.mlmodel import NUMBER, list_of
from tunekit.export.packaging import ExportInfo, package
from tunekit.export.predictor import array_file
from tunekit.tasks.vad.module import VadModule
from tunekit.tasks.vad.settings import TrialSettings
from tunekit.training.trainer import write_weights

_VIDEOS_AT_ONCE = 32


def package_scorer(folder: Path, module: VadModule, context: Context) -> None:
    """One that learned from raw videos takes its extractor's weights along."""
    config, outputs = module.model.config, {"scores": list_of(NUMBER)}
    example = {
        name: array_file(np.zeros((2, channels), np.float32))
        for name, channels in config["streams"].items()
    }
    if config["extraction"]:
        _write_extractor(folder, TrialSettings.model_validate(context.settings))
        example, outputs["seconds"] = {"video": _blank_video()}, list_of(NUMBER)
    facts = {"batch_size": _VIDEOS_AT_ONCE, "precision": "float32"}
    facts["smooth_by_frame"] = module.dataset.has_frame_labels("val")
    package(folder, ExportInfo(task="vad", facts=facts, example=example, outputs=outputs), context)


def _write_extractor(folder: Path, settings: TrialSettings) -> None:
    from tunekit.tasks.vad.extraction import extraction_for  # Both load PyAV.
    from tunekit.tasks.vad.inference import EXTRACTOR

    extractor, _ = extraction_for(settings.data, settings.import_folders)
    if isinstance(extractor, nn.Module):
        write_weights(extractor, folder / EXTRACTOR)


def _blank_video() -> bytes:
    import av

    file = io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("mpeg4", rate=25, width=32, height=32)
        for _ in range(4):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), "u1"))))
        container.mux(stream.encode())
    return file.getvalue()
