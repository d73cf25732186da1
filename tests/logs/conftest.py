import pandas as pd
import pytest

from orlbook import read_log


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, name="log.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_log(tmp_path / name, **options)

    return write_and_read


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """A frame as a file with the given suffix, or as itself."""
    folder = tmp_path_factory.mktemp("saved")

    def save(frame, suffix):
        path = folder / f"table.{suffix}"
        if suffix == "frame":
            return frame
        if suffix in ("csv", "tsv"):
            frame.to_csv(path, sep="," if suffix == "csv" else "\t", index=False)
        elif suffix in ("jsonl", "json"):
            frame.to_json(path, orient="records", lines=suffix == "jsonl")
        else:
            getattr(frame, "to_excel" if suffix == "xlsx" else "to_parquet")(path, index=False)
        return path

    return save


@pytest.fixture(params=["csv", "tsv", "parquet", "xlsx", "jsonl", "json", "frame"])
def stored(request, saved):
    """Columns, as a table in each format."""
    return lambda **columns: saved(pd.DataFrame(columns), request.param)
