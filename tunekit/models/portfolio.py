"""The backbones that `backbone: auto` chooses among, as `portfolio.toml` lists them.

This module does not import torch.
"""

import logging
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from tunekit.data.parallel import usable_cores
from tunekit.errors import UserError

logger = logging.getLogger(__name__)

SCRATCH_CNN = "cnn"
"""The name, as a backbone, of the small network that has no pretrained weights."""
REFERENCE_SIZE = 224
USUAL_SECONDS = 1800
"""The budget that is assumed for a search that has none."""

_WEIGHTS = "model.safetensors"
_FEATURES_SHARE = 0.4
"""The share of a budget that extracting frozen features may take."""
_GPU_CORES = 200
"""A GPU is taken for so many cores of the reference machine."""


@dataclass(frozen=True)
class Entry:
    """One backbone of the portfolio. The defaults describe one that is not in it."""

    name: str
    licence: str | None = None
    parameters: int = 0
    is_large: bool = False
    needs_gpu: bool = False
    has_attention: bool = False
    sizes: tuple[int, ...] = (128, 160, 192, 224)
    first_size: int = 128
    milliseconds: float = 120
    """The time for an image of `REFERENCE_SIZE` on one core of the reference machine."""
    trunk_lr: float = 1e-4


@cache
def portfolio() -> dict[str, Entry]:
    """Return each entry by its name. Those that are usually best come first."""
    text = (files("tunekit.models") / "portfolio.toml").read_text(encoding="utf-8")
    rows = tomllib.loads(text)["backbones"]
    return {row["name"]: Entry(**row | {"sizes": tuple(row["sizes"])}) for row in rows}


def pretrained_names(has_gpu: bool, with_large: bool = True) -> list[str]:
    """Return the pretrained backbones for a machine, with those that are usually best first."""
    return [
        name
        for name, entry in portfolio().items()
        if name != SCRATCH_CNN
        and (has_gpu or not entry.needs_gpu)
        and (with_large or not entry.is_large)
    ]


def entry_for(name: str) -> Entry:
    """Return the entry of any backbone, with a guess for one that the portfolio lacks."""
    return portfolio().get(name, Entry(name))


def usual_place(name: str) -> int:
    """Return a backbone's place in the portfolio. One that a user adds is expected to be good."""
    return list(portfolio()).index(name) if name in portfolio() else -1


def affordable_backbone(
    images: int, side: int, seconds: float, has_gpu: bool, sizes: list[int] | None = None
) -> tuple[str, int]:
    """Return the backbone that is usually best, and its size, among those that have the time.

    It has to run once on `images` of about `side` pixels, in a search of `seconds`, at one of
    its own sizes unless `sizes` are given. No label plays a part, so a labelling campaign can
    choose its features before it has any.
    """
    cores = _GPU_CORES if has_gpu else usable_cores()
    entries = list(map(entry_for, pretrained_names(has_gpu=False, with_large=has_gpu)))
    for entry in entries:
        own = [n for n in entry.sizes if entry.first_size <= n <= max(side, entry.first_size)]
        for size in reversed(sizes or own):
            each = entry.milliseconds / 1000 * (size / REFERENCE_SIZE) ** 2
            if images * each / cores <= _FEATURES_SHARE * seconds:
                return entry.name, size
    quickest = min(entries, key=lambda entry: entry.milliseconds)
    return quickest.name, quickest.first_size


def is_downloaded(name: str) -> bool:
    """Whether the weights of a backbone of the portfolio are on this machine."""
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(f"timm/{name}", _WEIGHTS), str)


def are_at_hand(names: Iterable[str]) -> bool:
    """Whether all these backbones are the portfolio's, and need no download."""
    return all(name in portfolio() and is_downloaded(name) for name in names)


def fetch_weights(names: Iterable[str]) -> list[str]:
    """Download the weights of these backbones once, and return those that are on this machine.

    Raises:
        UserError: None of them could be fetched.
    """
    from huggingface_hub import hf_hub_download

    fetched, failures = [], {}
    for name in names:
        try:
            if not is_downloaded(name):
                logger.info("Downloading %s", name)
                hf_hub_download(f"timm/{name}", _WEIGHTS)
            fetched.append(name)
        except Exception as error:  # The hub's client and its transport each have their own.
            failures[name] = type(error).__name__
    if not fetched:
        causes = ", ".join(sorted(set(failures.values())))
        raise UserError(
            f"no backbone of the portfolio could be downloaded ({causes}). "
            "Run `tunekit check classification` where huggingface.co can be reached, and copy "
            "that machine's Hugging Face cache here. Or set space.backbone=local-dir:FOLDER for "
            "weights of your own, or space.pretrained=false to train from scratch"
        )
    for name, cause in failures.items():
        logger.warning("Leaving out %s, whose weights could not be downloaded (%s)", name, cause)
    return fetched
