"""What MLflow loads: from a table of files' contents to a table of answers, row by row."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from winner_fd8c92646cd3.tasks.winner.predictor import BasePredictor, Item, load_predictor

_ROWS_AT_ONCE = 64


class Model:
    def __init__(self, predictor: BasePredictor[Any, Any]) -> None:
        self._predictor = predictor

    def get_raw_model(self) -> Any:
        return self._predictor.model

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        """MLflow has put the columns in the signature's order."""
        rows, answers = list(table.itertuples(name=None)), list[dict[str, Any]]()
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            items = [self._read(*row) for row in rows[start : start + _ROWS_AT_ONCE]]
            answers += map(self._predictor.row, self._predictor.predict(items))
        return pd.DataFrame(answers, table.index)

    def _read(self, index: object, *files: bytes) -> Item:
        try:
            return self._predictor.read(*map(bytes, files))
        except Exception as error:  # Decoders raise many kinds of error on a damaged file.
            raise ValueError(f"the row {index} cannot be read: {error!r}") from error


def _load_pyfunc(folder: str, config: Mapping[str, str | None]) -> Model:
    return Model(load_predictor(folder, **config))
