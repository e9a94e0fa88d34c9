"""Inputs for the table commands, and independent readings of what they produce."""

import datetime as dt
import json
from decimal import Decimal
from pathlib import Path
from typing import TypedDict
from urllib.parse import unquote

import deltalake
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tables


def clean_rows() -> pa.Table:
    return pa.table(
        {
            "id": [1, 2, 3, 4],
            "name": ["a string longer than twelve bytes", None, "", "a string longer than twelve bytes"],
            "raw": [b"\x00\xff", b"", None, b"x"],
            "price": pa.array([Decimal("1.10"), None, Decimal("-0.01"), Decimal("0.00")], pa.decimal128(9, 2)),
            "day": [dt.date(9999, 12, 31), dt.date(1969, 12, 31), None, dt.date(2026, 1, 1)],
            "at": pa.array([253402300799_000000, -1_000000, None, 0], pa.timestamp("us", "UTC")),
            "tags": [["x", None], None, ["", "y"], ["z", "z"]],
            "who": [{"name": "n", "codes": [1]}, None, {"name": None, "codes": []}, {"name": "n", "codes": None}],
            "notes": pa.array([[("k", "v")], [], None, [("k", None)]], pa.map_(pa.string(), pa.string())),
        }
    )


def retyped(**types: pa.DataType) -> pa.Table:
    table = clean_rows()
    return pa.table(
        {name: pa.array(table[name].to_pylist(), types.get(name, table[name].type)) for name in table.column_names}
    )


def write_stream(table: pa.Table, path: Path, rows_per_batch: int = 3, copies: int = 1) -> None:
    with path.open("wb") as out:
        for part in range(copies):
            share = table.num_rows // copies
            with pa.ipc.new_stream(out, table.schema) as writer:
                writer.write_table(table.slice(part * share, share), max_chunksize=rows_per_batch)


def arrow_inputs(folder: str) -> str:
    """Save the same rows in many ways, and return their digest."""
    root, clean = Path(folder), clean_rows()
    pq.write_table(clean, root / "plain.parquet")
    for codec in ["lz4", "zstd"]:
        options = pa.ipc.IpcWriteOptions(compression=codec)
        with pa.ipc.new_file(root / f"{codec}.feather", clean.schema, options=options) as writer:
            writer.write_table(clean, max_chunksize=3)
    write_stream(clean, root / "stream.arrows")
    write_stream(clean, root / "two-streams", copies=2)
    views = retyped(
        name=pa.string_view(),
        raw=pa.binary_view(),
        tags=pa.large_list(pa.string_view()),
        who=pa.struct([("name", pa.string_view()), ("codes", pa.large_list(pa.int64()))]),
        notes=pa.map_(pa.string_view(), pa.large_string()),
    )
    write_stream(views, root / "views.arrows")
    coded = pa.dictionary(pa.int8(), pa.string())
    narrow = retyped(
        id=pa.uint8(),
        name=coded,
        price=pa.decimal32(9, 2),
        day=pa.date64(),
        at=pa.timestamp("s", "Europe/Paris"),
        tags=pa.list_(coded, 2),
    )
    write_stream(narrow, root / "narrow.arrows")
    return tables.corpus_digest()(clean)


def polars_file(path: str, sql: str) -> None:
    pl.DataFrame(tables.select(sql)).write_ipc(path)


def stream_file(path: str, sql: str) -> None:
    write_stream(tables.select(sql), Path(path))


def stream_rows(path: str) -> list[str]:
    return tables.describe(pa.ipc.open_stream(path).read_all())["rows"]


def changes(path: str, version: int) -> list[str]:
    feed = pa.table(deltalake.DeltaTable(path).load_cdf(starting_version=version, ending_version=version).read_all())
    return tables.describe(feed.drop_columns(["_commit_version", "_commit_timestamp"]))["rows"]


def stable_row_ids(path: str, id_column: str, version_column: str) -> dict[str, list[int]]:
    """Replay a log of commits, and map each row's key to its stable row id and commit version."""
    live = {}
    for commit in sorted(Path(path, "_delta_log").glob("*.json")):
        actions = [json.loads(line) for line in commit.read_text().splitlines()]
        for action in actions:
            live.pop(action.get("remove", {}).get("path"), None)
        live |= {action["add"]["path"]: action["add"] for action in actions if "add" in action}
    found = {}
    for name, add in live.items():
        assert "deletionVector" not in add
        for index, row in enumerate(pq.ParquetFile(Path(path, unquote(name))).read().to_pylist()):
            stored = [row.get(id_column), row.get(version_column)]
            fresh = [add["baseRowId"] + index, add["defaultRowCommitVersion"]]
            found[str(row["key"])] = [f if s is None else s for s, f in zip(stored, fresh, strict=True)]
    return found


class Split(TypedDict):
    where: str
    matching: int
    kept_digest: str


def split(path: str) -> Split | None:
    """Choose a condition that holds for some rows of a Parquet file, and describe the others."""
    table = pq.read_table(path)
    for field in table.schema:
        if not (pa.types.is_integer(field.type) or pa.types.is_string(field.type)):
            continue
        values = sorted(set(table[field.name].drop_null().to_pylist()))
        if values:
            pivot = values[len(values) // 2]
            matches = pc.equal(table[field.name], pivot).fill_null(False)
            literal = pivot if isinstance(pivot, int) else f"CAST(X'{pivot.encode().hex()}' AS STRING)"
            return {
                "where": f"`{field.name.replace('`', '``')}` = {literal}",
                "matching": pc.sum(matches).as_py(),
                "kept_digest": tables.corpus_digest()(table.filter(pc.invert(matches))),
            }
    return None
