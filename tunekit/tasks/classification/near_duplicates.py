"""Look for near duplicates across a classifier's splits, in the features that are cached."""

from contextlib import suppress

from torch import Tensor

from tunekit.tasks.base.near_duplicates import Features, describe_near_duplicates
from tunekit.tasks.classification.data import Dataset
from tunekit.tasks.classification.module import ClassificationModule


class _NotCached(Exception):
    """A split's features would have to be computed."""


def near_duplicates(module: ClassificationModule) -> dict[str, str]:
    """Return the finding on near duplicates, if there are any.

    A backbone that was fine-tuned has only the features that were cached while it was frozen. One
    that is still frozen computes those of the test split too, which its scoring then takes.
    """
    dataset = module.dataset
    if not isinstance(dataset, Dataset):
        return {}
    if module.params.freeze == "all" and not module.model.mirrors:
        module.keep_features("test")
    found = {}
    for split, rows in module.splits.items():
        with suppress(_NotCached):
            if len(rows) and (table := module.extractor.table(split, "all", _refuse)):
                found[split] = Features(rows, table.take)
    if (train := found.pop("train", None)) is None:
        return {}
    if dataset.folds is not None:
        found["val"] = train
    digests = dataset.store.digests()
    return describe_near_duplicates(train, found, dataset.names, digests, dataset.folds)


def _refuse(images: Tensor) -> Tensor:
    raise _NotCached
