"""What `tunekit predict` writes, and what `tunekit evaluate` scores."""

import numpy as np

from tunekit.tasks.base.evaluation import ImageEvaluator
from tunekit.tasks.base.prediction import BaseWriter

from .metrics import measure


class Writer(BaseWriter):
    def headers(self):
        return {"predictions.csv": ["path", "value"]}

    def write(self, source, answer):
        self.add_row(source, f"{answer:.6g}")

    def finish(self):
        return "a value for each"


class Evaluator(ImageEvaluator):
    def measure(self, dataset, rows):
        answers = (self.predictor.predict(items) for _, items in self.items(dataset, rows))
        return measure(np.concatenate(list(answers)), dataset.values[rows])
