"""Judges version directories: their rows, their one schema, and their footers."""

import datetime
import json
import math
import re
from pathlib import Path
from typing import TypedDict

import pyarrow as pa
import pyarrow.parquet as pq
from handmade import Json
from tables import READERS, corpus_digest

PARQUET_READERS = ["pyarrow", "polars", "duckdb"]

PRIMITIVES = {
    "void": pa.null(),
    "boolean": pa.bool_(),
    "byte": pa.int8(),
    "short": pa.int16(),
    "integer": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "binary": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
    "variant": pa.struct([pa.field("metadata", pa.binary(), False), pa.field("value", pa.binary(), False)]),
}


def arrow_type(delta_type: Json) -> pa.DataType:
    match delta_type:
        case {"type": "struct", "fields": fields}:
            return pa.struct([(member["name"], arrow_type(member["type"])) for member in fields])
        case {"type": "array", "elementType": element}:
            return pa.list_(arrow_type(element))
        case {"type": "map", "keyType": key, "valueType": value}:
            return pa.map_(arrow_type(key), arrow_type(value))
        case {"type": "udt", "sqlType": inner}:
            return arrow_type(inner)
    if decimal := re.fullmatch(r"decimal\((\d+), ?(\d+)\)", delta_type):
        return pa.decimal128(int(decimal[1]), int(decimal[2]))
    return PRIMITIVES[delta_type]


def comparable(value: object) -> object:
    """Undo the ways in which readers spell one value differently."""
    match value:
        case {"key": key, "value": item}:
            return [comparable(key), comparable(item)]
        case dict():
            return [(name, comparable(member)) for name, member in value.items()]
        case list() | tuple():
            return [comparable(element) for element in value]
        case float():
            return value.hex()
        case datetime.datetime():
            return value.isoformat()
    return value


def check_schema(directory: Path, want: pa.StructType) -> None:
    for path in directory.iterdir():
        got = pq.read_schema(path)
        assert (got.names, got.types) == (want.names, [member.type for member in want]), f"{path}: {got} is not {want}"


def check_statistics(path: Path) -> None:
    """Every statistic of a top-level column must be exactly true."""
    file = pq.ParquetFile(path)
    assert file.metadata.num_rows == sum(file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))
    for i in range(file.num_row_groups):
        group, rows = file.metadata.row_group(i), file.read_row_group(i)
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema not in rows.column_names or (stats := chunk.statistics) is None:
                continue
            values = rows[chunk.path_in_schema].to_pylist()
            where = f"{path}: row group {i}, column {chunk.path_in_schema}: {stats}"
            assert not stats.has_null_count or stats.null_count == values.count(None), where
            values = [v for v in values if v is not None and not (isinstance(v, float) and math.isnan(v))]
            assert not stats.has_min_max or (stats.min, stats.max) == (min(values), max(values)), where


def check_rows(directory: Path, want: pa.Table) -> None:
    """Check a directory against rows that a column "id" orders."""
    check_schema(directory, pa.struct(want.schema))
    rows = comparable(want.sort_by("id").to_pylist())
    for reader in PARQUET_READERS:
        try:
            table = READERS[reader](str(directory))
        except BaseException as error:  # a Rust panic is not an Exception
            raise AssertionError(f"{directory}: {reader}: {error}") from error
        assert table.column_names == want.column_names, f"{directory}: {reader} has columns {table.column_names}"
        got = comparable(sorted(table.to_pylist(), key=lambda row: row["id"]))
        assert len(got) == len(rows), f"{directory}: {reader} has {len(got)} rows, want {len(rows)}"
        for got_row, want_row in zip(got, rows, strict=True):
            assert got_row == want_row, f"{directory}: {reader} has {got_row}, want {want_row}"
    for path in directory.iterdir():
        check_statistics(path)


class Snapshot(TypedDict):
    path: str
    schema: str
    digest: str


def check_snapshots(snapshots: list[Snapshot]) -> list[str]:
    """Return what is wrong with the corpus's snapshots."""
    problems = []
    for snapshot in snapshots:
        path = snapshot["path"]
        try:
            check_schema(Path(path), arrow_type(json.loads(snapshot["schema"])))
        except Exception as error:
            problems.append(f"{path}: {error}")
        for reader in PARQUET_READERS:
            try:
                if corpus_digest()(READERS[reader](path)) != snapshot["digest"]:
                    problems.append(f"{path}: {reader} reads other rows")
            except BaseException as error:  # a Rust panic is not an Exception
                problems.append(f"{path}: {reader}: {error}")
    return problems
