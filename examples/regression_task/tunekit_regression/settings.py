"""What a regression spec can say."""

from pydantic import PositiveInt

from tunekit.spec.model import Schema
from tunekit.spec.sections import SplitSettings
from tunekit.tasks.base.settings import BackboneParams
from tunekit.training.settings import TrainingSettings


class RegressionParams(BackboneParams):
    image_size: PositiveInt = 64


METRICS = {"r2": "max", "mae": "min"}
SCHEMA = Schema(SplitSettings, RegressionParams, TrainingSettings, METRICS)
