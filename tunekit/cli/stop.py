"""`tunekit stop`."""

import tunekit
from tunekit.cli.arguments import AsJson, Folder
from tunekit.cli.terminal import command_line, progress, short_path


def stop(folder: Folder, as_json: AsJson = False) -> None:
    """Stop a running search cleanly, from any machine that sees its folder."""
    from tunekit.cli.summary import print_result
    from tunekit.data.storage import is_uri

    print_result(result := tunekit.stop(folder), as_json)
    if result.status == "interrupted":
        progress.print("The command that started it resumes it")
        if len(result.trials) > 1 and not is_uri(place := short_path(result.folder)):
            again = command_line("search", f"{place}/spec.yaml", "--out", place)
            progress.print(f"So does this, with any runtime.env added: {again}")
