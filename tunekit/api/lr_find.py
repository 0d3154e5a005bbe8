"""`tunekit.lr_find`: the learning-rate range test, on the defaults of a spec."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from tunekit.api.dry_run import dry_runner
from tunekit.driver.specs import PathLike, fit_defaults, prepare, read_spec
from tunekit.engine.dry_run import sweep_rates
from tunekit.errors import UserError
from tunekit.report.charts import plot_range_test
from tunekit.spec.reading import Overrides, Source

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RateRange:
    """The learning rates that are worth searching, and the test that found them."""

    low: float
    high: float
    default: float
    plot: Path
    rates: list[float]
    losses: list[float]
    """The smoothed training loss at each of `rates`."""

    def as_yaml(self) -> str:
        """Return the range as a line for a spec's `space`."""
        return f"lr: {{loguniform: [{self.low:g}, {self.high:g}], default: {self.default:g}}}"


def lr_find(
    spec: Source,
    overrides: Overrides = (),
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
) -> RateRange:
    """Raise the learning rate step by step, and return the range in which the loss falls.

    It takes the arguments that `search` takes. `out` is the plot's file, by default
    `runs/<name>-lr.png`.

    Raises:
        TunekitError: The loss falls at no rate.
    """
    checked = read_spec(spec, overrides, data)
    if not isinstance(checked.task, str):
        raise UserError(
            "the range test steps a built-in task's loop, and one's own trainer has its own; "
            "a model of one's own can be tested as space.model"
        )
    plot = _plot_file(Path(out or Path("runs", f"{checked.name}-lr.png")))
    checked = fit_defaults(replace(checked, space=checked.space.at_defaults()))
    with dry_runner(checked, prepare(checked)) as runner:
        logger.info("Raising the rate from 1e-7, with the defaults, until the loss diverges")
        test = runner.run_on_all_cores(sweep_rates, checked.space.baseline())
    try:
        plot.parent.mkdir(parents=True, exist_ok=True)
        plot_range_test(test, checked.name, plot)
    except OSError as error:
        raise UserError(f"{plot} cannot be written: {error.strerror}") from None
    return RateRange(plot=plot, **vars(test))


def _plot_file(file: Path) -> Path:
    if file.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UserError(f"--out names the plot, and should end in .png, .svg or .pdf, not {file}")
    return file.expanduser().resolve()
