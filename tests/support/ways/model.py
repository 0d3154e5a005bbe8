"""A model whose score is known. It is plain Python, and writes only to relative paths."""

import os
import time


class Model:
    def __init__(self, x, epoch=0):
        self.x, self.epoch = x, epoch

    def step(self):
        self.epoch += 1
        if self.epoch == 3 and "STALL" in os.environ:
            time.sleep(float(os.environ["STALL"]))
        with open("epochs.txt", "a") as record:  # noqa: PTH123
            print(self.x, self.epoch, file=record)
        return (1 - (self.x - 0.7) ** 2) * self.epoch / (self.epoch + 1)

    def save(self):
        with open("model.txt", "w") as file:  # noqa: PTH123
            file.write(str(self.x))
