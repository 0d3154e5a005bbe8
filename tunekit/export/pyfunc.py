"""The model that MLflow loads, which maps a table of files' contents to a table of answers."""

from typing import Any

import pandas as pd

from tunekit.export.predictor import BasePredictor, Item

_ROWS_AT_ONCE = 64


class Model:
    """A predictor as an MLflow `pyfunc` model."""

    def __init__(self, predictor: BasePredictor[Any, Any]) -> None:
        self._predictor = predictor

    def get_raw_model(self) -> Any:
        """Return the torch module."""
        return self._predictor.model

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return a row of answers for each row. MLflow has put the columns in the right order."""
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
