"""The one door for data frames: pandas, polars, Arrow, and whatever else narwhals knows."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

_PLAIN = (np.ndarray, Tensor, list, tuple, dict, str, int, float, type(None))


def as_frame(x: Any) -> pd.DataFrame | None:
    """A table of any library as a pandas DataFrame, or None if `x` is no table."""
    if isinstance(x, pd.DataFrame):
        return x
    if isinstance(x, (pd.Series, *_PLAIN)):
        return None
    import narwhals
    import pyarrow as pa

    table = narwhals.from_native(pa.table(x) if type(x) is pa.RecordBatch else x, pass_through=True)
    if isinstance(table, narwhals.LazyFrame):
        table = table.collect()
    return table.to_pandas() if isinstance(table, narwhals.DataFrame) else None


def as_series(x: Any) -> pd.Series | None:
    """A lone column of any library as a pandas Series, or None if `x` is no column."""
    if isinstance(x, pd.Series):
        return x
    if isinstance(x, (pd.DataFrame, *_PLAIN)):
        return None
    import narwhals
    import pyarrow as pa

    if isinstance(x, pa.Array | pa.ChunkedArray):
        return x.to_pandas()
    column = narwhals.from_native(x, pass_through=True, series_only=True)
    return column.to_pandas() if isinstance(column, narwhals.Series) else None
