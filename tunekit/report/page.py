"""Puts a search's report together, as one HTML file that needs nothing else."""

import base64
import io
import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from tunekit.contract import FINDINGS
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.views import as_yaml, flatten
from tunekit.plurals import counted
from tunekit.report import charts, formatting
from tunekit.report.advice import advise, failures
from tunekit.report.importance import LEAST_TRIALS, importances
from tunekit.report.narrowing import narrowed_spec
from tunekit.spec.durations import format_duration
from tunekit.spec.space import Dimension, Range, searched
from tunekit.spec.space_reader import space_of

_LEADERS = 10
_MOST_PARAMETERS = 24
_PICTURE_PIXELS = 1400
_PICTURE_BYTES = 3_000_000
"""Of all pictures together."""


def build(folder: SearchFolder, state: SearchState, running: bool) -> dict[Path, bytes]:
    """The report and, if there is one, the narrowed spec, by their places in `folder`."""
    space, winner = space_of(state.opened.spec), state.winner()
    dimensions, narrowed = searched(space), narrowed_spec(state, space)
    shares, next_spec = importances(state.trials, dimensions), narrowed and as_yaml(narrowed)
    after = dict(space_of(narrowed).dimensions()) if narrowed else {}
    pictures, left_out = _pictures(folder, state)
    others = state.goal.others if winner else ()
    front = state.pareto() if others else []
    page = _environment().get_template("report.html.jinja")
    text = page.render(
        state=state,
        status=state.closed.outcome if state.closed else "running" if running else "interrupted",
        as_of=datetime.fromtimestamp(state.latest.time, UTC),
        winner=winner,
        headline=formatting.headline(state),
        facts=[*formatting.facts(state), *_findings(folder, state)],
        settings=flatten(winner.params) if winner else {},
        dimensions=dimensions,
        leaders=state.ranked()[:_LEADERS],
        front=front,
        trade_offs={each.metric: charts.trade_off(state, front, each) for each in others},
        shares=shares,
        can_tell=len(state.leaders(LEAST_TRIALS)) == LEAST_TRIALS,
        charts=dict(_charts(state)),
        scatters=_scatters(state, dimensions, shares),
        failures=failures(state),
        pictures=pictures,
        left_out=left_out,
        advice=advise(state, dimensions, shares),
        next_space=narrowed and as_yaml({"space": narrowed["space"]}),
        next_dimensions=after,
    )
    files = {folder.report: text} | ({folder.narrowed: next_spec} if next_spec else {})
    return {file: content.encode(errors="replace") for file, content in files.items()}


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("tunekit.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "score": formatting.score,
        "brief": formatting.brief,
        "counted": counted,
    }
    environment.filters |= {"extent": _extent, "embedded": _embedded, "duration": format_duration}
    environment.globals |= {"colours": charts.COLOURS, "misses": charts.MISSES}
    return environment


def _charts(state: SearchState) -> Iterator[tuple[str, bytes]]:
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
) -> dict[str, bytes]:
    scored = state.leaders()
    names = [name for name in {**shares, **dimensions} if sum(name in t.point for t in scored) > 1]
    return {n: charts.against_score(state, n, dimensions[n]) for n in names[:_MOST_PARAMETERS]}


def _findings(folder: SearchFolder, state: SearchState) -> list[tuple[str, str]]:
    text = folder.read(folder.winner / FINDINGS) if state.delivery() else None
    return list(json.loads(text or "{}").items())


def _pictures(folder: SearchFolder, state: SearchState) -> tuple[dict[str, bytes], int]:
    """The winner's as WebP, by name, and the number that did not fit or could not be read."""
    winner = state.winner()
    files = folder.files(folder.pictures(winner.number)) if winner else []
    pictures, room = {}, _PICTURE_BYTES
    for file in files:
        try:
            image = Image.open(io.BytesIO(folder.read(file) or b"")).convert("RGBA")
        except OSError:  # A running trial may be writing it.
            continue
        image.thumbnail((_PICTURE_PIXELS, _PICTURE_PIXELS))
        image.save(packed := io.BytesIO(), "WEBP", quality=85, method=0)
        if (room := room - packed.tell()) < 0:
            break
        pictures[file.stem] = packed.getvalue()
    return pictures, len(files) - len(pictures)


def _extent(dimension: Dimension) -> str:
    if isinstance(dimension, Range):
        return f"{dimension.low:g} to {dimension.high:g}{', log' * dimension.log}"
    return ", ".join(map(formatting.brief, dimension.options()))


def _embedded(content: bytes, kind: str) -> str:
    """As an image, an SVG can run no script and clash with no other's ids."""
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
