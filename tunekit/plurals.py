"""Nouns in the singular or the plural, for messages."""


def plural(count: float, noun: str) -> str:
    """Return `noun`, with an "s" unless `count` is 1."""
    return noun if count == 1 else f"{noun}s"


def counted(count: float, noun: str) -> str:
    """Return a count with its noun, such as "1 trial" or "2,000 trials"."""
    return f"{round(count, 3):,.10g} {plural(count, noun)}"
