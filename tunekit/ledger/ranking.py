"""Trials in order of a key that changes, without sorting them anew."""

from bisect import bisect_left, insort
from collections.abc import Iterator

Key = tuple[float, ...]


class Ranking:
    """Of trials' numbers, lowest key first. Among equals, the earliest."""

    def __init__(self) -> None:
        self._keys: dict[int, Key] = {}
        self._order: list[tuple[Key, int]] = []

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[int]:
        return (number for _, number in self._order)

    def __contains__(self, number: int) -> bool:
        return number in self._keys

    def place(self, number: int) -> int:
        """Counted from 0."""
        return bisect_left(self._order, (self._keys[number], number))

    def update(self, number: int, key: Key | None) -> None:
        """None takes the trial out."""
        if self._keys.get(number) == key:
            return
        if number in self._keys:
            del self._order[self.place(number)], self._keys[number]
        if key is not None:
            self._keys[number] = key
            insort(self._order, (key, number))
