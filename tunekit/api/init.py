"""`tunekit.init`: write a spec to start from."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from tunekit.api.command_draft import draft_command_spec, is_a_command
from tunekit.api.preview import preview_file, save_preview
from tunekit.driver.specs import PathLike, has_gpu, read_spec
from tunekit.errors import UserError
from tunekit.spec.document import did_you_mean
from tunekit.spec.reading import Overrides
from tunekit.tasks.base.template import render_spec
from tunekit.tasks.registry import TASKS


@dataclass(frozen=True)
class WrittenSpec:
    """The file that `init` wrote, with what it found out about the data."""

    file: Path
    facts: dict[str, str] = field(default_factory=dict)
    preview: Path | None = None


def init(
    task: str,
    overrides: Overrides = (),
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    preview: PathLike | None = None,
) -> Path:
    """Write a commented spec that fits the data and this machine, and return its file.

    `overrides` say how to read the data, as in `data.label_column=kind`. The file is by default
    named after the data's folder, and never replaces another. A contact sheet of the data with its
    labels goes to `preview`, by default `runs/<name>.preview.png`.

    `task` may also be a command, whose `--help` is read. `overrides` are then more of its words.
    """
    return write_spec(task, overrides, data, out, preview).file


def write_spec(
    task: str,
    overrides: Overrides,
    data: PathLike | None,
    out: PathLike | None,
    preview: PathLike | None,
) -> WrittenSpec:
    """Do what `init` does, and return all that the command prints."""
    if task not in TASKS and is_a_command(task):
        name, text = draft_command_spec(task, list(overrides), Path(out or "spec").parent)
        return WrittenSpec(_write(Path(out or f"{name}.yaml").expanduser(), text))
    if task not in TASKS:
        raise UserError(f"there is no task or program '{task}'{did_you_mean(task, TASKS)}")
    spec = read_spec({"task": task}, overrides, data)
    if others := [".".join(map(str, key)) for key in spec.document.overridden if key[0] != "data"]:
        raise UserError(f"init takes only keys in `data`; set {others[0]} in the file it writes")
    file = Path(out or f"{spec.name.removeprefix(f'{task}-')}.yaml").expanduser()
    _refuse_existing(file)
    sheet_file = preview_file(file.stem, preview)
    written = spec.data.path and _as_seen_from(file.resolve().parent, Path(spec.data.path))
    draft = TASKS[task].draft_spec(spec.data, has_gpu(spec))
    _write(file, render_spec(task, draft, spec.data, spec.data_uri or written))
    return WrittenSpec(file, dict(draft.facts), save_preview(draft.preview, sheet_file))


def _refuse_existing(file: Path) -> None:
    if os.path.lexists(file):
        raise UserError(f"{file} exists; name a new file with --out")


def _write(file: Path, text: str) -> Path:
    _refuse_existing(file)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as stream:
            stream.write(text)
    except OSError as error:
        raise UserError(f"{file} cannot be written: {error.strerror}") from None
    return file


def _as_seen_from(folder: Path, data: Path) -> str:
    """Return the path of `data` for a spec in `folder`.

    It is relative if the two are near each other, so that they can be moved together.
    """
    relative = os.path.relpath(data, folder)
    ups = Path(relative).parts.count("..")
    return relative if ups <= 2 and ups < len(folder.parents) else str(data)
