"""The `tunekit` command, and the one place where errors become messages and exit statuses."""

import gc
import sys
from typing import Annotated

import typer

from tunekit.cli.housekeeping import clean, compare, list_searches, logs
from tunekit.cli.searches import report, search, show, stop, train, ui
from tunekit.cli.specs import InitCommand, check, init, lr_find
from tunekit.cli.terminal import ignore_closed_output, print_error, show_log_records
from tunekit.cli.winners import evaluate, predict, query
from tunekit.data.disk import stopping_when_full
from tunekit.environment import prepare_environment
from tunekit.errors import TunekitError

app = typer.Typer(
    help="Hyperparameter search for PyTorch, on Ray Tune, Optuna and MLflow.",
    epilog="To try it, run `tunekit search quickstart`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(init, check, lr_find, search, train),
    *(show, logs, stop, report, ui),
    *(evaluate, predict, query),
    *(list_searches, compare, clean),
):
    name = "list" if command is list_searches else None
    app.command(name, cls=InitCommand if command is init else None)(command)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(version("tunekit"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Declare the options that come before a command."""


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    # Imports make a million objects that live for good. Python would scan them over and over.
    gc.set_threshold(100_000)
    if sys.argv[1:2] != ["logs"]:  # That one should end with its reader, such as `head`.
        ignore_closed_output()
    prepare_environment()
    show_log_records()
    try:
        with stopping_when_full():
            app(prog_name="tunekit")
    except TunekitError as error:
        print_error(str(error))
        sys.exit(error.exit_status)
    finally:
        gc.freeze()
