"""Whole commands beside the peer, each from a cold cache. See docs/benchmarks.md.

python benchmarks/speed.py [WORK ...] [--side peer|tunekit]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from flowers import split_flowers
from measure import measure

HERE = Path(__file__).resolve().parent
TUNEKIT = str(Path(sys.executable).with_name("tunekit"))
IDLE_TRIALS, IDLE_EPOCHS = 40, 25


def search(spec, *arguments):
    return [TUNEKIT, "search", str(spec), *arguments, "--json"]


def peer(script, *arguments):
    return [sys.executable, str(HERE / "peers" / script), *arguments]


def describe(run):
    return f"{run.seconds:.1f} s, peak {run.peak_mb:.0f} MB, best {run.result['best']['value']:.3f}"


def classify(work, side):
    with tempfile.TemporaryDirectory() as folder:
        data = str(split_flowers(Path(folder)))
        if side == "peer":
            return describe(measure(peer("classification.py", work, data)))
        return describe(measure(search(HERE / "specs" / f"{work}.yaml", "--data", data)))


def idle(_, side):
    def run(trials, epochs):
        if side == "peer":
            return measure(peer("idle.py", str(trials), str(epochs)))
        budget = f"search.trials={trials}", f"search.epochs={epochs}"
        return measure(search(HERE / "specs" / "idle.yaml", *budget))

    results = IDLE_TRIALS * IDLE_EPOCHS
    whole, empty = run(IDLE_TRIALS, IDLE_EPOCHS), run(1, 1)
    return (
        f"{whole.seconds / results * 1e3:.1f} ms a result over {results} results, "
        f"{(whole.seconds - empty.seconds) / (results - 1) * 1e3:.1f} ms without start-up; "
        + describe(whole)
    )


def start_up(*_):
    def median(command, status):
        return statistics.median(measure(command, status).seconds for _ in range(5))

    refused = search("classification", "search.trails=3")
    return f"--help {median([TUNEKIT, '--help'], 0):.2f} s, refused spec {median(refused, 2):.2f} s"


def quickstart(*_):
    return describe(measure(search("quickstart")))


BESIDE_THE_PEER = {"frozen": classify, "fine-tuned": classify, "idle": idle}
WORKS = BESIDE_THE_PEER | {"start-up": start_up, "quickstart": quickstart}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=", ".join(WORKS))
    parser.add_argument("--side", choices=["peer", "tunekit"], help="default: both")
    arguments = parser.parse_args()
    for work in arguments.works or WORKS:
        for side in [arguments.side] if arguments.side else ["tunekit", "peer"]:
            if side == "tunekit" or work in BESIDE_THE_PEER:
                print(f"{work}, {side}: {WORKS[work](work, side)}", flush=True)


if __name__ == "__main__":
    main()
