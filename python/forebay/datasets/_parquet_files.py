"""Reads a Parquet file, or a folder of them, a few rows at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq

from forebay._checks import quote
from forebay.datasets._arrow import from_arrow
from forebay.datasets._frames import Frames, rows_per_batch, without
from forebay.errors import DataLoss, Error, InvalidArgument

_ROW_LABELS = re.compile(r"__index_level_\d+__|__null_dask_index__")
# Files that describe a data set.
_NOTES = {".md", ".txt", ".json", ".yaml", ".yml"}


class Part(NamedTuple):
    path: Path
    rows: int
    # From the names of its folders, such as episode=3.
    constants: dict[str, Any]


def parts_of(path: Path) -> list[Part]:
    """Reads the end of each file, so one that is cut short is found before anything is written."""
    if not path.exists():
        raise FileNotFoundError(f"there is no file or folder {path}")
    found: dict[str, dict[str, Any]] = {str(path): {}}
    if path.is_dir():
        with _reading(path):
            fragments = ds.dataset(
                _data_files(path),
                format="parquet",
                partitioning="hive",
                partition_base_dir=str(path),
            ).get_fragments()
            found = {it.path: ds.get_partition_keys(it.partition_expression) for it in fragments}
        if not found:
            raise FileNotFoundError(f"there is no Parquet file in {path}")
    parts = []
    for name in sorted(found, key=_with_numbers):
        with _reading(Path(name)):
            parts.append(Part(Path(name), pq.read_metadata(Path(name)).num_rows, found[name]))
    return parts


def frames_of(part: Part, drop: Sequence[str]) -> Iterator[Frames]:
    # Without a buffer size, Arrow would read each row group whole.
    with (
        _reading(part.path),
        pq.ParquetFile(
            part.path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
        ) as file,
    ):
        pandas = file.schema_arrow.pandas_metadata or {}
        # pandas saves NaN as null. Only in its nullable types, such as Float64, do they differ.
        with_nan = {
            column.get("field_name")
            for column in pandas.get("columns", ())
            if column["numpy_type"] in ("float16", "float32", "float64", "object")
            or column["pandas_type"] == "categorical"
        }
        # It also saves an index of evenly spaced numbers only as metadata.
        ranges = [it for it in pandas.get("index_columns", ()) if isinstance(it, dict)]
        one_row = next(file.iter_batches(1, use_threads=False), None)
        size = rows_per_batch(0 if one_row is None else one_row.nbytes)
        row = 0
        for batch in file.iter_batches(size, use_threads=False):
            columns = [
                column
                for field, values in zip(batch.schema, batch.columns, strict=True)
                if not _ROW_LABELS.fullmatch(field.name)
                for column in from_arrow(field, values, row, field.name in with_nan, drop)
            ]
            if len(frames := dict(columns)) < len(columns):
                names = [name for name, _ in columns]
                raise InvalidArgument(f"column {quote(max(names, key=names.count))} is there twice")
            rows = np.arange(row, row + len(batch))
            implied = {name: np.full(len(rows), value) for name, value in part.constants.items()}
            implied |= {it["name"]: it["start"] + it["step"] * rows for it in ranges if it["name"]}
            yield without(implied, drop) | frames
            row += len(batch)
        if row != part.rows:
            raise DataLoss(f"{part.path.name} is damaged: it has {row} of its {part.rows} rows")


def _data_files(folder: Path) -> list[str]:
    """As Arrow would find them, less those that describe the data."""
    files = pa.fs.LocalFileSystem().get_file_info(pa.fs.FileSelector(str(folder), recursive=True))
    paths = sorted(Path(file.path) for file in files if file.is_file)
    return [
        str(path)
        for path in paths
        if path.suffix.lower() not in _NOTES
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]


def _with_numbers(name: str) -> list[Any]:
    """Puts part-2 before part-10."""
    return [int(text) if i % 2 else text for i, text in enumerate(re.split(r"(\d+)", name))]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (Error, PermissionError, MemoryError):
        raise
    except (pa.ArrowException, OSError) as error:
        cause = str(error).strip().rstrip(".")
        raise DataLoss(f"{path.name} is cut short, damaged or not Parquet ({cause})") from error
