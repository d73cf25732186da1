"""A column of text as its distinct spellings, and the number that each one spells."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from orlbook.logs.labels import FLAGS

TEXT = "string[pyarrow]"
GAPS = ("", "na", "n/a", "#n/a", "nan", "null", "-", "?")


@dataclass(frozen=True)
class Cells:
    """Row i holds `text[codes[i]]`, trimmed, which is `numbers[codes[i]]` or else NaN.

    `ambiguous` marks the spellings whose point may separate thousands.
    """

    codes: np.ndarray
    text: pd.Series
    numbers: np.ndarray
    ambiguous: np.ndarray | None = None

    @cached_property
    def gaps(self) -> np.ndarray:
        """The spellings that mark a missing value where they stand among numbers."""
        return self.text.str.lower().isin(GAPS).to_numpy(bool)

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
        """Each row's place among the spellings, or -1; and those, sorted as numbers if all are."""
        codes, labels = pd.factorize(self.text.mask(missing), sort=True)
        if not np.isnan(self.numbers[~missing]).any():
            order = pd.Series(self.numbers).groupby(codes).first().loc[0:].argsort(kind="stable")
            codes, labels = np.append(order.argsort(), -1)[codes], labels[order]
        return codes[self.codes], labels.to_numpy(object)


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def shows_decimal(text: pd.Series, mark: str) -> bool:
    """Whether `mark` is surely decimal in some cell: in 0,250 and 1.234,500 but not in 1,234."""
    whole, sure = r"\d{1,3}([^\d" + mark + r"]\d{3})+|0|\d{4,}", r"\d{1,2}|\d{4,}"
    number = rf"\s*[-+−]?(({whole})[{mark}]\d+|\d+[{mark}]({sure}))([eE][-+]?\d+|\s*%)?\s*"
    text = text[text.str.contains(mark, regex=False, na=False)]
    return any(part.str.fullmatch(number).any() for part in (text.iloc[:100], text) if len(part))


def parse(text: pd.Series, decimal: str | None) -> np.ndarray:
    """Floats, with NaN for what is no number. With no `decimal` it is a point, and 1,234 is NaN."""
    mark, other = (",", ".") if decimal == "," else (".", ",")
    numbers = np.full(len(text), np.nan)
    likely = text.str.match(r"[-+−]?([.,]?\d|[iI][nN][fF])").to_numpy(bool)
    text = text[likely].str.replace("−", "-").str.replace(r"\s*%$", "e-2", regex=True)
    spacer = f"[{other} '’\u00a0\u202f]"
    grouped = text.str.fullmatch(rf"[-+]?[1-9]\d?\d?({spacer}\d\d\d)+([{mark}]\d*)?(e-2)?")
    if decimal is None:
        grouped &= ~text.str.fullmatch(r"[-+]?\d+,\d+(e-2)?")
    text = text.mask(grouped, text[grouped].str.replace(spacer, "", regex=True))
    text = text.mask(text.str.contains(other, regex=False), "").str.replace(mark, ".", regex=False)
    numbers[likely] = pd.to_numeric(text.to_numpy(object), errors="coerce")
    return numbers


def compact(column: pd.Series) -> pd.Series:
    """A copy in the narrowest type that loses nothing: '7' becomes a number, and '007' does not."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype == object:
        column = column.convert_dtypes()
    if column.dtype.kind == "u" and (column >= 2**63).any():
        column = column.astype(TEXT)
    elif column.dtype.type is str:
        column = _integers_or_text(column)
    elif column.dtype in ("Float64", "boolean") and not column.hasnans:
        return column.astype(column.dtype.numpy_dtype).copy()
    if column.dtype.kind == "i" and (known := column.count()):
        narrow = np.min_scalar_type(min(int(column.min()), -abs(int(column.max())) - 1))
        return column.astype(narrow if known == len(column) else narrow.name.title())
    return column.copy()


def _integers_or_text(column: pd.Series) -> pd.Series:
    import pyarrow as pa
    import pyarrow.compute as pc

    text = pa.array(column)
    with suppress(pa.ArrowInvalid):
        text[:100].cast(pa.int64())  # A cast is slow to fail, so a few cells go first.
        whole = text.cast(pa.int64())
        zero = pc.or_(pc.starts_with(text, "0"), pc.starts_with(text, "-0"))
        if pc.max(pc.binary_length(text.filter(zero))).as_py() in (None, 1):
            values = pd.arrays.ArrowExtensionArray(whole) if whole.null_count else whole.to_numpy()
            return pd.Series(values, column.index, name=column.name)
    return column.astype(TEXT)


def as_flags(column: pd.Series) -> pd.Series:
    """A column of True and False, in any case, as what they stand for. Any other is unchanged."""
    if column.dtype != TEXT or column.iloc[:1].str.match(r"[^tTfF]").any():
        return column
    text = trimmed(column).str.lower()
    return (text == "true") if text.dropna().isin(("true", "false")).all() else column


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
