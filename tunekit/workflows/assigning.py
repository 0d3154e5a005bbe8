"""What the engine is told about a spec."""

from pathlib import Path

from tunekit.contract import Context
from tunekit.data.cache import cache_folder
from tunekit.engine.placement import Placement
from tunekit.engine.worker import Assignment
from tunekit.ledger.folder import SearchFolder
from tunekit.spec.model import Spec
from tunekit.tasks.task import Prepared


def assign(
    folder: SearchFolder, spec: Spec, prepared: Prepared, placement: Placement
) -> Assignment:
    cache_folder().mkdir(parents=True, exist_ok=True)
    context = Context(
        epochs=prepared.epochs,
        seed=spec.search.seed,
        data=Path(spec.data.path) if spec.data.path else None,
        cache=cache_folder(),
        device_type="cuda" if placement.gpus else "cpu",
        settings=prepared.settings,
    )
    return Assignment(
        trainer=prepared.trainer,
        goal=spec.goal,
        context=context,
        folder=folder,
        working_dir=Path(spec.runtime.working_dir or Path.cwd()),
        threads=placement.threads,
        checkpoint_every=spec.training.checkpoint_every,
        env=spec.runtime.env,
    )
