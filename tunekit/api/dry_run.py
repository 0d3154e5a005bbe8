"""Tries a spec's trainer before any search, in a scratch folder that is then deleted."""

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
Probe = Callable[[JobConfig, Params], T]


@dataclass(frozen=True)
class DryRunner:
    """Runs the probes of `engine.dry_run` in a child process."""

    placement: Placement
    """The placement that a search on this machine would have."""
    _host: HostClient
    _config: JobConfig

    def run_as_a_trial(self, probe: Probe[T], params: Params) -> T:
        """Run `probe` with a trial's share of the cores, and return its result."""
        return run_probe(self._host, probe, self._config, params)

    def run_on_all_cores(self, probe: Probe[T], params: Params) -> T:
        """Run `probe` with the cores of all slots, and return its result."""
        threads = max(1, int(self.placement.cpus * self.placement.slots))
        return run_probe(self._host, probe, replace(self._config, threads=threads), params)


@contextmanager
def dry_runner(
    spec: Spec, prepared: Prepared, recompute_features: bool = False
) -> Iterator[DryRunner]:
    """Yield a runner for the trainer of `spec`.

    With `recompute_features`, a frozen trunk's output is computed anew, and then thrown away.
    """
    placement = place(this_machine(), spec.resources, spec.search)
    with tempfile.TemporaryDirectory(prefix="tunekit-") as scratch, closing(HostClient()) as host:
        config = create_job_config(SearchFolder(Path(scratch)), spec, prepared, placement)
        if recompute_features:
            for section in [*DATA_SECTIONS, "packages"]:
                Path(scratch, section).symlink_to(config.context.cache / section)
            config = replace(config, context=replace(config.context, cache=Path(scratch)))
        yield DryRunner(placement, host, config)
