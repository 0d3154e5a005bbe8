"""Finds parameters that hold a password or a key, since every parameter is stored and shown."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tunekit.spec.document import Document, KeyPath

_ALWAYS = re.compile(
    r"passw(or)?d|passphrase|secret|authorization|(api|access|secret|private)keys?"
    r"|(api|access|auth|hf)token"
)
_AMBIGUOUS = {"key", "keys", "token", "pass", "pwd", "pat", "auth", "credential", "credentials"}
"""These words end ordinary names too, such as `sort_key`, `pad_token` and `two_pass`."""
_OWNERS = re.compile(
    r"api|access|auth|oauth|bearer|refresh|secret|private|license|signing|encryption|subscription"
    r"|account|admin|bot|db|database|mysql|postgres|pg|redis|mongo|smtp|ftp|ssh|proxy"
    r"|hf|huggingface|hub|gh|github|gitlab|slack|aws|s3|azure|gcp|openai|anthropic|wandb|comet"
    r"|neptune|mlflow|kaggle|databricks"
)
"""Before an ambiguous word, one of these makes it a credential."""
_VOCABULARY = re.compile(
    r"pad|padding|eos|bos|unk|oov|sep|cls|class|mask|start|end|stop|special|blank|prefix|suffix"
    r"|image|pool|pooling|placeholder|initializer|instance|trigger"
)
"""Before `token`, one of these makes it a part of a model's input."""
_ONE_LONG_WORD = re.compile(r"[\w.+/=-]{8,}")
_GENERATED = re.compile(r"[\w.+=-]*?(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{12}[\w.+=-]*", re.IGNORECASE)
_LONGEST_CREDENTIAL = 1000

_OPTION = re.compile(r"""(?<!\S)(--[\w.-]+(?=[ =])|[\w.]+(?==)).['"]?([^\s'"{$-][^\s'"]*)""")
"""It finds the name and the value of `--name value` or `name=value` in a command."""

_NOTATION = {"value", "choice", "default"}
_RANGES = {"uniform", "loguniform", "int"}


def refuse_credentials(document: Document, stored: Mapping[str, Any] | None = None) -> None:
    """Raise `SpecError` if the space, `search.try_first` or the command holds a credential.

    `stored` is the spec of the search that this one continues. What that holds is on disk already,
    and a refusal would only lose the search.
    """
    known = {(_names(path), value) for path, value in _parameters(stored or {})}
    for path, value in _parameters(document.data):
        names = _names(path)
        if is_credential(names, value) and (names, value) not in known:
            variable = "_".join(_words(names[-1])).upper()
            up_to_name = path[: len(path) - path[::-1].index(names[-1])]
            document.complain(
                up_to_name,
                "looks like a secret, and every parameter is stored and shown; give it as "
                f"runtime.env.{variable}, which is never stored, and read it from os.environ",
            )
    command = document.data.get("command") or ""
    text = " ".join(map(str, command)) if isinstance(command, list) else str(command)
    for name, value in _OPTION.findall(text):
        if is_credential((name,), value):
            message = "looks like a secret, and the command is stored and shown; use runtime.env"
            document.complain(("command",), f"the value of {name} {message}")
    document.raise_problems()


def _parameters(spec: Mapping[str, Any]) -> Iterator[tuple[KeyPath, Any]]:
    yield from _leaves(spec.get("space"), ("space",))
    yield from _leaves((spec.get("search") or {}).get("try_first"), ("search", "try_first"))


def _leaves(written: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(written, dict):
        is_range = any(isinstance(written.get(kind), list) for kind in _RANGES)
        if not is_range:
            for key, value in written.items():
                yield from _leaves(value, (*path, key))
    elif isinstance(written, list):
        for index, value in enumerate(written):
            yield from _leaves(value, (*path, index))
    else:
        yield path, written


def _names(path: KeyPath) -> tuple[str, ...]:
    """Return the names of the groups around a parameter, and then its own."""
    inner = path[1:] if path[0] == "space" else path[2:]
    return tuple(key for key in inner if isinstance(key, str) and key not in _NOTATION)


def _words(name: str) -> list[str]:
    """Split `snake_case`, `camelCase` and `UPPERCase`, and leave out any numbering."""
    words = re.findall(r"[sS]3|[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name.replace("OpenAI", "Openai"))
    return [word.lower() for word in words]


def is_credential(names: tuple[str, ...], value: Any) -> bool:
    """Whether a setting is a secret, by its name, the names of its groups, and its value."""
    words = [word for name in names for word in _words(name)]
    if not words or isinstance(value, bool) or not isinstance(value, str | int) or value == "":
        return False
    before, last = ["", *words][-2:]
    is_named = _ALWAYS.fullmatch(last) or (last in _AMBIGUOUS and _OWNERS.fullmatch(before))
    if isinstance(value, int):
        return bool(is_named) and last.startswith(("pass", "pwd"))
    if is_named:
        return True
    if last == "token":
        return not _VOCABULARY.fullmatch(before) and bool(_ONE_LONG_WORD.fullmatch(value))
    hints = any(word in {*_AMBIGUOUS, "secrets"} or _ALWAYS.fullmatch(word) for word in words)
    return hints and bool(_GENERATED.fullmatch(value[:_LONGEST_CREDENTIAL]))
