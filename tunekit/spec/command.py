"""A spec's `command`, which is split into words once and then filled in for each trial."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from tunekit.contract import COMMAND
from tunekit.redaction import holds_a_password
from tunekit.spec.document import Document, did_you_mean
from tunekit.spec.space import Branch, Group, flatten

_NAME = r"[^\W\d][\w.-]*"
_PLACEHOLDER = re.compile(rf"\{{(\{{{_NAME}\}})\}}|(?<!\$)\{{({_NAME})\}}")
"""It matches `{{name}}`, which stands for the text `{name}`, or `{name}` but not `${name}`."""
_FROM_THE_CONTEXT = ("epochs", "seed", "folder", "data")
_ALL_PARAMETERS = ("args", "overrides")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_OPERATOR = re.compile(r"[|&;]{1,2}|\|&|[12&]?>>?(&[12])?|<")
_QUOTED = re.compile(r"""(['"]).*?\1""", re.DOTALL)
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish"}
_PLAIN_FOR_HYDRA = re.compile(r"[\w./:+@%-]+")
_IN_A_SHELL = """sh -c 'python train.py --lr "$1" | tee log' sh {lr}"""


@dataclass(frozen=True)
class Command:
    """A program to tune, as the spec gives it."""

    words: tuple[str, ...]
    folder: Path
    """The folder that it runs in, unless `runtime.working_dir` names another."""

    def __str__(self) -> str:
        return COMMAND

    @property
    def name(self) -> str:
        """A name for the search, which is that of the first script or else of the program."""
        _, words = split_variables(self.words)
        scripts = (word for word in words if re.fullmatch(r"[^-].*\.[A-Za-z]{1,3}", word))
        return Path(next(scripts, words[0])).stem

    def as_written(self) -> str:
        """Return the command as a text that splits into the same words."""
        bare = (re.sub(r"[{}]", "", word) for word in self.words)
        return " ".join(
            word if plain and shlex.quote(plain) == plain else shlex.quote(word)
            for word, plain in zip(self.words, bare, strict=True)
        )


def read_command(document: Document) -> Command | None:
    """Return the document's command, or complain and return None."""
    path, written = (COMMAND,), document.data.get(COMMAND)
    try:
        words = _split(written)
    except ValueError as error:
        document.complain(path, f"cannot be split into words: {str(error).lower()}")
        return None
    variables, program = split_variables(words)
    if not program:
        document.complain(path, "should be a command, such as: python train.py --lr {lr}")
        return None
    unquoted = _QUOTED.sub("_", written).split() if isinstance(written, str) else []
    if operator := next(filter(_OPERATOR.fullmatch, unquoted), None):
        document.complain(path, f"no shell runs it, so '{operator}' needs one: {_IN_A_SHELL}")
    if "CUDA_VISIBLE_DEVICES" in variables:
        document.complain(path, "each trial is given its own GPUs; set resources.gpus instead")
    if holds_a_password(" ".join(words)):
        document.complain(path, "holds a password, which would be stored; use runtime.env")
    places = document.resolve(path, "."), Path.cwd()
    folder = max(places, key=lambda place: len(list(files_named(program, place))))
    return Command(tuple(words), folder)


def _split(written: object) -> list[str]:
    if isinstance(written, list):  # To YAML, a bare {lr} in a list is a mapping.
        return [f"{{{next(iter(w), '')}}}" if isinstance(w, dict) else _text(w) for w in written]
    return (
        shlex.split(re.sub(r"(?<=\s)\\\s|\\\n", " ", written)) if isinstance(written, str) else []
    )


def split_variables(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Return the variables that leading words such as `NAME=value` set, and the other words."""
    count = next((n for n, word in enumerate(words) if not _ASSIGNMENT.match(word)), len(words))
    return dict(word.partition("=")[::2] for word in words[:count]), list(words[count:])


def files_named(words: Sequence[str], folder: Path) -> Iterator[Path]:
    """Yield the files that the words name, as seen from `folder`."""
    for word in words:
        file = folder / word.rpartition("=")[2][:255]
        if file.is_file():
            yield file


def check_placeholders(document: Document, command: Command, space: Group) -> None:
    """Complain of a placeholder that nothing fills, and of a parameter that is never passed."""
    path, names = (COMMAND,), set(_parameter_names(space))
    used = {found[2] for word in command.words for found in _PLACEHOLDER.finditer(word) if found[2]}
    known = [*sorted(names), *_FROM_THE_CONTEXT, *_ALL_PARAMETERS]
    for name in sorted(used.difference(known)):
        literal = f"(the text itself is written {{{{{name}}}}})"
        document.complain(path, f"nothing fills {{{name}}} {literal}{did_you_mean(name, known)}")
    for name in used.intersection(_ALL_PARAMETERS) - names - {w[1:-1] for w in command.words}:
        document.complain(path, f"{{{name}}} becomes several words, so it has to stand alone")
    if "data" in used - names and not (document.data.get("data") or {}).get("path"):
        document.complain(path, "{data} is the data's path; give it with --data")
    if used.isdisjoint(_ALL_PARAMETERS):
        for name in sorted(names - used):
            if not any(each.startswith(f"{name}.") for each in used):
                message = f"the command never gets it; add {{{name}}} or {{args}} to the command"
                document.complain(("space", *name.split(".")), message)


def _parameter_names(space: Group, prefix: str = "") -> Iterator[str]:
    for key, node in space.members.items():
        if isinstance(node, Group):
            yield from _parameter_names(node, f"{prefix}{key}.")
        elif isinstance(node, Branch):
            yield prefix + key
            for group in node.groups.values():
                yield from _parameter_names(group, f"{prefix}{key}.")
        else:
            for value in space.extremes(key):
                yield from flatten({key: value}, prefix)


def fill_in(
    words: Sequence[str], params: Mapping[str, Any], context: Mapping[str, Any]
) -> list[str]:
    """Return the words with a trial's values in place of the placeholders.

    A parameter that the trial lacks, as one of another branch, is left out together with the
    option before it. So is a null that would be a word of its own.

    Raises:
        ValueError: A shell would read a value as code.
    """
    params = flatten(params)
    values = {**context, **params}
    filled: list[str] = []
    for place, word in enumerate(words):
        names = [found[2] for found in _PLACEHOLDER.finditer(word) if found[2]]
        alone = names[0] if names and word == f"{{{names[0]}}}" else None
        if alone in _ALL_PARAMETERS and alone not in values:
            as_words = _as_option if alone == "args" else _as_override
            filled += [each for item in params.items() for each in as_words(*item)]
        elif set(names) - values.keys() or (alone and values[alone] is None):
            is_a_value = not word.startswith("-") and "=" not in word
            if is_a_value and re.fullmatch(r"-[\w.-]+", words[place - 1]):
                filled.pop()
        else:
            if _is_shell_code(words, place):
                _refuse_code({name: _text(values[name]) for name in names})
            filled.append(_PLACEHOLDER.sub(lambda m: m[1] or _text(values[m[2]]), word))
    return filled


def _is_shell_code(words: Sequence[str], place: int) -> bool:
    follows_c = place > 0 and re.fullmatch(r"-[a-z]*c[a-z]*", words[place - 1])
    return bool(follows_c) and any(Path(word).name in _SHELLS for word in words[:place])


def _refuse_code(texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        if shlex.quote(text) != text:
            raise ValueError(
                f"a shell would read the value of {{{name}}} as code; pass it as in: {_IN_A_SHELL}"
            )


def _text(value: Any) -> str:
    if isinstance(value, str | Path):
        return str(value)
    if isinstance(value, float) and value < 0:  # argparse takes -1e-05 for an option.
        return f"{Decimal(repr(value)):f}"
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _as_option(name: str, value: Any) -> list[str]:
    if value is None or isinstance(value, bool):
        return [f"--{name}"] if value else []
    is_like_an_option = isinstance(value, str) and value.startswith("-")
    return [f"--{name}={value}"] if is_like_an_option else [f"--{name}", _text(value)]


def _as_override(name: str, value: Any) -> list[str]:
    if isinstance(value, str) and not _PLAIN_FOR_HYDRA.fullmatch(value):
        escaped = re.sub(r"(\\*)('|$)", lambda m: m[1] * 2 + (r"\'" if m[2] else ""), value)
        return [f"{name}='{escaped}'"]
    return [f"{name}={_text(value)}"]
