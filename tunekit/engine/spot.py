"""Watches for the notice that EC2 gives a spot instance two minutes before it takes it back.

Nothing is asked of any address unless the node's environment names one.
"""

import logging
import os
import tempfile
import threading
import time
from functools import cache
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from tunekit.adapters.recording import TrialError
from tunekit.environment import private_folder

logger = logging.getLogger(__name__)

ENDPOINT_VARIABLE = "TUNEKIT_SPOT_ENDPOINT"
"""The variable that holds the URL of the instance metadata service. It has no default."""
SPOT_NOTICE = "its node got a spot notice"
"""The reason for which a job is lost, as the user reads it."""

_POLL_SECONDS = 2.0
_TIMEOUT_SECONDS = 2.0


class NodeLeaving(TrialError):
    """A job gives up its node, which has got its notice. All of its epochs are saved elsewhere."""


@cache
def watch_for_notice(node: str) -> Path | None:
    """Return a file that exists once `node` has its notice, or None if it is not to be watched.

    The service has been asked once when this returns, and a thread goes on asking.
    """
    if not (endpoint := os.environ.get(ENDPOINT_VARIABLE)):
        return None
    file = private_folder(Path(tempfile.gettempdir())) / f"spot-notice-{node}"

    def poll() -> None:
        if has_notice(endpoint):
            file.touch()

    def keep_polling() -> None:
        while not file.exists():
            time.sleep(_POLL_SECONDS)
            poll()

    poll()
    threading.Thread(target=keep_polling, daemon=True).start()
    return file


def has_notice(endpoint: str) -> bool:
    """Ask the service at `endpoint` by IMDSv2. A failure is logged, and counts as no notice."""
    opener = build_opener(ProxyHandler({}))  # A proxy would answer for its own machine.

    def ask(method: str, path: str, headers: dict[str, str]) -> str:
        request = Request(f"{endpoint.rstrip('/')}/latest/{path}", None, headers, method=method)
        with opener.open(request, timeout=_TIMEOUT_SECONDS) as response:
            return str(response.read().decode())

    token = None
    try:
        token = ask("PUT", "api/token", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
        ask("GET", "meta-data/spot/instance-action", {"X-aws-ec2-metadata-token": token})
    except (OSError, HTTPException, ValueError) as error:
        if not (token and isinstance(error, HTTPError) and error.code == HTTPStatus.NOT_FOUND):
            _warn_once(f"{ENDPOINT_VARIABLE} is {endpoint}, which gives no spot notices: {error}")
        return False
    return True


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)
