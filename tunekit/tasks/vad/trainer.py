"""Video anomaly detection under the trainer contract."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL.Image import Image

from tunekit.contract import Context
from tunekit.tasks.sharing import shared_dataset
from tunekit.tasks.vad.data import CACHE_SECTION, Clip, Dataset, open_dataset, reopen_dataset
from tunekit.tasks.vad.export import package_scorer
from tunekit.tasks.vad.metrics import Outcome
from tunekit.tasks.vad.module import VadModule
from tunekit.tasks.vad.settings import TrialSettings, VadData, VadParams
from tunekit.training.hardware import Hardware
from tunekit.training.loop import Loop
from tunekit.training.trainer import LoopTrainer

_FRAME_SCORES = pa.schema(
    {
        "video": pa.string(),
        "split": pa.string(),
        "frame": pa.int64(),
        "seconds": pa.float64(),
        "score": pa.float64(),
        "anomalous": pa.bool_(),
    }
)


class VadTrainer(LoopTrainer):
    module: VadModule

    def __init__(self, params: Mapping[str, Any], context: Context) -> None:
        settings, chosen = TrialSettings.model_validate(context.settings), VadParams(**params)
        hardware = Hardware(context.device, settings.training)

        def read(data: VadData, _: int, seed: int, cache: Path) -> Dataset:
            use_gpu = context.device_type == "cuda"
            return open_dataset(data, seed, cache, settings.import_folders, use_gpu)

        dataset = shared_dataset(settings, context.cache, reopen_dataset, read, CACHE_SECTION)
        self.module = module = VadModule(chosen, dataset, settings, hardware, context)
        loop = Loop(module, chosen, settings, hardware, context)
        super().__init__(loop, module.sizes, module.model.config)

    def state_dict(self) -> dict[str, Any]:
        """With the model's settings, so that any checkpoint can be a teacher."""
        return super().state_dict() | {"config": json.dumps(self.module.model.config)}

    def pictures(self) -> Iterator[tuple[str, Image]]:
        return self._pictures("val", self.module.outcomes("val"))

    def export(self, folder: Path) -> None:
        """Only the winner's test scores are ever shown, so that no one can choose by them."""
        super().export(folder)
        package_scorer(folder, self.module, self.context)
        file = folder / "frame_scores.parquet"
        with self.loop.evaluating(), pq.ParquetWriter(file, _FRAME_SCORES) as writer:
            for split in (name for name in ("val", "test") if self.sizes[name]):
                outcomes = self.module.outcomes(split)
                for clip, outcome in zip(self._clips(split), outcomes, strict=True):
                    writer.write_table(_frames(clip, split, outcome))
                for name, picture in self._pictures(split, outcomes):
                    picture.save(folder / f"{split}_{name}.png")

    def _clips(self, split: str) -> list[Clip]:
        return [self.module.dataset.clips[row] for row in self.module.splits[split]]

    def _pictures(self, split: str, outcomes: list[Outcome]) -> Iterator[tuple[str, Image]]:
        from tunekit.tasks.vad.plots import pictures  # It loads matplotlib.

        return pictures([clip.name for clip in self._clips(split)], outcomes)


def _frames(clip: Clip, split: str, outcome: Outcome) -> pa.Table:
    columns = [
        pa.repeat(clip.name, clip.frames),
        pa.repeat(split, clip.frames),
        np.arange(clip.frames),
        clip.seconds(),
        outcome.scores,
        outcome.truth,
    ]
    filled = [pa.nulls(clip.frames) if column is None else column for column in columns]
    return pa.table(filled, names=_FRAME_SCORES.names).cast(_FRAME_SCORES)
