"""`tunekit.search`: start, resume or extend a search."""

from tunekit.api.notebook import notebook_progress
from tunekit.api.result import SearchResult, result_or_raise
from tunekit.driver.launch import RunOptions, run_search
from tunekit.driver.specs import PathLike, load_any_spec, trains_on_val
from tunekit.errors import UserError
from tunekit.ledger.ledger import Watcher
from tunekit.spec.reading import Overrides, Source


def search(
    spec: Source,
    overrides: Overrides = (),
    *,
    data: PathLike | None = None,
    out: PathLike | None = None,
    fresh: bool = False,
    watch: Watcher | None = None,
    address: str | None = None,
    retry_failed: bool = False,
    accept_changes: bool = False,
) -> SearchResult:
    """Start the search that `spec` describes, or resume or extend the one that is in its folder.

    Args:
        spec: A YAML file, the name of a built-in spec, or a mapping. In a mapping, `task` may be
            a function or a class, and `space` may hold Ray Tune's domains.
        overrides: Texts such as `"search.trials=50"`, or a mapping from such keys to values.
        data: A path or URI that replaces `data.path`.
        out: The search's folder or URI, by default `<name>` in `search.storage` or `runs`.
        fresh: Whether to move an earlier search in that folder aside.
        watch: A function that gets the state and each event, once the ledger holds the event.
            In a notebook, the default shows the search's progress.
        address: The Ray cluster to run on, as `auto` or `HOST:PORT`. The default is `RAY_ADDRESS`.
        retry_failed: Whether to run the trials that failed again, from their checkpoints.
        accept_changes: Whether to go on with changed code, and rank old and new scores together.

    Raises:
        UserError: The spec, the data or the folder is wrong, or the code has changed.
        SearchFailed: There is no winner, all trials fail alike, or the winner's test
            or export failed.
        DiskFull: The same call resumes the search once there is room.
        Interrupted: Ctrl-C, SIGTERM, SIGHUP or `stop` ended the search. The same call resumes it.
    """
    options = RunOptions(
        out=out,
        fresh=fresh,
        watch=watch or notebook_progress(),
        address=address,
        retry_failed=retry_failed,
        accept_changes=accept_changes,
    )
    checked = load_any_spec(spec, overrides, data)
    if trains_on_val(checked):
        raise UserError("data.train_on_val is for train; a search has to compare its trials")
    return result_or_raise(run_search(checked, options))
