"""A trial of video anomaly detection, and how its winner is refitted, averaged and exported."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL.Image import Image
from torch import nn

from tunekit.contract import Context, Metrics
from tunekit.export.packaging import add_findings
from tunekit.spec.settings import Part
from tunekit.tasks.base.folds import BaseFoldTrainer, FoldableTrainer, Predictions, pooled
from tunekit.tasks.vad.data import Clip
from tunekit.tasks.vad.metrics import Outcome
from tunekit.tasks.vad.module import VadModule
from tunekit.tasks.vad.settings import TrialSettings
from tunekit.tasks.vad.task import TASK
from tunekit.training.lettering import save_picture
from tunekit.training.trainer import write_weights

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


class Trainer(FoldableTrainer):
    """Trains a scorer on one split of the videos."""

    task = TASK
    module_class = VadModule
    module: VadModule

    def state_dict(self) -> dict[str, Any]:
        """Add the model's settings, so that any checkpoint can be a teacher."""
        return super().state_dict() | {"config": json.dumps(self.module.config)}

    def predictions(self, split: str = "val") -> Predictions:
        """Return the score of each snippet of a split, and the row of its video."""
        with self.loop.evaluating():
            scores = self.module.snippet_scores(split)
        rows = self.module.splits[split].repeat(list(map(len, scores)))
        return torch.from_numpy(np.concatenate(scores)), torch.from_numpy(rows)

    def measure(self, held_out: list[Predictions]) -> Metrics:
        return self.module.measure(self._outcomes(pooled(held_out))[1])

    def pictures(self) -> Iterator[tuple[str, Image]]:
        return self.pictures_of([self.predictions()])

    def pictures_of(self, held_out: list[Predictions]) -> Iterator[tuple[str, Image]]:
        return _pictures(*self._outcomes(pooled(held_out)))

    def export(self, folder: Path, held_out: Predictions | None = None) -> None:
        """Finish the model, and add the extractor of raw videos and the held-out frames' scores.

        Only the winner's test scores are ever shown, so that no one can choose by them.
        """
        found = {"val": held_out or self.predictions()}
        findings = self._finish()
        super().export(folder)
        add_findings(folder, findings)
        if self.module.config["extraction"]:
            _write_extractor(folder, cast(TrialSettings, self.module.settings))
        if self.sizes["test"]:
            found["test"] = self.predictions("test")
        with pq.ParquetWriter(folder / "frame_scores.parquet", _FRAME_SCORES) as writer:
            for split, predictions in found.items():
                clips, outcomes = self._outcomes(predictions)
                for clip, outcome in zip(clips, outcomes, strict=True):
                    writer.write_table(_frames(clip, split, outcome))
                for name, picture in _pictures(clips, outcomes):
                    save_picture(picture, folder / f"{split}_{name}.png")

    def _finish(self) -> dict[str, str]:
        """Apply `refit` and `ensemble`, and return what the user should know of them."""
        params, settings = self.module.params, cast(TrialSettings, self.module.settings)
        findings, fold = {}, self._fold
        if params.refit and fold is None and not settings.data.train_on_val:
            fold = 0  # Without folds, this is the one past the last, which holds nothing out.
            refitted = self._trained_anew(self._params, fold, self.context.seed)
            self.module, self.loop = refitted.module, refitted.loop
        if fold is not None:
            findings = self.note_training_on_val(len(self.module.rows), "videos")
        if params.ensemble == 1:
            return findings
        if isinstance(params.model, Part):
            return findings | {"Average": "none, since the winner is a model of your own"}
        if not settings.may_average:
            return findings | {"Average": "none, since the search limits the size or the latency"}
        return findings | {"Average": self._add_members(fold)}

    def _add_members(self, fold: int | None) -> str:
        """Train the next best configurations on the same videos, for the model to average with.

        If there are too few that take the same streams, they are repeated with other seeds.
        """
        module, count = self.module, self.module.params.ensemble
        alike = (
            params
            for params in self.context.runners_up
            if (chosen := TASK.read_params(params)).streams == module.params.streams
            and not isinstance(chosen.model, Part)
        )
        best = [self._params, *islice(alike, count - 1)]
        self.loop.adopt_average()
        for number, params in enumerate(islice(cycle(best), 1, count), 1):
            try:
                member = self._trained_anew(params, fold, self.context.seed + number)
            except FloatingPointError:  # A rate at the edge may diverge on another seed.
                continue
            member.loop.adopt_average()
            module.model.others.append(member.module.model)
            module.config.setdefault("others", []).append(member.module.config)
        settings = f"the best {len(best)} trials" if len(best) > 1 else "the winner"
        alone = "a trial's score, size and latency are those of one"
        return f"{1 + len(module.model.others)} models with the settings of {settings}; {alone}"

    def _trained_anew(self, params: Mapping[str, Any], fold: int | None, seed: int) -> "Trainer":
        """Return a trainer that has trained for as many epochs as this one, and logged none."""
        context = replace(self.context, seed=seed, recorder=Context().recorder)
        trainer = Trainer(params, context, fold)
        for _ in range(self.loop.epoch):
            trainer.step()
        return trainer

    def _outcomes(self, predictions: Predictions) -> tuple[list[Clip], list[Outcome]]:
        scores, rows = (each.numpy() for each in predictions)
        starts = np.flatnonzero(np.diff(rows, prepend=-1))
        clips = [self.module.dataset.clips[row] for row in rows[starts]]
        return clips, self.module.outcomes_of(clips, np.split(scores, starts[1:]))


class FoldTrainer(BaseFoldTrainer):
    """Cross-validates over the training videos."""

    trainer_class = Trainer
    module_class = VadModule

    def state_dict(self) -> dict[str, Any]:
        """Add the latest fold's model, so that any checkpoint can be a teacher."""
        model = self.trainer.state_dict()
        return super().state_dict() | {key: model[key] for key in ("weights", "average", "config")}


def _pictures(clips: Sequence[Clip], outcomes: Sequence[Outcome]) -> Iterator[tuple[str, Image]]:
    from tunekit.tasks.vad.plots import pictures  # It loads matplotlib.

    return pictures([clip.name for clip in clips], outcomes)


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


def _write_extractor(folder: Path, settings: TrialSettings) -> None:
    from tunekit.tasks.vad.extraction import extraction_for  # Both load PyAV.
    from tunekit.tasks.vad.inference import EXTRACTOR

    extractor, _ = extraction_for(settings.data, settings.import_folders)
    if isinstance(extractor, nn.Module):
        write_weights(extractor, folder / EXTRACTOR)
