"""Keeps passwords and tokens out of all that is stored or shown."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

# A secret key can hold slashes, and is not always typed with escapes.
_LOGIN = re.compile(
    r"(?<=://)(?<!abfs://)(?<!abfss://)(?:[^/\s]*|[^/\s:]+:(?!\d+/)[^\s@]*)@"
    r"|(?<=s3://)[^/\s:]+:[^\s@]*@"  # A bucket has no port. In abfs, the "user" is a container.
)
_OPTION = re.compile(
    r"(?i)(?<=[?&])[\w-]*(?:password|passwd|pwd|token|secret|key|sig|signature|credential)"
    r"=[^&\s]*&?"
)
_SECRET_NAME = re.compile(
    r"(?i)passw(or)?d|passphrase|token(?!i[sz])|secret|credential|webhook|key($|_)"
    r"|(^|_)(pass|pw|pat|dsn|cookie|jwt|creds)($|_)|_pwd($|_)|(^|_)auth(orization)?$"
)
_SHORTEST_PASSWORD, _SHORTEST_SECRET = 6, 8
"""A shorter value is taken for a setting. The first is for a variable that is named as a secret."""
_LONGEST_LINE = 2**16


def without_secrets(text: str) -> str:
    """Return `text` without the user, password or token of any URI in it."""
    return _OPTION.sub("", _LOGIN.sub("", text))


def holds_a_password(text: str) -> bool:
    """Whether `text` has a URI with a password or a token."""
    has_login = any(
        ":" in login[0] or text.endswith(("http://", "https://"), 0, login.start())
        for login in _LOGIN.finditer(text)
    )
    return has_login or ("://" in text and _OPTION.search(text) is not None)


def is_secret_name(variable: str) -> bool:
    """Whether the name of an environment variable says that it holds a secret."""
    return bool(_SECRET_NAME.search(variable))


class Redactor:
    """Blanks out the logins of URIs, all values of `env`, and this process's secret variables."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._secrets: list[str] = []
        for name, value in [*os.environ.items(), *env.items()]:
            if is_secret_name(name):
                self.add(value)
            elif name in env and not name.endswith("PATH"):
                self.add(value, _SHORTEST_SECRET)

    def add(self, secret: str, shortest: int = _SHORTEST_PASSWORD) -> None:
        """Blank out `secret` too, unless it is shorter than `shortest`."""
        known = {*self._secrets, *_spellings(secret, shortest)}
        self._secrets = sorted(known, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        """Return `text` with an asterisk for each character of a secret."""
        for secret in self._secrets:
            text = text.replace(secret, "*" * len(secret))
        for sign, pattern in (("://", _LOGIN), ("=", _OPTION)):
            if sign in text:
                text = pattern.sub(lambda found: "*" * len(found[0]), text)
        return text


def _spellings(secret: str, shortest: int) -> set[str]:
    """Return each line of `secret` and its escaped forms, as output is redacted line by line."""
    escaped = repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(os.fsencode(secret), safe="")
    forms = {*secret.splitlines(), *escaped} if len(secret) >= shortest else set()
    return {form for form in forms if len(form) >= shortest}


class RedactedLog:
    """Adds output to a file, which at no moment holds a secret.

    A secret can arrive in pieces, so the end of a line is awaited before the line is written.
    """

    def __init__(self, file: Path, redactor: Redactor) -> None:
        self._file = file
        self._redactor = redactor
        self._pending = b""

    def write(self, output: bytes) -> None:
        """Take more output. What cannot be written, as to a full disk, is dropped."""
        pending = self._pending + output
        end = 1 + max(pending.rfind(b"\n"), pending.rfind(b"\r"))
        if len(pending) - end > _LONGEST_LINE:
            pending = self._redacted(pending)
            end = len(pending) - _LONGEST_LINE // 2
        self._pending = pending[end:]
        if end:
            self._append(pending[:end])

    def close(self) -> None:
        """Write the last line, though it has no end."""
        self._append(self._pending)

    def _append(self, output: bytes) -> None:
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("ab") as stream:
                stream.write(self._redacted(output))

    def _redacted(self, output: bytes) -> bytes:
        return os.fsencode(self._redactor(os.fsdecode(output)))
