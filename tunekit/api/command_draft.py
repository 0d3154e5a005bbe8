"""Drafts the spec of a command from its `--help`, and from its script's source where that helps."""

import ast
import json
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from tunekit.adapters.command import program_path
from tunekit.adapters.downloads import Downloads
from tunekit.adapters.overlay import plan_overlay
from tunekit.adapters.printed_metrics import without_escapes
from tunekit.adapters.workspace import Workspace
from tunekit.errors import UserError
from tunekit.spec.command import Command, files_named, split_variables
from tunekit.spec.space import flatten

_HELP_SECONDS = 60
_OPTION = re.compile(
    r"(?m)^[ \t│]+(?:-\w(?: \S+)?, +)?(?P<flag>--\w[\w.-]*)(?P<takes>[ =][^\s-]\S*)?"
    r"(?P<help>.*(?:\n(?![ \t│]+-\w*-?\w)[ \t]+\S.*)*)"
)
_DEFAULT = re.compile(r"(?i)default\w*(?: is| to|:|=)\s*['\"]?([^\s,;)\]'\"]+)")
_LIMITS = re.compile(r"(-?\d+(?:\.\d+)?)<=?x<=?(-?\d+(?:\.\d+)?)")
_SAVES = re.compile(r"save(_(model|checkpoint|weights))?")
_PRINTED_METRIC = re.compile(
    r"(?i)([a-z_/]*(?:acc(?:uracy)?|loss|auc|f1|score|error|rmse|iou))['\"]?\s*[:=]\s*[{%'\"]"
)
_RANGES = {
    r"(.*[_.])?(lr|learning_rate)|eta": ("loguniform", 1e-5, 0.1),
    r"(.*[_.])?(wd|weight_decay|l2)": ("loguniform", 1e-6, 0.1),
    r"(.*[_.])?(dropout|drop_rate|drop_path|label_smoothing)(_.*)?": ("uniform", 0, 0.6),
    r"(.*[_.])?(momentum|gamma)": ("uniform", 0.5, 0.99),
}
"""The usual range for each kind of name. A logarithmic one is centred on any default instead."""
_SIZE = re.compile(r"((train_|.*\.)?(batch_size|bs)|.*(hidden|width|units|layers|depth).*)")
_OF_THE_SEARCH = {r"(.*[_.])?epochs": "epochs", r"(.*[_.])?seed": "seed"}


@dataclass(frozen=True)
class _Option:
    """A setting that the program takes: `--batch-size`, or Hydra's `model.lr`."""

    flag: str
    default: Any = None
    choices: Sequence[str] = ()
    limits: tuple[float, float] = (-math.inf, math.inf)
    is_flag: bool = False
    is_required: bool = False

    @property
    def name(self) -> str:
        return self.flag.removeprefix("--").replace("-", "_")

    def words(self, placeholder: str) -> list[str]:
        filled = f"{{{placeholder}}}"
        return [self.flag, filled] if self.flag.startswith("--") else [f"{self.flag}={filled}"]


def is_a_command(text: str) -> bool:
    """Whether `text`, which is no task's name, begins with a program or a script."""
    _, words = split_variables(text.split())
    return bool(words and (shutil.which(words[0], path=program_path()) or Path(words[0]).is_file()))


def draft_command_spec(text: str, more_words: list[str], folder: Path) -> tuple[str, str]:
    """Return a name, and the text of a spec in `folder` that tunes the command."""
    try:
        words = [*shlex.split(text), *more_words]
    except ValueError as error:
        raise UserError(f"the command cannot be split into words: {str(error).lower()}") from None
    if words[0].endswith(".py"):
        words.insert(0, "python")
    scripts = (file for file in files_named(words, Path.cwd()) if file.suffix == ".py")
    source = "\n".join(file.read_text("utf-8-sig", errors="replace") for file in scripts)
    given = {word.partition("=")[0] for word in words}
    options = [each for each in _options(_help_of(words), source) if each.flag not in given]

    space, others, epochs = [], [], None
    for option in options:
        role = next((v for k, v in _OF_THE_SEARCH.items() if re.fullmatch(k, option.name)), None)
        if option.is_flag:
            words += [option.flag] if _SAVES.fullmatch(option.name) else []
        elif role and "warm" not in option.name:
            words += option.words(role)
            epochs = option.default if role == "epochs" else epochs
        elif values := _values_to_search(option):
            words += option.words(key := option.name.replace(".", "_"))
            space.append(f"  {key}: {values}")
        else:
            others.append(
                f"{option.flag} (required: add it)" if option.is_required else option.flag
            )
    command = Command(tuple(words), Path.cwd())
    metric, mode = _likely_metric(source)
    lines = [
        f"# Not searched: {', '.join(others)}" if others else "",
        f"command: {_as_yaml(command.as_written())}",
        "space:  # The defaults make trial 0." if space else "space: {}  # lr: {uniform: [0, 1]}",
        *space,
        "search:",
        f"  metric: {_as_yaml(metric)}  # a guess at what it prints each epoch; `check` tries it",
        f"  mode: {mode}",
        f"  epochs: {epochs if isinstance(epochs, int) and epochs > 0 else 9}"
        "  # how often a whole training prints the metric",
        "  trials: 32",
    ]
    if folder.resolve() != Path.cwd():
        lines.append(f"runtime: {{working_dir: {json.dumps(os.path.relpath('.', folder))}}}")
    return command.name, "".join(f"{line}\n" for line in lines if line)


def _help_of(words: Sequence[str]) -> str:
    """Return what `--help` prints. It runs as a trial would, in case it starts to train instead."""
    assigned, words = split_variables(words)
    variables = {**os.environ, "PATH": program_path(), "COLUMNS": "200", **assigned}
    with tempfile.TemporaryDirectory(prefix="tunekit-") as scratch:
        workspace, downloads = Workspace(Path(scratch, "work")), Downloads(Path(scratch, "none"))
        output = Path(scratch, "output")
        with (
            workspace.opened(lambda: plan_overlay(workspace, Path.cwd(), downloads, ())),
            output.open("wb") as stream,
        ):
            try:
                process = subprocess.Popen(
                    [*words, "--help"],
                    stdin=subprocess.DEVNULL,
                    stdout=stream,
                    stderr=stream,
                    cwd=workspace.folder,
                    env=variables,
                    start_new_session=True,
                )
            except OSError as error:
                raise UserError(f"{words[0]} cannot be run: {error.strerror}") from None
            try:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_HELP_SECONDS)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        with output.open("rb") as stream:
            text = without_escapes(stream.read(2**20).decode(errors="replace"))
    if process.returncode and not _OPTION.search(text):
        said = text.strip().rpartition("\n")[2] or "it printed nothing"
        if process.returncode == -signal.SIGKILL:
            said = f"it had not ended after {_HELP_SECONDS} seconds"
        raise UserError(f"`{shlex.join(words)} --help` failed: {said}")
    return text


def _options(help_text: str, source: str) -> Iterator[_Option]:
    if config := re.search(r"(?s)== Config ==\n.*?\n\n(.*?)\n+Powered by Hydra", help_text):
        with suppress(YAMLError, AttributeError):
            settings = flatten(YAML(typ="safe").load(config[1]))
            yield from (_Option(key, value) for key, value in settings.items())
        return
    defaults = dict(_argparse_defaults(source))
    for found in _OPTION.finditer(help_text):
        flag, takes, told = found["flag"], (found["takes"] or "").strip(" ="), found["help"]
        shown, limits = _DEFAULT.search(told), _LIMITS.search(told)
        is_a_list = re.fullmatch(r"\{.*,.*\}|\[.*\|.*\]", takes)
        yield _Option(
            flag,
            defaults.get(flag, shown and _parsed(shown[1])),
            choices=re.split("[,|]", takes[1:-1]) if is_a_list else (),
            limits=(float(limits[1]), float(limits[2])) if limits else _Option.limits,
            is_flag=not takes,
            is_required="required]" in told,
        )


def _argparse_defaults(source: str) -> Iterator[tuple[str, Any]]:
    """Yield the default of each option, which argparse leaves out of its help unless asked."""
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".add_argument"):
                with suppress(ValueError, StopIteration):
                    default = next(each.value for each in node.keywords if each.arg == "default")
                    yield from ((ast.literal_eval(f), ast.literal_eval(default)) for f in node.args)


def _parsed(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text.removesuffix("."))
    return text


def _values_to_search(option: _Option) -> str | None:
    """Return the YAML of a range or a choice, for an option that is commonly tuned."""
    default = option.default
    if option.choices and re.search("optim|sched|activ|loss|arch|model", option.name):
        choices = list(map(_parsed, option.choices))
        first = default if default in choices else choices[0]
        return f"{{choice: {json.dumps(choices)}, default: {json.dumps(first)}}}"
    is_number = type(default) in (int, float)
    if _SIZE.fullmatch(option.name) and type(default) is int and default > 0:
        sizes = sorted({max(1, default // 2), default, default * 2})
        return f"{{choice: {sizes}, default: {default}}}"
    for pattern, (kind, low, high) in _RANGES.items():
        if not re.fullmatch(pattern, option.name):
            continue
        if kind == "loguniform" and default == 0:
            return "{choice: [0, 1e-5, 1e-4, 1e-3, 1e-2], default: 0}"
        if is_number:
            low, high = (default / 10, default * 10) if kind == "loguniform" else (low, high)
            low, high = min(low, default), max(high, default)
        low, high = max(low, option.limits[0]), min(high, option.limits[1])
        first = f", default: {default:g}" if is_number else ""
        return f"{{{kind}: [{low:g}, {high:g}]{first}}}"
    return None


def _likely_metric(source: str) -> tuple[str, str]:
    """Return the name and the mode of a score that the source seems to print."""

    def unlikeliness(name: str) -> tuple[bool, bool, bool]:
        name = name.lower()
        return "train" in name, "val" not in name, "loss" in name

    name = min(_PRINTED_METRIC.findall(source), key=unlikeliness, default="val_loss")
    return name, "min" if re.search("(?i)loss|error|rmse", name) else "max"


def _as_yaml(text: str) -> str:
    return text if re.fullmatch(r"\w[\w {}=./-]*", text) else json.dumps(text, ensure_ascii=False)
