"""The ways in which a column is written, for the tests of logs and of policies."""

import pandas as pd
import pytest

DAYS = ["2024-01-31", "2024-02-01", "2024-03-01"]
# Three cells of a column, and the kind that is declared for it.
COLUMNS = {
    "yes and no": (["yes", "no", "no"], None),
    "flags with a gap": (["Y", "N", None], None),
    "flags with a mark": (["yes", "no", "?"], None),
    "booleans": ([True, False, False], None),
    "digits": (["1", "2", "3"], None),
    "digits as labels": (["1", "2", "3"], "label"),
    "digits with a gap": (["1", "2", None], "label"),
    "integers": ([1, 2, 3], None),
    "integers as labels": ([1, 2, 3], "label"),
    "floats as labels": ([1.0, 2.0, 3.0], "label"),
    "nullable": (pd.array([1, 2, None], "Int64"), "label"),
    "zip codes": (["01234", "00501", "90210"], "label"),
    "zip codes with a gap": (["01234", "00501", None], "label"),
    "padded numbers": (["01234", "00501", "90210"], None),
    "percentages": (["10%", "12.5 %", "1,250.5%"], "number"),
    "numbers with a mark": (["1.5", "2.5", "-"], None),
    "spaced": (["gold ", "basic", "trial"], None),
    "objects": (pd.Series(["gold", "basic", None], dtype=object), None),
    "ordered": (pd.Categorical(["low", "high", "mid"], ["low", "mid", "high", "top"], True), None),
    "coded": (pd.Categorical([3, 1, 2]), None),
    "dates": (pd.to_datetime(DAYS), None),
    "times": (pd.to_datetime([DAYS[0], "2024-02-01 09:30:00.5", None], format="ISO8601"), None),
    "zoned": (pd.to_datetime(DAYS).tz_localize("Europe/Paris"), None),
    "durations": (pd.to_timedelta([1, 2, 3], "D"), None),
}
each_column = pytest.mark.parametrize("case", COLUMNS)
