"""Input files as people make them, and questions to deltalake about the tables that they go into."""

import datetime as dt
import decimal
import math
import operator
import os
from collections.abc import Callable
from typing import Any

import deltalake
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tables

MOMENT = dt.datetime(2026, 3, 1, 12, 30, 5, tzinfo=dt.UTC)
CLEAN = pa.table(
    {
        "id": pa.array([1, 2, 200], pa.int64()),
        "name": ["é", None, ""],
        "price": [0.5, None, -2.25],
        "at": pa.array([MOMENT, None, MOMENT], pa.timestamp("us", "UTC")),
        "day": [MOMENT.date(), None, dt.date(1, 1, 1)],
        "cost": pa.array([decimal.Decimal("1.50"), None, decimal.Decimal("-3")], pa.decimal128(10, 2)),
        "tags": [["a", None], None, []],
        "point": [{"x": 1, "y": "p"}, None, {"x": None, "y": None}],
        "attrs": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int64())),
        "note": pa.array([None] * 3, pa.string()),
    }
)

Writer = Callable[[str], object]


def changed(**columns: pa.Array | pa.DataType) -> pa.Table:
    """CLEAN with some columns replaced, or cast."""
    table = CLEAN
    for name, column in columns.items():
        values = table[name].cast(column) if isinstance(column, pa.DataType) else column
        table = table.set_column(table.column_names.index(name), name, values)
    return table


def by_pyarrow(table: pa.Table, **options: object) -> Writer:
    return lambda path: pq.write_table(table, path, **options)


def by_duckdb(columns: str = "*", options: str = "") -> Writer:
    def write(path: str) -> None:
        with tables.connect() as connection:
            connection.register("clean", CLEAN)
            connection.execute(f"COPY (SELECT {columns} FROM clean) TO '{path}' (FORMAT parquet{options})")

    return write


def by_pandas(path: str) -> None:
    frame = CLEAN.drop_columns("attrs").to_pandas()
    frame["attrs"] = pd.arrays.ArrowExtensionArray(CLEAN["attrs"])
    frame["name"] = frame["name"].astype("category")
    frame.iloc[[2, 0, 1]].to_parquet(path)


def corrupted(path: str) -> None:
    """Change one value, so that only the page's checksum shows it."""
    pq.write_table(CLEAN, path, compression="none", write_page_checksum=True, write_statistics=False)
    with open(path, "r+b") as file:
        file.seek(file.read().index((200).to_bytes(8, "little")))
        file.write(b"\x07")


SAME_ROWS: dict[str, Writer] = {
    "clean": by_pyarrow(CLEAN),
    "reordered": by_pyarrow(CLEAN.select(CLEAN.column_names[::-1])),
    "upper-case": by_pyarrow(CLEAN.rename_columns([name.upper() for name in CLEAN.column_names])),
    "struct-reordered": by_pyarrow(changed(point=pa.array([{"Y": "p", "X": 1}, None, {}]))),
    "narrower": by_pyarrow(changed(id=pa.int16(), price=pa.float32(), cost=pa.decimal128(3, 1))),
    "uint8": by_pyarrow(changed(id=pa.uint8())),
    "uint64": by_pyarrow(changed(id=pa.uint64(), cost=pa.decimal128(38, 9))),
    "required": by_pyarrow(CLEAN.cast(CLEAN.schema.set(0, pa.field("id", pa.int64(), nullable=False)))),
    "dictionary": by_pyarrow(changed(name=CLEAN["name"].dictionary_encode())),
    "large": by_pyarrow(changed(name=pa.large_string(), tags=pa.large_list(pa.large_string()))),
    "view": by_pyarrow(changed(name=pa.string_view())),
    "seconds": by_pyarrow(changed(at=pa.timestamp("s", "UTC"))),
    "nanoseconds": by_pyarrow(changed(at=pa.timestamp("ns", "UTC"))),
    "other-zone": by_pyarrow(changed(at=pa.timestamp("us", "Asia/Tokyo"))),
    "int96": by_pyarrow(CLEAN, use_deprecated_int96_timestamps=True),
    "untyped-nulls": by_pyarrow(changed(note=pa.nulls(3))),
    "left-out": by_pyarrow(CLEAN.drop_columns("note")),
    "old-lists": by_pyarrow(CLEAN, use_compliant_nested_type=False, version="1.0"),
    "v2-pages": by_pyarrow(CLEAN, data_page_version="2.0", row_group_size=1, write_page_checksum=True),
    "indexed": by_pyarrow(CLEAN, write_page_index=True, store_decimal_as_integer=True, use_dictionary=False),
    **{codec: by_pyarrow(CLEAN, compression=codec) for codec in ("none", "gzip", "brotli", "lz4", "zstd")},
    "pandas": by_pandas,
    "polars": lambda path: pl.from_arrow(CLEAN).write_parquet(path),
    "duckdb": by_duckdb(),
    "duckdb-v2": by_duckdb("* REPLACE (NULL AS note, id::INTEGER AS id)", ", PARQUET_VERSION v2"),
}

NOT_THE_SAME: dict[str, Writer] = {
    "overflow": by_pyarrow(changed(id=pa.array([1, 2, 2**63], pa.uint64()))),
    "fraction": by_pyarrow(changed(id=pa.array([1, 2, 2.5]))),
    "big-integer": by_pyarrow(changed(price=pa.array([1, 2, 2**53 + 1]))),
    "cents": by_pyarrow(changed(cost=pa.array([None, None, decimal.Decimal("1.505")]))),
    "nanosecond": by_pyarrow(changed(at=pa.array([0, 1000, 1001], pa.timestamp("ns", "UTC")))),
    "no-zone": by_pyarrow(changed(at=pa.timestamp("us"))),
    "text": by_pyarrow(changed(id=pa.array(["1", "2", "three"]))),
    "not-utf8": by_pyarrow(changed(name=pa.array([b"a", None, b"\xff"]).view(pa.string()))),
    "new-column": by_pyarrow(CLEAN.append_column("extra", CLEAN["id"])),
    "checksum": corrupted,
}


def write_inputs(directory: str, same_rows: bool) -> list[str]:
    writers = SAME_ROWS if same_rows else NOT_THE_SAME
    for name, write in writers.items():
        write(os.path.join(directory, name))
    return list(writers)


def write_sample(version_dir: str, path: str) -> None:
    """Write a few of a table's own rows, or one of nulls if it has none."""
    table = pq.read_table(version_dir)
    pq.write_table(table[:3] if len(table) else pa.Table.from_pylist([{}], table.schema), path)


def digest_of_all(paths: list[str]) -> str:
    """The digest of the rows of several Parquet files or directories together."""
    parts = [pq.read_table(path) for path in paths]
    return tables.corpus_digest()(pa.concat_tables(parts, promote_options="default"))


def write_ids(directory: str, count: int) -> None:
    for number in range(1, count + 1):
        pq.write_table(pa.table({"id": [number]}), os.path.join(directory, f"{number}.parquet"))


def append_each(path: str, ids: list[int], storage: dict[str, str] | None = None) -> None:
    retries = deltalake.CommitProperties(max_commit_retries=1000)
    for number in ids:
        table = pa.table({"id": [number]})
        deltalake.write_deltalake(path, table, mode="append", storage_options=storage, commit_properties=retries)


def read_changes(path: str, since: int) -> list[str]:
    changes = pa.table(deltalake.DeltaTable(path).load_cdf(starting_version=since).read_all())
    return tables.describe(changes.drop_columns("_commit_timestamp"))["rows"]


def micros(*values: int) -> list[dt.datetime]:
    return [MOMENT + dt.timedelta(microseconds=value) for value in values]


LONG = "a" * 31
# Each inner list becomes a file, whose bounds are easy to get wrong.
EDGES: dict[str, tuple[pa.DataType, list[list[Any]]]] = {
    "long": (pa.int64(), [[-(2**63)], [2**63 - 1], [2**53 + 1, None], [None]]),
    "double": (pa.float64(), [[1.0, math.nan], [math.inf, 2.0], [-math.inf, 3.0], [-0.0], [5e-324], [0.1 + 0.2]]),
    "float": (pa.float32(), [[0.1], [16777216.0], [1e-45, 3.4e38]]),
    "wide": (pa.decimal128(38, 18), [["0.000000000000000001"], ["12345678901234567890.123456789012345678"], ["-1"]]),
    "money": (pa.decimal128(15, 2), [["9999999999999.99"], ["-0.07", "0.29"], ["1234567.10"]]),
    "text": (pa.string(), [[LONG + "bz"], [LONG + "\U0010ffff\U0010ffffz"], ["\U0010ffff" * 40], ["", "\0"], ["é<"]]),
    "day": (pa.date32(), [[dt.date.min], [dt.date.max]]),
    "at": (pa.timestamp("us", "UTC"), [micros(1), micros(999, 1001), micros(-1), [dt.datetime.max]]),
    "local": (
        pa.timestamp("us"),
        [[dt.datetime(1969, 12, 31, 23, 59, 59, 999999)], [dt.datetime(2026, 1, 1, 0, 0, 1)]],
    ),
    "flag": (pa.bool_(), [[True], [False, None]]),
    "bytes": (pa.binary(), [[b"\xff"], [b"a"]]),
}


def write_edges(directory: str) -> None:
    number = 0
    for name, (kind, files) in EDGES.items():
        for values in files:
            column = pa.array(values).cast(kind) if pa.types.is_decimal(kind) else pa.array(values, kind)
            rows = {other: pa.nulls(len(values), EDGES[other][0]) for other in EDGES} | {name: column}
            rows["id"] = pa.array(range(number, number := number + len(values)))
            pq.write_table(pa.table(rows), os.path.join(directory, f"{number}.parquet"))


def sql_literal(kind: pa.DataType, value: object) -> str:
    if pa.types.is_decimal(kind):
        return f"CAST('{value:f}' AS DECIMAL({kind.precision},{kind.scale}))"
    if pa.types.is_binary(kind):
        return f"X'{value.hex()}'"
    if pa.types.is_timestamp(kind):
        zone = f'Some("{kind.tz}")' if kind.tz else "None"
        return f"arrow_cast('{value.isoformat()}', 'Timestamp(Microsecond, {zone})')"
    names = {"int64": "BIGINT", "double": "DOUBLE", "float": "FLOAT", "date32[day]": "DATE", "bool": "BOOLEAN"}
    return f"CAST('{value}' AS {names[str(kind)]})" if str(kind) in names else f"'{value}'"


def skipped_rows(path: str) -> dict[str, list[str]]:
    """Look every value up with each of three engines' file skipping, and list the lookups that miss its row."""
    table = deltalake.DeltaTable(path)
    queries = deltalake.QueryBuilder().register("t", table)
    dataset, frame = table.to_pyarrow_dataset(), pl.scan_delta(table)
    asked, missed = [], []
    for row in tables.read_delta(path).to_pylist():
        for name, (kind, _) in EDGES.items():
            value = row[name]
            if value is None or value != value:
                continue
            for sign, compare in {"=": operator.eq, "<=": operator.le, ">=": operator.ge}.items():
                sql = f'SELECT id FROM t WHERE "{name}" {sign} {sql_literal(kind, value)}'
                scalar = pa.scalar(value, kind)
                literal = pl.lit(value, frame.collect_schema()[name])
                found = {
                    "deltalake": pa.table(queries.execute(sql).read_all())["id"].to_pylist(),
                    "pyarrow": dataset.to_table(["id"], filter=compare(pc.field(name), scalar))["id"].to_pylist(),
                    "polars": frame.filter(compare(pl.col(name), literal)).collect()["id"],
                }
                asked.append(sql)
                missed += [f"{engine}: {sql}" for engine, ids in found.items() if row["id"] not in ids]
    return {"asked": asked, "missed": missed}


def write_random(path: str, rows: int, partitions: int) -> None:
    """Write about 44 bytes a row that do not compress, a million rows at a time."""
    random = np.random.default_rng(1)
    writer = None
    for start in range(0, rows, 1 << 20):
        ids = np.arange(start, min(start + (1 << 20), rows))
        columns = {name: random.random(len(ids)) for name in "abc"}
        text = pa.array(random.integers(0, 1 << 50, len(ids))).cast(pa.string())
        batch = pa.table({"id": ids, "p": random.integers(0, partitions, len(ids)), "text": text, **columns})
        writer = writer or pq.ParquetWriter(path, batch.schema)
        writer.write_table(batch)
    writer.close()
