"""The steps of preparation that are alike for all built-in tasks."""

from functools import partial
from typing import Any

from tunekit.data.cache import digest, file_digest
from tunekit.spec.model import Spec
from tunekit.spec.references import Reference
from tunekit.spec.settings import Part
from tunekit.tasks.base.settings import DatasetKey, StoreSettings
from tunekit.tasks.base.task import Prepared
from tunekit.tasks.user_code import as_in_a_trial, import_folders
from tunekit.training.parts import Parts, short_name


def check_own_models(spec: Spec, **offered: Any) -> None:
    """Build each with its defaults, and complain about those that fail."""
    from tunekit.models.checks import own_model_problems  # It loads torch.

    with as_in_a_trial(spec):
        for name, settings in spec.space.parts("model").items():
            part = Part(name=name, **settings.baseline())
            build = partial(Parts(import_folders(spec)).build, part, **offered)
            for key, message in own_model_problems(build, _values(spec, "freeze")):
                spec.document.complain(("space", key), f"{short_name(part)} {message}")


def on_the_loop(
    spec: Spec,
    trainer: Reference,
    settings: type[StoreSettings],
    side: int,
    dataset_key: DatasetKey | None,
) -> Prepared:
    shared = settings.model_validate(
        {
            "training": spec.training,
            "epoch_size": spec.search.epoch_size,
            "import_folders": import_folders(spec),
            "data": spec.data,
            "side": side,
            "split_seed": spec.search.seed,
            "dataset_key": dataset_key,
            "metric": spec.goal.metric,
            "mode": spec.goal.mode,
        }
    )
    return Prepared(
        trainer=trainer,
        epochs=spec.search.epochs,
        pausable=True,
        delivers=True,
        illustrates=True,
        fingerprint=_fingerprint(spec, dataset_key),
        settings=shared.model_dump(),
    )


def _values(spec: Spec, key: str) -> list[Any]:
    """A task that has no backbone has no settings for one."""
    return spec.space.extremes(key) if key in spec.space.members else []


def _fingerprint(spec: Spec, dataset_key: DatasetKey | None) -> str | None:
    """Trials' checkpoints leave a frozen encoder out, so it must not change under them."""
    data = dataset_key.fingerprint if dataset_key else None
    encoders = [file_digest(file) for file in _values(spec, "checkpoint") if file]
    return digest([data or spec.data.path, *encoders]) if encoders else data
