"""The commented spec that `tunekit init` writes."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from textwrap import indent
from typing import TYPE_CHECKING

from tunekit.spec.sections import DataSettings

if TYPE_CHECKING:
    from PIL.Image import Image

_TEMPLATE = """\
{facts}
task: {task}
data:
{data}
space:  # What shapes {draft.subject}. A scalar is a constant, and the defaults make trial 0.
{space}
search:
{search}
"""
_LEFT_TO_CHECK = {"Imbalance", "Unreadable", "Duplicates", "Leaks"}
"""The headings of the facts that only `tunekit check` shows."""


@dataclass(frozen=True, kw_only=True)
class SpecDraft:
    """A task's own part of a written spec. Its YAML is not indented, and may hold comments."""

    facts: Mapping[str, str]
    """What is known of the data, by heading. It opens the file as comments."""
    preview: "Image | None" = None
    """A contact sheet of the data with its labels, as from `Task.preview`."""
    space: str
    """The YAML under `space`."""
    metric: str
    """The value of `search.metric`."""
    epochs: str = "9  # the most that one trial gets; poor trials stop after 1 or 3"
    trials: int = 32
    time: str = "10m"
    splits: Mapping[str, Sized] | None = None
    """The samples of each split. With them, a missing test split and long epochs get advice."""
    epoch_size: int | None = None
    """The samples that an epoch is cut down to, if `train` has over twice as many."""
    data: DataSettings | None = None
    """The `data` section, if it is not to be written as it was given."""
    data_lines: Sequence[str] = ()
    """More YAML for the end of `data`."""
    search_lines: Sequence[str] = ()
    """More YAML for the end of `search`."""
    group: str = "folder  # or a path pattern,"
    """An example of `data.group`, with the start of its comment."""
    samples: str = "images"
    subject: str = "the model"


def render_spec(task: str, draft: SpecDraft, data: DataSettings, path: str | None) -> str:
    """Return the text of a spec. `path` is `data.path` as it is to be written."""
    facts = [
        f"# {heading}: {_one_line(fact)}"
        for heading, fact in draft.facts.items()
        if heading not in _LEFT_TO_CHECK
    ]
    return _TEMPLATE.format(
        draft=draft,
        task=task,
        facts="\n".join(facts),
        data=_indented(_data_lines(draft, draft.data or data, path)),
        space=_indented([draft.space.rstrip()]),
        search=_indented(_search_lines(draft)),
    )


def _data_lines(draft: SpecDraft, data: DataSettings, path: str | None) -> Iterator[str]:
    if path is None:
        yield f"# path: {draft.samples}  # without it, the search runs on a built-in sample"
    else:
        yield f"path: {json.dumps(path, ensure_ascii=False)}  # absolute, or relative to this file"
    given = data.model_dump(exclude_defaults=True, exclude={"path"})
    for key, value in given.items():
        yield f"{key}: {json.dumps(value)}"
    if draft.splits is not None and not len(draft.splits["test"]):
        remark = f"holds out {draft.samples} on which only the winner is scored"
        yield f"# test_fraction: 0.1  # {remark}"
    if "group" not in given:
        yield f"# group: {draft.group} to keep on one side of a split"
    yield from draft.data_lines


def _search_lines(draft: SpecDraft) -> Iterator[str]:
    yield f"metric: {draft.metric}"
    yield f"epochs: {draft.epochs}"
    train = len(draft.splits["train"]) if draft.splits else 0
    if draft.epoch_size and train > 2 * draft.epoch_size:
        yield f"epoch_size: {draft.epoch_size}  # of {train:,}, so poor trials stop soon"
    yield f"trials: {draft.trials}  # the search ends with whichever of these comes first"
    yield f"time: {draft.time}"
    yield from draft.search_lines


def _indented(lines: Iterable[str]) -> str:
    return indent("\n".join(lines), "  ")


def _one_line(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)
