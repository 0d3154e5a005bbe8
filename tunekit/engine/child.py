"""A second Python process for trainers to run in, where Ray would be too much."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from itertools import islice
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.1


class ChildLost(Exception):
    """The process died, or was given up."""


class Child:
    """Runs generators, an item at a time. It never outlives this process."""

    def __init__(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for this process, which then ends that one.
            )

    def run(
        self,
        function: Callable[..., Iterable[T]],
        *arguments: Any,
        give_up: Callable[[], object] = lambda: False,
    ) -> Generator[T, None, None]:
        """The child waits after each item until the next is asked for. Raises `ChildLost`."""
        try:
            self._connection.send((function, arguments))
            while True:
                while not self._connection.poll(_POLL_SECONDS):
                    if give_up():
                        raise ChildLost
                if not (items := self._connection.recv()):
                    return
                yield items[0]
                self._connection.send(None)
        except (EOFError, ConnectionError):
            raise ChildLost from None

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._connection.close()


def _serve(connection: Connection) -> None:
    """A request starts a generator, in place of any other, and None asks for its next item."""
    while True:
        if request := connection.recv():
            function, arguments = request
            items = iter(function(*arguments))
        connection.send(list(islice(items, 1)))


def _exit_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        _serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        os._exit(1)


if __name__ == "__main__":
    main()
