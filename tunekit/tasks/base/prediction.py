"""What `predict` asks of a task, and the steps that are alike for all."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from PIL import Image, ImageOps

from tunekit.data.decoding import MAX_PIXELS, TooManyPixels, decode, in_colour
from tunekit.data.files import some
from tunekit.data.parallel import map_ahead
from tunekit.data.store import why_unreadable
from tunekit.errors import UserError
from tunekit.progress import with_progress
from tunekit.spec.sections import DataSettings
from tunekit.tasks.base.prediction_files import Input, find_inputs

PICTURE_SIDE = 1024

_MOST_READERS = 8


@dataclass(kw_only=True)
class PredictRequest:
    given: Sequence[str]
    """Files and folders."""
    out: Path
    data: DataSettings
    pictures: bool = False
    passes: int | None = None
    """Of Monte Carlo dropout, if uncertainty is wanted."""
    threshold: float | None = None
    fps: float | None = None

    done: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    """For each input that has no answer, the reason."""

    def inputs(self, suffixes: tuple[str, ...]) -> list[Input]:
        return find_inputs(self.given, suffixes, self.skipped)

    def answers(
        self,
        inputs: Sequence[Input],
        read: Callable[[str], Any],
        predict: Callable[[list[Any]], Iterable[Any]],
        at_once: int,
    ) -> Iterator[tuple[Input, Any]]:
        """In order. Threads read ahead. Raises `UserError` if no input has an answer."""
        chunks = [inputs[start : start + at_once] for start in range(0, len(inputs), at_once)]
        readers = min(_MOST_READERS, pa.cpu_count())
        chunks_read = map_ahead(partial(self._read, read), chunks, readers)
        found = (each for chunk in chunks_read for each in self._answered(predict, chunk))
        for answered in with_progress(found, len(inputs), f"Predicting on {len(inputs):,} inputs"):
            self.done += 1
            yield answered
        if not self.done:
            reasons = [f"{name} ({reason})" for name, reason in self.skipped.items()]
            raise UserError(f"no input could be used: {some(reasons)}")

    def file(self, kind: str, source: Input, suffix: str) -> Path:
        """Where one of an input's own outputs goes."""
        file = self.out / kind / f"{source.stem}{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        return file

    @contextmanager
    def table(self, name: str, header: Iterable[str]) -> Iterator[Callable[[Iterable[Any]], Any]]:
        """It gives a function that adds a row. The byte-order mark tells Excel that it is UTF-8."""
        with (self.out / name).open("w", newline="", encoding="utf-8-sig") as stream:
            (add := csv.writer(stream).writerow)(header)
            yield add

    def _read(self, read: Callable[[str], Any], chunk: Sequence[Input]) -> dict[Input, Any]:
        items = {}
        for source in chunk:
            try:
                items[source] = read(source.file)
            except Exception as error:  # Decoders raise many kinds of error on a damaged file.
                self.skipped[source.name] = reason_for(error)
        return items

    def _answered(
        self, predict: Callable[[list[Any]], Iterable[Any]], items: dict[Input, Any]
    ) -> list[tuple[Input, Any]]:
        """If the model fails on a batch, each item gets a turn of its own."""
        try:
            return list(zip(items, predict(list(items.values())), strict=True))
        except (RuntimeError, ValueError) as error:
            if len(items) == 1:
                self.skipped[next(iter(items)).name] = reason_for(error)
                return []
        return [each for key in items for each in self._answered(predict, {key: items[key]})]


def picture_of(source: Input) -> Image.Image:
    """In colour, and of a size at which text and lines on it can be made out."""
    picture = in_colour(decode(source.file, PICTURE_SIDE, whole=True)[0])
    side = max(*picture.size, PICTURE_SIDE // 2)
    return ImageOps.contain(picture, (side, side))


def reason_for(error: Exception) -> str:
    if isinstance(error, TooManyPixels):
        return f"it is past the limit of {MAX_PIXELS // 10**6} million pixels"
    return why_unreadable("", error).partition("\n")[0]


def tallied(names: Iterable[tuple[str, int]]) -> str:
    return some([f"{name} ({number:,})" for name, number in names], 8) or "nothing"
