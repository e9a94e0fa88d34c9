"""Generates the benchmark's tables, from a fixed seed."""

import json
import shutil
import uuid
from pathlib import Path

import deltalake
import handmade
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SEED = 20261201
CITIES = pa.array([f"city-{number:03}" for number in range(200)])


def trips(count: int, part: int) -> pa.Table:
    """About 21 bytes a row in Snappy: a key, two measures, a time and a dictionary string."""
    random = np.random.default_rng([SEED, part])
    return pa.table(
        {
            "id": np.arange(part * count, (part + 1) * count),
            "fare": random.random(count),
            "seats": random.integers(1, 500, count, dtype=np.int32),
            "at": pa.array(np.sort(random.integers(0, 86_400_000, count)) * 1000, pa.timestamp("us", "UTC")),
            "city": CITIES.take(random.integers(0, len(CITIES), count)),
        }
    )


FIELDS = [
    handmade.field(name, delta_type)
    for name, delta_type in {
        "id": "long",
        "fare": "double",
        "seats": "integer",
        "at": "timestamp",
        "city": "string",
    }.items()
]


def file(path: str, rows: int) -> None:
    pq.write_table(trips(rows, 0), path)


def file_with_days(path: str, rows: int) -> None:
    """Rows for a partitioned table, spread over fifty days."""
    pq.write_table(trips(rows, 0).append_column("day", pa.array(np.arange(rows, dtype=np.int32) % 50)), path)


def events(count: int) -> pa.Table:
    """Rows unlike trips: nulls, a list, distinct strings, and 400 partitions by two columns, of uneven sizes."""
    random = np.random.default_rng([SEED, 2])
    lengths = np.concatenate([[0], np.cumsum(random.integers(0, 4, count))])
    return pa.table(
        {
            "session": pa.array(random.integers(0, 1 << 62, count)).cast(pa.string()),
            "score": pa.array(random.random(count), mask=random.random(count) < 0.3),
            "clicks": random.integers(0, 1_000_000, count, dtype=np.int32),
            "tags": pa.ListArray.from_arrays(lengths, CITIES.take(random.integers(0, len(CITIES), lengths[-1]))),
            "country": CITIES.take(np.minimum(random.geometric(0.15, count), 40)),
            "date": pa.array(20_000 + random.integers(0, 10, count, dtype=np.int32), pa.date32()),
        }
    )


def events_file(path: str, rows: int) -> None:
    pq.write_table(events(rows), path, row_group_size=122_880)


def events_table(path: str, rows: int) -> None:
    deltalake.write_deltalake(path, events(rows), partition_by=["country", "date"])


def arrow_stream(path: str, rows: int) -> None:
    table = trips(rows, 0)
    with pa.ipc.new_stream(path, table.schema) as stream:
        stream.write_table(table, max_chunksize=65_536)


def file_to_convert(path: str, rows: int) -> None:
    """The columns in another order, one narrower and one in another unit."""
    table = trips(rows, 0).select(["city", "at", "seats", "fare", "id"])
    types = {
        "city": pa.string(),
        "at": pa.timestamp("ns", "UTC"),
        "seats": pa.int16(),
        "fare": pa.float64(),
        "id": pa.int64(),
    }
    pq.write_table(table.cast(pa.schema(types)), path)


def plain(path: str, files: int, rows: int) -> None:
    """A commit by deltalake for each file."""
    for part in range(files):
        deltalake.write_deltalake(path, trips(rows, part), mode="append")


def partitioned(path: str, files: int, rows: int) -> None:
    for part in range(files):
        day = pa.repeat(pa.scalar(part, pa.int32()), rows)
        deltalake.write_deltalake(
            path, trips(rows, part).append_column("day", day), mode="append", partition_by=["day"]
        )


def mapped(path: str, files: int, rows: int) -> None:
    """Every column is stored under another name."""
    notes = [
        {"delta.columnMapping.id": i + 1, "delta.columnMapping.physicalName": f"col-{i}"} for i in range(len(FIELDS))
    ]
    table = handmade.Table(path).define(
        [f | {"metadata": n} for f, n in zip(FIELDS, notes, strict=True)], mapping="name"
    )
    for part in range(files):
        table.write(trips(rows, part).rename_columns([f"col-{i}" for i in range(len(FIELDS))]))
    table.commit()


def deleted_rows(rows: int, part: int) -> np.ndarray:
    return np.random.default_rng([SEED, part, 1]).choice(rows, rows // 100, replace=False)


def with_deletions(path: str, files: int, rows: int) -> None:
    table = handmade.Table(path).define(FIELDS)
    for part in range(files):
        table.delete(table.write(trips(rows, part)), deleted_rows(rows, part).tolist())
    table.commit()


def small_files(path: str, files: int, rows: int) -> None:
    """One commit of many files, with a protocol that every peer reads."""
    Path(path).mkdir()
    for part in range(files):
        pq.write_table(trips(rows, part), f"{path}/part-{part:05}-{uuid.UUID(int=SEED * part)}.parquet")
    deltalake.convert_to_deltalake(path)


def emptied(path: str, files: int) -> None:
    """Version 0 has many small files, and version 1 removes them all."""
    small_files(path, files, 10)
    deltalake.DeltaTable(path).delete()


def wide(path: str, columns: int) -> None:
    """Four partitions of 2,000 rows."""
    random = np.random.default_rng(SEED)
    rows = pa.table({f"c{number}": random.random(8000) for number in range(columns)})
    deltalake.write_deltalake(path, rows.append_column("day", pa.array(np.arange(8000) % 4)), partition_by=["day"])


def nested(path: str, depth: int) -> None:
    """Structs in structs, each with a number, and a deletion vector."""
    numbers = pa.array(np.random.default_rng(SEED).random(100_000))
    column, delta_type = numbers, "double"
    for _ in range(depth):
        column = pa.StructArray.from_arrays([numbers, column], ["number", "inner"])
        delta_type = {
            "type": "struct",
            "fields": [handmade.field("number", "double"), handmade.field("inner", delta_type)],
        }
    table = handmade.Table(path).define([handmade.field("top", delta_type)])
    table.delete(table.write(pa.table({"top": column})), range(0, len(numbers), 100))
    table.commit()


def lake(path: str, tables: int) -> None:
    plain(f"{path}/t0", 1, 10)
    for number in range(1, tables):
        shutil.copytree(f"{path}/t0", f"{path}/t{number}")


def one_real_partition(path: str, files: int) -> None:
    """Only the ten files of day=-1 exist."""
    log_only(path, files, 1)
    for part in range(10):
        rows = trips(5000, part).append_column("day", pa.repeat(pa.scalar(-1, pa.int32()), 5000))
        deltalake.write_deltalake(path, rows, mode="append")
    deltalake.DeltaTable(path).create_checkpoint()


def log_only(path: str, files: int, versions: int) -> None:
    """A partitioned table with no data and no checkpoint, its files spread evenly over its versions."""
    log = Path(path, "_delta_log")
    log.mkdir(parents=True)
    random = np.random.default_rng(SEED)
    schema = json.dumps({"type": "struct", "fields": [*FIELDS, handmade.field("day", "integer")]})
    metadata = {"id": str(uuid.UUID(int=SEED)), "format": {"provider": "parquet", "options": {}}, "createdTime": 0}
    metadata |= {"schemaString": schema, "partitionColumns": ["day"], "configuration": {}}

    def add(number: int) -> handmade.Action:
        bounds = {"id": number * 1000, "fare": 0.5, "seats": 1}
        stats = {"numRecords": 1000, "minValues": bounds, "maxValues": bounds, "nullCount": dict.fromkeys(bounds, 0)}
        day = str(number * 1000 // files)
        name = f"day={day}/part-00000-{uuid.UUID(bytes=random.bytes(16))}-c000.snappy.parquet"
        entry = {"path": name, "partitionValues": {"day": day}, "size": 20_000 + number % 999}
        return {"add": entry | {"modificationTime": number, "dataChange": True, "stats": json.dumps(stats)}}

    for version in range(versions):
        actions: list[handmade.Action] = [{"commitInfo": {"timestamp": version, "operation": "WRITE"}}]
        if version == 0:
            actions += [{"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}, {"metaData": metadata}]
        actions += map(add, range(files * version // versions, files * (version + 1) // versions))
        (log / f"{version:020}.json").write_text("".join(json.dumps(action) + "\n" for action in actions))
