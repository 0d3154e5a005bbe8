"""Puts a search's report together, as one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.ledger.views import as_yaml
from tunekit.plurals import counted
from tunekit.report import charts, formatting, wording
from tunekit.report.advice import advise, command, group_failures
from tunekit.report.charts import Chart
from tunekit.report.importance import MIN_TRIALS_FOR_IMPORTANCE, importances
from tunekit.report.narrowing import narrowed_spec
from tunekit.spec.durations import format_duration
from tunekit.spec.space import Dimension, flatten, searched
from tunekit.spec.space_reader import space_of
from tunekit.training.lettering import KEY_SUFFIX

_LEADERS = 10
_MAX_PARAMETERS = 24
_MAX_AXES = 7
_MAX_PICTURE_PIXELS = 1400
_MAX_PICTURE_BYTES = 3_000_000
"""The limit for all pictures together."""


def build_report(
    folder: SearchFolder, state: SearchState, running: bool, place: Path | str
) -> dict[Path, bytes]:
    """Return the report and any narrowed spec as bytes, by the paths that they get in `folder`.

    `place` is the folder or URI by which the report's commands name the search.
    """
    winner = state.winner()
    space = state.space()
    dimensions = searched(space)
    shares = importances(state.trials, dimensions)
    narrowed = narrowed_spec(state, space)
    next_dimensions = dict(space_of(narrowed).dimensions()) if narrowed else {}
    pictures, left_out = _pictures(folder, state)
    front = state.pareto() if winner and state.goal.others else []
    page = _environment().get_template("report.html.jinja")
    text = page.render(
        state=state,
        status=wording.status(state, running),
        as_of=datetime.fromtimestamp(state.latest.time, UTC),
        winner=winner,
        defaults=wording.name_defaults(state.has_new_defaults),
        headline=wording.headline(state),
        facts=[*wording.facts(state), *wording.read_findings(folder, state).items()],
        settings=flatten(winner.params) if winner else {},
        dimensions=dimensions,
        leaders=state.ranked()[:_LEADERS],
        front=front,
        backbones=wording.best_by_backbone(state),
        trade_offs=_trade_offs(state, front),
        shares=shares,
        can_tell=len(state.leaders(MIN_TRIALS_FOR_IMPORTANCE)) == MIN_TRIALS_FOR_IMPORTANCE,
        charts=dict(_charts(state)),
        scatters=_scatters(state, dimensions, shares),
        coordinates=_coordinates(state, dimensions, shares),
        failures=group_failures(state),
        pictures=pictures,
        key=_key(folder, state),
        left_out=left_out,
        advice=advise(state, place, shares),
        place=place,
        next_space=as_yaml({"space": narrowed["space"]}) if narrowed else None,
        next_dimensions=next_dimensions,
    )
    files = {folder.report: text}
    if narrowed:
        files[folder.narrowed] = as_yaml(narrowed)
    return {file: content.encode(errors="replace") for file, content in files.items()}


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tunekit.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": formatting.format_score,
        "brief": formatting.format_value,
        "training": wording.describe_training,
        "counted": counted,
        "duration": format_duration,
        "extent": formatting.format_extent,
        "embedded": _embedded,
    }
    environment.globals |= {"colours": charts.COLOURS, "misses": charts.MISSES, "command": command}
    return environment


def all_charts(state: SearchState) -> Iterator[tuple[str, Chart]]:
    """Yield each chart of the report, with a name."""
    yield from _charts(state)
    for name, chart in _trade_offs(state, state.pareto()).items():
        yield f"trade_off/{name}", chart
    for name, chart in _scatters(state, searched(state.space()), {}).items():
        yield f"score/{name}", chart
    if coordinates := _coordinates(state, searched(state.space()), {}):
        yield "parallel_coordinates", coordinates


def _trade_offs(state: SearchState, front: Sequence[Trial]) -> dict[str, Chart]:
    others = state.goal.others if front else ()
    return {each.metric: charts.trade_off(state, front, each) for each in others}


def _charts(state: SearchState) -> Iterator[tuple[str, Chart]]:
    if state.confirmed:
        yield "seeds", charts.seeds(state, state.confirmed)
    if state.winner():
        yield "progress", charts.progress(state)
    if any(trial.epochs > 1 for trial in state.leaders()):
        yield "curves", charts.curves(state)
    if len(state.trials) > 1:
        yield "timeline", charts.timeline(state)


def _scatters(
    state: SearchState, dimensions: Mapping[str, Dimension], shares: Mapping[str, float]
) -> dict[str, Chart]:
    names = _tried_twice(state, dimensions, shares)[:_MAX_PARAMETERS]
    return {name: charts.against_score(state, name, dimensions[name]) for name in names}


def _coordinates(
    state: SearchState, dimensions: Mapping[str, Dimension], shares: Mapping[str, float]
) -> Chart | None:
    shown = {name: dimensions[name] for name in _tried_twice(state, dimensions, shares)[:_MAX_AXES]}
    return charts.parallel_coordinates(state, shown) if len(shown) > 1 else None


def _tried_twice(
    state: SearchState, dimensions: Mapping[str, Dimension], shares: Mapping[str, float]
) -> list[str]:
    """Return the parameters that at least two scored trials had, the important ones first."""
    scored = state.leaders()
    return [name for name in {**shares, **dimensions} if sum(name in t.point for t in scored) > 1]


def _picture_files(folder: SearchFolder, state: SearchState) -> list[Path]:
    winner = state.winner()
    return folder.files(folder.pictures(winner.number)) if winner else []


def _key(folder: SearchFolder, state: SearchState) -> list[str]:
    """Return a line for each code that stands for a name in the winner's pictures."""
    files = (file for file in _picture_files(folder, state) if file.name.endswith(KEY_SUFFIX))
    texts = ((folder.read(file) or b"").decode(errors="replace") for file in files)
    return sorted({line for text in texts for line in text.splitlines()})


def _pictures(folder: SearchFolder, state: SearchState) -> tuple[dict[str, bytes], int]:
    """Return the winner's pictures as WebP by name, and how many were too large or unreadable."""
    files = [file for file in _picture_files(folder, state) if not file.name.endswith(KEY_SUFFIX)]
    pictures = {}
    bytes_left = _MAX_PICTURE_BYTES
    for file in files:
        try:
            image = Image.open(io.BytesIO(folder.read(file) or b"")).convert("RGBA")
        except OSError:  # A running trial may be writing it.
            continue
        image.thumbnail((_MAX_PICTURE_PIXELS, _MAX_PICTURE_PIXELS))
        image.save(packed := io.BytesIO(), "WEBP", quality=85, method=0)
        bytes_left -= packed.tell()
        if bytes_left < 0:
            break
        pictures[file.stem] = packed.getvalue()
    return pictures, len(files) - len(pictures)


def _embedded(content: bytes, kind: str) -> str:
    """Return a data URL. As an image, an SVG can run no script and clash with no other's ids."""
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
