"""The `tunekit` command, and the one place where errors become messages and exit statuses."""

import gc
import sys

import typer

from tunekit.cli.check import check
from tunekit.cli.evaluate import evaluate
from tunekit.cli.init import init
from tunekit.cli.lr_find import lr_find
from tunekit.cli.notes import show_notes
from tunekit.cli.predict import predict
from tunekit.cli.query import query
from tunekit.cli.report import report
from tunekit.cli.search import search
from tunekit.cli.show import show
from tunekit.cli.stop import stop
from tunekit.cli.terminal import outlive_the_terminal, print_error
from tunekit.cli.train import train
from tunekit.cli.ui import ui
from tunekit.data.disk import stopping_when_full
from tunekit.environment import prepare_environment
from tunekit.errors import TunekitError

app = typer.Typer(
    help="Hyperparameter search for PyTorch, on Ray Tune, Optuna and MLflow.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_SEARCHING, _PREPARING = (search, show, stop, report, ui), (init, check, lr_find, train)
for command in (*_SEARCHING, *_PREPARING, evaluate, predict, query):
    app.command()(command)


def main() -> None:
    # Imports make a million objects that live for good. Python would scan them over and over.
    gc.set_threshold(100_000)
    outlive_the_terminal()
    prepare_environment()
    show_notes()
    try:
        with stopping_when_full():
            app(prog_name="tunekit")
    except TunekitError as error:
        print_error(str(error))
        sys.exit(error.exit_status)
    finally:
        gc.freeze()
