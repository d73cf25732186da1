"""A column of text as its distinct spellings, and the number that each one spells."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from orlbook.logs._labels import FLAGS

TEXT = "string[pyarrow]"
_GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "-", "?")


@dataclass(frozen=True)
class Cells:
    """Row i holds `text[codes[i]]`, trimmed, which is `numbers[codes[i]]` or else NaN."""

    codes: np.ndarray
    text: pd.Series
    numbers: np.ndarray

    @property
    def gaps(self) -> np.ndarray:
        """The spellings that mark a missing value where they stand among numbers."""
        return self.text.str.lower().isin(_GAPS).to_numpy(bool)

    @property
    def words(self) -> np.ndarray:
        return np.isnan(self.numbers) & ~self.gaps

    @property
    def flags(self) -> np.ndarray:
        """1 or 0 for each spelling of true or false, and NaN for any other."""
        spelled = self.text.str.lower().map(FLAGS).to_numpy(float, na_value=np.nan)
        return np.where(np.isin(self.numbers, (0, 1)), self.numbers, spelled)

    def matching(self, pattern: str) -> np.ndarray:
        return self.text.str.fullmatch(pattern).to_numpy(bool)

    def ranked(self, missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place among the sorted spellings, or -1 if it is `missing`; and those."""
        kept = pd.DataFrame({"number": self.numbers, "text": self.text})[~missing]
        order = ["text"] if kept.number.isna().any() else ["number", "text"]
        labels = pd.Index(kept.sort_values(order).text.unique())
        return labels.get_indexer(self.text)[self.codes], labels.to_numpy(object)


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def shows_decimal(text: pd.Series, mark: str) -> bool:
    """Whether `mark` is surely decimal in some cell: in 0,250 and 1.234,500 but not in 1,234."""
    whole, sure = r"\d{1,3}([^\d" + mark + r"]\d{3})+|0|\d{4,}", r"\d{1,2}|\d{4,}"
    number = rf"\s*[-+−]?(({whole})[{mark}]\d+|\d+[{mark}]({sure}))([eE][-+]?\d+|\s*%)?\s*"
    return bool(text[text.str.contains(mark, regex=False, na=False)].str.fullmatch(number).any())


def parse(text: pd.Series, decimal: str | None) -> np.ndarray:
    """Floats, with NaN for what is no number. With no `decimal` it is a point, and 1,234 is NaN."""
    mark, other = (",", ".") if decimal == "," else (".", ",")
    text = text.str.replace("−", "-").str.replace(r"\s*%$", "e-2", regex=True)
    spacer = f"[{other} '’\u00a0\u202f]"
    grouped = text.str.fullmatch(rf"[-+]?[1-9]\d?\d?({spacer}\d\d\d)+([{mark}]\d*)?(e-2)?")
    if decimal is None:
        grouped &= ~text.str.fullmatch(r"[-+]?\d+,\d+(e-2)?")
    text = text.mask(grouped, text[grouped].str.replace(spacer, "", regex=True))
    text = text.mask(text.str.contains(other, regex=False), "").str.replace(mark, ".", regex=False)
    return pd.to_numeric(text.to_numpy(object), errors="coerce").astype(float)


def compact(column: pd.Series) -> pd.Series:
    """A copy in the narrowest type that loses nothing: '7' becomes a number, and '007' does not."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype == object:
        column = column.convert_dtypes()
    if isinstance(column.dtype, pd.StringDtype):
        import pyarrow as pa

        column = column.astype(TEXT)
        with suppress(pa.ArrowInvalid):
            text = pa.array(column)
            if (whole := text.cast(pa.int64())).cast(text.type).equals(text):
                column = pd.Series(pd.Int64Dtype().__from_arrow__(whole), name=column.name)
    return pd.to_numeric(column, downcast="integer") if column.dtype.kind == "i" else column.copy()


def joined(pieces: Sequence[pd.Series]) -> pd.Series:
    """One piece after another. Whole numbers beside text become text."""
    if any(piece.dtype == TEXT for piece in pieces):
        pieces = [piece.astype(TEXT) if piece.dtype.kind in "biu" else piece for piece in pieces]
    whole = pd.concat(pieces, ignore_index=True).rename(pieces[0].name)
    return whole.convert_dtypes() if whole.dtype == object else whole


def trimmed(column: pd.Series) -> pd.Series:
    """Text without the spaces around it, and missing where nothing else is left."""
    if column.dtype.kind in "biufmM":
        return column
    text = column.astype(TEXT).str.strip()
    return text.mask(text == "")
