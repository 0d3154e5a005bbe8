"""Keep passwords and tokens out of all that is stored or shown."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

# A secret key can hold slashes, and is not always typed with escapes.
_LOGIN = re.compile(
    r"(?<=://)(?<!abfs://)(?<!abfss://)(?:[^/\s]*|[^/\s:]+:(?!\d+/)[^\s@]*)@"
    r"|(?<=s3://)[^/\s:]+:[^\s@]*@"  # A bucket has no port. In abfs, the "user" is a container.
)
_OPTION = re.compile(
    r"(?i)(?<=[?&])[\w-]*(?:password|passwd|pwd|token|secret|key|sig|signature|credential)"
    r"=[^&\s]*&?"
)
_SECRET_NAME = re.compile(r"(?i)password|passwd|token|secret|credential|key($|_)")
_SHORTEST_SECRET = 8


def without_secrets(text: str) -> str:
    """`text` without the user, password or token of any URI in it."""
    return _OPTION.sub("", _LOGIN.sub("", text))


def holds_a_password(text: str) -> bool:
    has_login = any(
        ":" in login[0] or text.endswith(("http://", "https://"), 0, login.start())
        for login in _LOGIN.finditer(text)
    )
    return has_login or ("://" in text and _OPTION.search(text) is not None)


class Censor:
    """Blanks out the logins of URIs, all values of `env`, and this process's secret variables."""

    def __init__(self, env: Mapping[str, str]) -> None:
        values = {value for name, value in env.items() if not name.endswith("PATH")}
        values |= {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
        secrets = sorted((v for v in values if len(v) >= _SHORTEST_SECRET), key=len, reverse=True)
        self._patterns = [*(re.compile(re.escape(secret)) for secret in secrets), _LOGIN, _OPTION]

    def __call__(self, text: str) -> str:
        """It keeps its length in bytes."""
        for pattern in self._patterns:
            text = pattern.sub(lambda found: "*" * len(os.fsencode(found[0])), text)
        return text

    def in_bytes(self, content: bytes) -> bytes:
        return os.fsencode(self(os.fsdecode(content)))

    def rewrite(self, file: Path, start: int = 0) -> int:
        """Censor `file` from `start` on, while others may be adding to it. Returns its end."""
        with file.open("r+b") as stream:
            stream.seek(start)
            content = stream.read()
            if (censored := self.in_bytes(content)) != content:
                stream.seek(start)
                stream.write(censored)
        return start + len(content)
