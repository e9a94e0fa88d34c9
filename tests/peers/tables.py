"""Independent readers and writers, each with its default settings."""

import json
import os
import runpy
from collections.abc import Callable
from functools import cache
from typing import Literal, TypedDict

import deltalake
import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq


class Contents(TypedDict):
    columns: list[str]
    types: list[str]
    count: int
    rows: list[str]
    digest: str


def connect() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def select(sql: str, *parameters: str) -> pa.Table:
    with connect() as connection:
        return connection.execute(sql, parameters).to_arrow_table()


READERS: dict[str, Callable[[str], pa.Table]] = {
    "pyarrow": pq.read_table,
    "pandas": lambda path: pa.Table.from_pandas(pd.read_parquet(path), preserve_index=False),
    "polars": lambda path: pl.read_parquet(path).to_arrow(),
    "duckdb": lambda path: select("FROM read_parquet(?)", f"{path}/*.parquet"),
    "duckdb-hive": lambda path: select("FROM read_parquet(?)", f"{path}/**/*.parquet"),
}


def read_delta(path: str, version: int | None = None, storage: dict[str, str] | None = None) -> pa.Table:
    """Read through QueryBuilder, the only way in which deltalake applies deletion vectors and mapping."""
    table = deltalake.DeltaTable(path, version=version, storage_options=storage)
    return pa.table(deltalake.QueryBuilder().register("t", table).execute("SELECT * FROM t").read_all())


def count_delta(path: str) -> int:
    return read_delta(path).num_rows


@cache
def corpus_digest() -> Callable[[pa.Table], str]:
    return runpy.run_path(os.path.join(os.environ["DELTAMOUNT_CORPUS"], "digest.py"))["digest"]


def describe(table: pa.Table, digest: bool = False) -> Contents:
    rows = [] if digest else table.to_pylist()
    return {
        "columns": table.column_names,
        "types": [str(column_type) for column_type in table.schema.types],
        "count": table.num_rows,
        "rows": sorted(json.dumps(row, sort_keys=True, default=str, separators=(",", ":")) for row in rows),
        "digest": corpus_digest()(table) if digest else "",
    }


def read(
    reader: str, path: str, version: int | None = None, storage: dict[str, str] | None = None, digest: bool = False
) -> Contents:
    return describe(read_delta(path, version, storage) if reader == "deltalake" else READERS[reader](path), digest)


def query(sql: str) -> Contents:
    return describe(select(sql))


def write_parquet(path: str, sql: str) -> None:
    pq.write_table(select(sql), path)


def write_delta(
    path: str,
    sql: str,
    mode: Literal["append", "overwrite"] = "append",
    schema_mode: Literal["merge", "overwrite"] | None = None,
    partition_by: list[str] | None = None,
    configuration: dict[str, str] | None = None,
    storage: dict[str, str] | None = None,
) -> None:
    deltalake.write_deltalake(
        path,
        select(sql),
        mode=mode,
        schema_mode=schema_mode,
        partition_by=partition_by,
        configuration=configuration,
        storage_options=storage,
    )
