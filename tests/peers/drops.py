"""Programs that write into drop/, each called as its manual shows."""

import ctypes
import mmap
import os
import shutil
import signal
import time
from collections.abc import Callable

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import tables


def in_batches(rows: pa.Table, path: str) -> None:
    with pq.ParquetWriter(path, rows.schema) as writer:
        for batch in rows.to_batches(max_chunksize=7):
            writer.write_batch(batch)


def copy_to(rows: pa.Table, path: str, options: str = "") -> None:
    with tables.connect() as connection:
        connection.register("source", rows)
        connection.execute(f"COPY source TO '{path}' (FORMAT parquet{options})")


WRITERS: dict[str, Callable[[pa.Table, str], object]] = {
    "write_table": pq.write_table,
    "write_to_dataset": lambda rows, path: pq.write_to_dataset(rows, path, partition_cols=["region"]),
    "ParquetWriter": in_batches,
    "pandas": lambda rows, path: rows.to_pandas().to_parquet(path),
    "pandas-partitioned": lambda rows, path: rows.to_pandas().to_parquet(path, partition_cols=["region"]),
    "polars": lambda rows, path: pl.DataFrame(rows).write_parquet(path),
    "polars-sink": lambda rows, path: pl.LazyFrame(rows).sink_parquet(path),
    "polars-partitioned": lambda rows, path: pl.DataFrame(rows).write_parquet(path, partition_by="region"),
    "duckdb": copy_to,
    "duckdb-partitioned": lambda rows, path: copy_to(rows, path, ", PARTITION_BY region, OVERWRITE_OR_IGNORE"),
}


def write(tool: str, sql: str, path: str) -> None:
    WRITERS[tool](tables.select(sql), path)


def write_by_duckdb(sql: str, path: str, options: str = "") -> None:
    copy_to(tables.select(sql), path, options)


def fail_in_duckdb(path: str) -> None:
    rows = "SELECT CASE WHEN range = 5000 THEN error('a bad row') ELSE range END AS id FROM range(10000)"
    with tables.connect() as connection:
        connection.execute(f"COPY ({rows}) TO '{path}' (FORMAT parquet, USE_TMP_FILE false)")


def copy(tool: str, source: str, target: str) -> None:
    getattr(shutil, tool)(source, target)


def write_mapped(source: str, target: str) -> None:
    with open(source, "rb") as original, open(target, "w+b") as file:
        data = original.read()
        file.truncate(len(data))
        with mmap.mmap(file.fileno(), len(data)) as mapped:
            mapped[:] = data


def write_as_value(source: str, target: str) -> None:
    with open(source, "rb") as original:
        pq.write_table(pa.table({"content": [original.read()]}), target, compression="none")


def write_around(inner: str, target: str) -> int:
    """Write a file that starts with the same column as inner and holds inner. Return where that ends."""
    with open(inner, "rb") as original:
        content = original.read()
    ids = [id_ + 100 for id_ in pq.read_table(inner)["id"].to_pylist()]
    values = pa.array([None] * (len(ids) - 1) + [b"header" + content], pa.binary())
    copy_to(pa.table({"id": ids, "content": values}), target, ", COMPRESSION uncompressed")
    with open(target, "rb") as outer:
        return outer.read().index(content) + len(content)


def write_indexed(start: int, stop: int, step: int, target: str, keep: int | None = None) -> None:
    """Write a frame whose index, id, pandas stores only as a range; keep cuts rows off behind its back."""
    index = pd.RangeIndex(start, stop, step, name="id")
    frame = pd.DataFrame({"value": [2 * id_ for id_ in index]}, index=index)
    if target.endswith(".feather"):
        frame.to_feather(target)
    elif keep is None:
        frame.to_parquet(target, row_group_size=5000)
    else:
        pq.write_table(pa.Table.from_pandas(frame).slice(0, keep), target)


def close_under_signals(source: str, target: str) -> float:
    """Return the seconds that close took, with a timer signal every 5 ms. EINTR would go unnoticed in Python."""
    descriptor = os.open(target, os.O_WRONLY | os.O_CREAT)
    with open(source, "rb") as original:
        os.write(descriptor, original.read())
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    start = time.monotonic()
    failed = ctypes.CDLL(None, use_errno=True).close(descriptor)
    signal.setitimer(signal.ITIMER_REAL, 0)
    if failed:
        raise OSError(ctypes.get_errno(), "close")
    return time.monotonic() - start


def ids(path: str) -> list[int]:
    return sorted(tables.read_delta(path)["id"].to_pylist())
