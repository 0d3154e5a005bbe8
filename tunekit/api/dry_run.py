"""A place to try a spec's trainer before any search, which leaves nothing behind."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from tunekit.data.cache import DATA_SECTIONS
from tunekit.driver.job_setup import create_job_config
from tunekit.engine.dry_run import Params, run_probe
from tunekit.engine.host_client import HostClient
from tunekit.engine.job_config import JobConfig
from tunekit.engine.placement import Placement, place, this_machine
from tunekit.ledger.folder import SearchFolder
from tunekit.spec.model import Spec
from tunekit.tasks.base.task import Prepared

T = TypeVar("T")
Scene = Callable[[JobConfig, Params], T]


@dataclass(frozen=True)
class Stage:
    placement: Placement
    """As a search on this machine would have it."""
    _child: HostClient
    _assignment: JobConfig

    def as_a_trial(self, scene: Scene[T], params: Params) -> T:
        """With a trial's share of the cores."""
        return run_probe(self._child, scene, self._assignment, params)

    def at_full_speed(self, scene: Scene[T], params: Params) -> T:
        threads = max(1, int(self.placement.cpus * self.placement.slots))
        return run_probe(self._child, scene, replace(self._assignment, threads=threads), params)


@contextmanager
def stage_for(spec: Spec, prepared: Prepared, own_features: bool = False) -> Iterator[Stage]:
    """With `own_features`, a frozen trunk's output is computed anew, and then thrown away."""
    placement = place(this_machine(), spec.resources, spec.search)
    with tempfile.TemporaryDirectory(prefix="tunekit-") as scratch, closing(HostClient()) as child:
        assignment = create_job_config(SearchFolder(Path(scratch)), spec, prepared, placement)
        if own_features:
            for shelf in [*DATA_SECTIONS, "packages"]:
                Path(scratch, shelf).symlink_to(assignment.context.cache / shelf)
            assignment = replace(
                assignment, context=replace(assignment.context, cache=Path(scratch))
            )
        yield Stage(placement, child, assignment)
