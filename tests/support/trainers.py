"""Trainers whose right results are known."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path


def true_score(x, epoch):
    return (1 - (x - 0.7) ** 2) * epoch / (epoch + 1)


def break_device():
    """As after an error inside a CUDA kernel, which lasts as long as the process."""
    import torch

    def refuse():
        raise RuntimeError("device-side assert")

    os.environ["BROKEN_DEVICE"] = "1"
    torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, refuse
    refuse()


class Curve:
    """Besides `x`, it takes `sleep`, and `fault` for trials whose x is above `above`."""

    def __init__(self, params, context):
        self.params, self.context, self.epoch = params, context, 0
        self.outside = context.cache.parent
        """The test's own folder, since relative files are private to a trial."""
        self.fault = params.get("fault") if params["x"] > params.get("above", -1) else None
        if self.fault == "init":
            raise KeyError("no such thing")
        if "BROKEN_DEVICE" in os.environ:
            break_device()

    def step(self):
        self.epoch += 1
        time.sleep(self.params.get("sleep", 0))
        print(f"trial {self.context.trial} epoch {self.epoch}")
        score = true_score(self.params["x"], self.epoch)
        match self.fault:
            case "raise":
                raise RuntimeError("it broke <here>")
            case "nan" if self.epoch > 1:
                score = float("nan")
            case "exit":
                sys.exit(3)
            case "die":
                os._exit(1)
            case "die once" if self.epoch == 3 and not Path("died").exists():
                Path("died").touch()
                os._exit(1)
            case "freeze once" if self.epoch == 2 and not (self.outside / "frozen").exists():
                (self.outside / "frozen").write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGSTOP)
            case "until mended" if self.epoch == 2 and not Path("mended").exists():
                raise RuntimeError("it broke")
            case "no room" if self.epoch == 2 and not Path("mended").exists():
                Path("/dev/full").write_text("x")
            case "hang":
                (self.outside / "hanging").touch()
                time.sleep(600)
            case "hang later" if self.epoch > 1 and self.context.seed == 0:  # Not in a rerun.
                time.sleep(600)
            case "text":
                score = "good"
            case "other metric":
                return {"accuracy": score}
            case "peak early":
                score = -abs(self.epoch - 2)
            case "side metric":
                return {"score": score, "matrix": [[1, 0], [0, 1]]}
            case "segfault":
                print("last words", end="", flush=True)
                os.kill(os.getpid(), signal.SIGSEGV)
            case "device":
                break_device()
        return {"score": score, "host": os.getppid(), "noise": random.random()}

    def state_dict(self):
        return {"epoch": Path("x") if self.fault == "unsafe state" else self.epoch}

    def load_state_dict(self, state):
        self.epoch = state["epoch"]


class Tested(Curve):
    def test(self):
        with (self.outside / "tested.txt").open("a") as record:
            print(self.context.trial, file=record)
        return {"score": true_score(self.params["x"], self.epoch), "epoch": self.epoch}

    def export(self, folder):
        if Path("full disk").exists():
            raise OSError("no room")
        (folder / "x.txt").write_text(str(self.params["x"]))


class Averaged(Tested):
    def export(self, folder):
        super().export(folder)
        (folder / "others.txt").write_text(str([each["x"] for each in self.context.runners_up]))


class Heavy(Tested):
    def state_dict(self):
        import torch

        return super().state_dict() | {"weights": torch.zeros(250_000)}


class Dawdling(Tested):
    """Its export lasts for as long as there is a file `dawdle`."""

    def export(self, folder):
        (folder / "half").touch()
        if (self.outside / "dawdle").exists():
            (self.outside / "exporting").touch()
        while (self.outside / "dawdle").exists():
            time.sleep(0.05)
        (folder / "half").unlink()
        super().export(folder)


class Sized(Tested):
    def step(self):
        return super().step() | {"size": self.params["x"]}


class Shipped(Curve):
    def export(self, folder):
        import mlflow

        x = self.params["x"]
        mlflow.pyfunc.save_model(
            folder / "model", python_model=lambda rows: [x * n for n in rows], pip_requirements=[]
        )


class Lucky(Tested):
    """On the search's own seed, a higher x looks better than it is."""

    def step(self):
        luck = 2 * self.params["x"] if self.context.seed == 0 else random.gauss(0, 0.001)
        return {"score": super().step()["score"] + luck}


class Impatient(Curve):
    def is_done(self):
        return self.epoch == 2

    def illustrate(self):
        from PIL import Image

        self.context.log_image(f"epoch {self.epoch}", Image.new("RGB", (4, 4)))


class Chatty(Curve):
    def step(self):
        from PIL import Image

        os.write(2, b"from a C library\n")
        subprocess.run(["echo", "from a child"], check=True)
        self.context.log({"loss": 0.5}, step=self.epoch * 10)
        self.context.log_image("../a picture", Image.new("RGB", (4, 4)))
        return super().step() | {"acc@1": 0.5, "grad norm": float("inf")}


class Wordy(Curve):
    def step(self):
        self.context.log({"far": 1}, step=10**30)
        return super().step() | {f"m{n}": n for n in range(1200)} | {"../" * 200: 1}


class Ranked(Tested):
    """Only rank 1 has faults. In a trial that starts afresh, it dies in epoch 3."""

    def __init__(self, params, context):
        super().__init__(params, context)
        self.fault, self.is_mortal = self.fault if context.rank == 1 else None, context.rank == 1

    def step(self):
        import torch

        metrics = super().step()
        if self.is_mortal and self.epoch == 3:
            os._exit(1)
        torch.distributed.all_reduce(total := torch.tensor(self.context.rank))
        return {} if self.context.rank else metrics | {"sum_of_ranks": total}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.is_mortal = False


class Hungry(Curve):
    """It runs out of memory in epoch 2, with fewer micro-batches than it `needs`."""

    def step(self):
        import torch

        if self.epoch and self.context.micro_batches < self.params["needs"]:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return super().step() | {"micro_batches": self.context.micro_batches}


def plain(params):
    return true_score(params["x"], 1)


def with_an_option(params, verbose=False):
    return float(verbose is False)


def reporting(params, context):
    try:
        for epoch in range(1, params.get("loops", context.epochs) + 1):
            context.report({"score": true_score(params["x"], epoch)})
    finally:
        print("cleaned up")
    return {"size": 7, "score": 100}


def surroundings(params, context):
    import torch

    Path(f"from-trial-{context.trial}.txt").write_text(os.environ.get("GREETING", "").upper())
    return {"score": params["x"], "threads": torch.get_num_threads()}
