"""Timed reads for the benchmark. Each returns its seconds, and an answer that must agree with the others'."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

import bench_data
import numpy as np
import polars as pl
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tables


class Timing(TypedDict):
    seconds: float
    answer: str


def timed(job: Callable[[], object]) -> Timing:
    start = time.perf_counter()
    answer = job()
    return {"seconds": time.perf_counter() - start, "answer": str(answer)}


def by_pyarrow(files: list[str]) -> tuple[int, int]:
    table = pq.read_table(files, partitioning=None)
    return table.num_rows, pc.sum(table.column(2)).as_py()


def summarize(frame: pl.DataFrame) -> tuple[int, int]:
    return frame.height, int(frame.to_series(2).cast(pl.Int64).sum())


def by_duckdb(files: list[str]) -> tuple[int, int]:
    # The maxima make it decode every column.
    sql = "SELECT count(*), sum(#3), max(#1 + 1), max(#2 + 1), max(epoch(#4)), max(length(#5)) FROM read_parquet(?)"
    with tables.connect() as connection:
        return connection.execute(sql, [files]).fetchall()[0][:2]


def by_cat(files: list[str]) -> str:
    buffer = bytearray(128 << 10)
    for name in files:
        with open(name, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return f"{len(files)} files"


SCANNERS: dict[str, Callable[[list[str]], object]] = {
    "cat": by_cat,
    "pyarrow": by_pyarrow,
    "polars": lambda files: summarize(pl.read_parquet(files)),
    "duckdb": by_duckdb,
}


def scan(reader: str, path: str, pattern: str) -> Timing:
    """List the files, then read them whole."""
    return timed(lambda: SCANNERS[reader](sorted(str(file) for file in Path(path).glob(pattern))))


def become(user: int) -> None:
    """Only its own user may enter a mount, and that one may not be able to start this Python."""
    os.setgid(user)
    os.setuid(user)


def count_names(path: str, versions: list[int]) -> str:
    return str(sum(len(os.listdir(f"{path}/v{version}")) for version in versions))


def polars_delta(path: str, storage: dict[str, str]) -> Timing:
    return timed(lambda: summarize(pl.read_delta(path, storage_options=storage)))


def polars_export(path: str, output: str, form: str, below: int | None) -> Timing:
    """As export in bench_deltalake.py."""

    def job() -> None:
        rows = pl.scan_delta(path)
        if below is not None:
            rows = rows.filter(pl.col("seats") < below)
        {"csv": rows.sink_csv, "arrow": rows.sink_ipc}[form](output)

    return timed(job)


def summarize_export(output: str, form: str) -> str:
    with open(output, "rb") as file:
        read_arrow = pl.read_ipc if file.read(6) == b"ARROW1" else pl.read_ipc_stream
    return str(summarize({"csv": pl.read_csv, "arrow": read_arrow}[form](output, columns=[0, 1, 2])))


def filter_and_write(path: str, scratch: str, rows: int) -> Timing:
    """What serving deletion vectors takes in pyarrow."""
    files = sorted(Path(path).glob("*.parquet"))
    masks = [np.ones(rows, bool) for _ in files]
    for part, mask in enumerate(masks):
        mask[bench_data.deleted_rows(rows, part)] = False

    def job() -> str:
        for file, mask in zip(files, masks, strict=True):
            pq.write_table(pq.read_table(file).filter(mask), Path(scratch, file.name))
        return f"{len(files)} files"

    return timed(job)
