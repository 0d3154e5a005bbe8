"""The base of `tunekit predict`: read the inputs, run a winner on them, and write its answers."""

import csv
import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pyarrow as pa
from PIL import Image, ImageOps

from tunekit.data.decoding import IMAGE_SUFFIXES, MissingLibrary, TooManyPixels
from tunekit.data.files import some
from tunekit.data.parallel import map_ahead
from tunekit.data.pixels import read_picture
from tunekit.data.scaling import LEAST_LEVELS
from tunekit.data.sheets import path_cell
from tunekit.data.store import why_unreadable
from tunekit.errors import UserError
from tunekit.plurals import counted
from tunekit.progress import with_progress
from tunekit.tasks.base.prediction_files import Input, find_inputs

if TYPE_CHECKING:  # It loads torch, for which a mistake in the arguments need not wait.
    from tunekit.export.predictor import BasePredictor, Item

logger = logging.getLogger(__name__)

PICTURE_SIDE = 1024
"""The longer side of a picture of one input, in pixels."""

_MOST_READERS = 8

P = TypeVar("P", bound="BasePredictor[Any, Any]")


@dataclass(kw_only=True)
class PredictRequest:
    """What a winner is to predict on, where its answers go, and how far that has come."""

    given: Sequence[str]
    """The files and folders that the user named."""
    out: Path
    data: Any
    """The task's `data` section, for the keys that say how inputs are read."""
    pictures: bool = False
    passes: int | None = None
    """The passes of Monte Carlo dropout, if uncertainty is wanted."""
    threshold: float | None = None
    fps: float | None = None

    done: int = 0
    """The number of inputs that have an answer so far."""
    skipped: dict[str, str] = field(default_factory=dict)
    """For each input that has no answer, the reason."""

    def inputs(self, suffixes: tuple[str, ...]) -> list[Input]:
        """Return the given files, and those in the given folders that have one of `suffixes`."""
        return find_inputs(self.given, suffixes, self.skipped)

    def file(self, folder: str, source: Input, suffix: str) -> Path:
        """Return the path for one input's own output in `folder`, such as `masks`."""
        file = self.out / folder / f"{source.stem}{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        return file


class BaseWriter(ABC, Generic[P]):
    """Runs a winner on files, and writes its answers. A bad file is skipped, with the reason.

    A task says how one answer is written, and names what it writes in its `predict_outputs`.
    """

    def __init__(self, predictor: P, request: PredictRequest) -> None:
        self.predictor, self.request = predictor, request
        self.config = predictor.config
        self._tables: dict[str, Any] = {}
        self._blank: list[str] = []

    @abstractmethod
    def write(self, source: Input, answer: Any) -> None:
        """Write what `predict` gave for one input."""

    @abstractmethod
    def finish(self) -> str:
        """Write what needs all answers, and return a few words that sum them up."""

    def headers(self) -> Mapping[str, Sequence[str]]:
        """Return the header of each CSV file that `add_row` fills, by the file's name."""
        return {}

    def find_inputs(self) -> list[Input]:
        """Return the inputs to predict on."""
        return self.request.inputs(IMAGE_SUFFIXES)

    def read(self, file: str) -> "Item":
        """Read one input. Several threads call it at once."""
        return self.predictor.read(file)

    def predict(self, items: Sequence["Item"]) -> Sequence[Any]:
        """Return an answer for each item."""
        return self.predictor.predict(items)

    def add_row(self, source: Input, *cells: Any, table: str = "predictions.csv") -> None:
        """Add a row to a CSV file, with the input's path before `cells`."""
        self._tables[table].writerow([path_cell(source.name), *cells])

    def run(self) -> str:
        """Predict on all inputs, and return the summary. Raises `UserError` if none is usable."""
        inputs = self.find_inputs()
        with ExitStack() as files:
            for name, header in self.headers().items():
                # The byte-order mark tells Excel that it is UTF-8.
                stream = (self.request.out / name).open("w", newline="", encoding="utf-8-sig")
                self._tables[name] = csv.writer(files.enter_context(stream))
                self._tables[name].writerow(header)
            message = f"Predicting on {counted(len(inputs), 'input')}"
            for source, answer in with_progress(self._answers(inputs), len(inputs), message):
                self.write(source, answer)
                self.request.done += 1
        if not self.request.done:
            reasons = [f"{name} ({reason})" for name, reason in self.request.skipped.items()]
            raise UserError(f"no input could be used: {some(reasons)}")
        if self._blank:
            logger.warning(
                "The winner's range (%s) leaves %s nearly blank: %s",
                self.predictor.pixels.describe(),
                counted(len(self._blank), "input"),
                some(self._blank),
            )
        return self.finish()

    def _answers(self, inputs: Sequence[Input]) -> Iterator[tuple[Input, Any]]:
        """Yield each input with its answer, in order, while threads read ahead."""
        size = self.predictor.chunk_size
        chunks = [inputs[start : start + size] for start in range(0, len(inputs), size)]
        for items in map_ahead(self._read_chunk, chunks, min(_MOST_READERS, pa.cpu_count())):
            if self.predictor.pixels.low:
                self._blank += [source.name for source, item in items.items() if _is_blank(item)]
            yield from self._predict_chunk(items)

    def _read_chunk(self, chunk: Sequence[Input]) -> dict[Input, "Item"]:
        items = {}
        for source in chunk:
            try:
                items[source] = self.read(source.file)
            except Exception as error:  # Decoders raise many kinds of error on a damaged file.
                self.request.skipped[source.name] = reason_for(error)
        return items

    def _predict_chunk(self, items: dict[Input, "Item"]) -> list[tuple[Input, Any]]:
        """Return each input with its answer. If the batch fails, each item is tried alone."""
        try:
            return list(zip(items, self.predict(list(items.values())), strict=True))
        except (RuntimeError, ValueError) as error:
            if len(items) == 1:
                self.request.skipped[next(iter(items)).name] = reason_for(error)
                return []
        return [each for key, item in items.items() for each in self._predict_chunk({key: item})]


def _is_blank(item: "Item") -> bool:
    bands = item.inputs.flatten(end_dim=-2)
    return bool((bands.amax(dim=0) - bands.amin(dim=0)).max() < LEAST_LEVELS)


def picture_of(source: Input) -> Image.Image:
    """Return an input's image in colour, at a size at which text and lines can be made out."""
    picture = read_picture(source.file, PICTURE_SIDE)
    side = max(*picture.size, PICTURE_SIDE // 2)
    return ImageOps.contain(picture, (side, side))


def reason_for(error: Exception) -> str:
    """Return one line on why an input could not be used."""
    if isinstance(error, TooManyPixels):
        return f"it is past the limit of {error.limit}"
    if isinstance(error, MissingLibrary):
        return str(error)
    return why_unreadable("", error).partition("\n")[0]


def most_common(counts: Counter[str]) -> str:
    """Return the most common names with their counts, such as "cat (12), dog (3)"."""
    return some([f"{name} ({number:,})" for name, number in counts.most_common()], 8) or "nothing"
