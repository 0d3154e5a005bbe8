"""What `tunekit check` foretells on flowers, beside what the search then takes.

python benchmarks/estimates.py [WORK ...]
"""

import sys
import tempfile
from pathlib import Path

from flowers import split_flowers
from measure import measure
from speed import HERE, TUNEKIT

WORKS = {
    "frozen": [HERE / "specs/frozen.yaml"],
    "fine-tuned": [HERE / "specs/fine-tuned.yaml", "search.epochs=2"],
    "mixed": [HERE / "specs/mixed.yaml"],
}


def main():
    for work in sys.argv[1:] or WORKS:
        with tempfile.TemporaryDirectory() as folder:
            data, cache = split_flowers(Path(folder, "flowers")), f"{folder}/cache"
            arguments = list(map(str, [*WORKS[work], "--data", data, "--json"]))
            check = measure([TUNEKIT, "check", *arguments], cache=cache)
            search = measure([TUNEKIT, "search", *arguments], cache=cache)
        told = check.result["estimate"]
        low, high = told["spread"]
        print(
            f"{work}: check took {check.seconds:.0f} s and said {told['seconds']:.0f} s "
            f"({low:.0f} to {high:.0f}) and {told['memory'] / 1e6:.0f} MB; "
            f"the search took {search.seconds:.0f} s and {search.peak_mb:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
