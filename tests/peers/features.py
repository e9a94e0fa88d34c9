"""Tables with what the corpus lacks. Each case writes one into a mounted folder and judges what is served."""

import datetime
import decimal
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import write_deltalake
from handmade import Json, Table, field
from served import PARQUET_READERS, arrow_type, check_rows, check_schema, check_statistics
from tables import READERS, connect, select

ID = field("id", "long")


def ids(start: int, end: int) -> pa.Table:
    return pa.table({"id": np.arange(start, end)})


def without(rows: pa.Table, deleted: set[int]) -> pa.Table:
    return rows.filter(~np.isin(np.arange(rows.num_rows), list(deleted)))


def mapped(name: str, delta_type: Json, number: int) -> Json:
    notes = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{name}"}
    return field(name, delta_type, True, notes)


def check_many_rows(directory: Path, want: pa.Table) -> None:
    check_schema(directory, pa.struct(want.schema))
    for reader in PARQUET_READERS:
        assert READERS[reader](str(directory)).cast(want.schema).sort_by("id").equals(want), f"{reader} has other rows"


def deletion_vectors(source: Path, served: Path) -> None:
    table = Table(source).define([ID])
    deleted = {0, 9, *range(10, 20), 35}
    adds = [table.write(ids(start, start + 40), row_group_size=10) for start in (0, 40, 80)]
    pq.write_table(ids(120, 160), outside := source.parent / "elsewhere 100%.parquet")
    adds.append(table.add(outside))
    adds[:3] = [table.delete(add, deleted, storage) for add, storage in zip(adds[:3], "iup", strict=True)]
    table.commit()
    kept = without(ids(0, 160), {start + row for start in (0, 40, 80) for row in deleted})
    check_rows(served / "v0", kept)
    for version, add in enumerate(reversed(adds), 1):
        table.delete(add, range(40))
        table.commit()
        check_rows(served / f"v{version}", kept.filter(pc.field("id") < 160 - 40 * version))
        assert len(list((served / f"v{version}").iterdir())) == 4


def partition_values(source: Path, served: Path) -> None:
    moment = datetime.datetime(9999, 12, 31, 23, 59, 59, 999999)
    columns = {
        "binary": (r"\u0000\u00FF", b"\0\xff"),
        "string": ("../a=b/%20\0\n" + "é" * 300, "../a=b/%20\0\n" + "é" * 300),
        "boolean": ("true", True),
        "byte": ("-128", -128),
        "long": ("007", 7),
        "float": ("NaN", float("nan")),
        "double": ("-0.0", -0.0),
        "decimal(38,18)": ("-1.5", decimal.Decimal("-1.5")),
        "date": ("0001-01-01", datetime.date.min),
        "timestamp": ("9999-12-31T23:59:59.999999Z", moment.replace(tzinfo=datetime.UTC)),
        "timestamp_ntz": ("9999-12-31 23:59:59.999999", moment),
    }
    fields = [*(field(kind, kind) for kind in columns), ID]
    table = Table(source).define(fields, columns)
    table.write(ids(0, 1).append_column("string", [["stale"]]), {kind: text for kind, (text, _) in columns.items()})
    table.write(ids(1, 2), dict.fromkeys(columns))
    table.commit()
    rows = [{"id": 0} | {kind: value for kind, (_, value) in columns.items()}, {"id": 1}]
    check_rows(served / "v0", pa.Table.from_pylist(rows, pa.schema(arrow_type({"type": "struct", "fields": fields}))))


def large_rows(count: int) -> pa.Table:
    """Columns with runs, cycles and noise; with nulls first; and with a dictionary that overflows."""
    return select(f"""
        SELECT i AS id, (i % 1000)::INT AS cycle, CASE WHEN i > 70000 THEN 'k' || hash(i) % 300 END AS late,
            md5(i::TEXT) AS wide, CASE WHEN i % 7 > 0 THEN i % 3 = 0 END AS flag, (i / 8)::DECIMAL(20, 3) AS amount,
            CASE WHEN i % 5 > 0 THEN range(i % 4) END AS list
        FROM range({count}) AS t(i)""")


LARGE_FIELDS: list[Json] = [
    ID,
    *(field(*column) for column in [("cycle", "integer"), ("late", "string"), ("wide", "string"), ("flag", "boolean")]),
    field("amount", "decimal(20,3)"),
    field("list", {"type": "array", "elementType": "long", "containsNull": True}),
]


def large_files_of_every_writer(source: Path, served: Path) -> None:
    table, size = Table(source).define(LARGE_FIELDS), 100_000
    rows = large_rows(4 * size)
    deleted = set(np.flatnonzero(np.random.default_rng(1).random(size) < 0.01).tolist())
    paths = [table.new_file() for _ in range(4)]
    pq.write_table(rows[:size], paths[0])
    pl.from_arrow(rows[size : 2 * size]).write_parquet(paths[1])
    with connect() as connection:
        for version in (1, 2):
            connection.register("part", rows[(version + 1) * size : (version + 2) * size])
            connection.execute(f"COPY part TO '{paths[version + 1]}' (PARQUET_VERSION V{version})")
    adds = [table.add(path) for path in paths]
    table.commit()
    for add in adds:
        table.delete(add, deleted)
    table.commit()
    check_many_rows(served / "v0", rows)
    check_many_rows(served / "v1", without(rows, {start * size + row for start in range(4) for row in deleted}))


def tiny_row_groups(source: Path, served: Path) -> None:
    """Constants in every row group would outgrow the reserved size, so the groups are merged."""
    table = Table(source).define([ID, field("s", "string"), field("p", "string")], ["p"])
    rows = ids(0, 600).append_column("s", [[f"s{i % 7}" if i > 9 else None for i in range(600)]])
    table.write(rows, {"p": "x" * 100}, row_group_size=2)
    table.commit()
    check_rows(served / "v0", rows.append_column("p", [["x" * 100] * 600]))


def sizes_settled_by_statistics(source: Path, served: Path) -> None:
    """These files are served in their stored sizes, and only their footers show that they must change."""
    table = Table(source).define([ID, field("s", "string")])
    rows = ids(0, 5).append_column("s", [list("abcde")])
    frame = rows.to_pandas().astype({"s": "category"}).set_axis(pd.Index(list("vwxyz")))
    required = rows.cast(pa.schema([member.with_nullable(False) for member in rows.schema]))
    shapes = [pa.Table.from_pandas(frame), required, rows.select(["s", "id"]), rows.rename_columns(["ID", "S"])]
    for stored in shapes:
        add = table.write(stored)
        add["stats"] = json.dumps({"numRecords": 5, "nullCount": {"id": 0, "s": 0}})
    table.commit()
    check_rows(served / "v0", pa.concat_tables([rows] * len(shapes)))
    assert list(pd.read_parquet(served / "v0").columns) == ["id", "s"]


def plain_files_are_unchanged(source: Path, served: Path) -> None:
    rows = select("""SELECT 1 AS id, 'a' AS s, 1.5 AS d, now() AS t, now()::TIMESTAMP AS n, current_date AS day,
        [{'x': 1::SMALLINT}] AS l, MAP {'k': [0.5::FLOAT]} AS m, true AS b, 'x'::BLOB AS raw""")
    write_deltalake(source, rows.cast(rows.schema.set(0, rows.schema.field(0).with_nullable(False))))
    assert next((served / "v0").iterdir()).read_bytes() == next(source.glob("*.parquet")).read_bytes()


def writers_mixed_in_either_order(source: Path, served: Path) -> None:
    """Writers differ in what they store as required, and in how they name the parts of lists and maps."""
    member = {"type": "struct", "fields": [field("x", "long", False)]}
    kinds: dict[str, Json] = {
        "id": "long",
        "text": "string",
        "struct": member,
        "list": {"type": "array", "elementType": member, "containsNull": False},
        "map": {"type": "map", "keyType": "string", "valueType": "long", "valueContainsNull": False},
    }
    fields = [field(name, kind, False) for name, kind in kinds.items()]
    values = [{"id": i, "text": "a", "struct": {"x": i}, "list": [{"x": i}], "map": [("k", i)]} for i in range(2)]
    rows = pa.Table.from_pylist(values, pa.schema(arrow_type({"type": "struct", "fields": fields})))
    strict = pa.struct([pa.field("x", pa.int64(), False)])
    inner = {
        "struct": strict,
        "list": pa.list_(pa.field("element", strict, False)),
        "map": pa.map_(pa.string(), pa.field("value", pa.int64(), False)),
    }

    def respelled(row: pa.Table, path: Path, *names: tuple[bytes, bytes]) -> None:
        pq.write_table(row, path, store_schema=False)
        data = path.read_bytes()
        footer = data[-8 - int.from_bytes(data[-8:-4], "little") : -8]
        body = data[: -8 - len(footer)]
        for old, new in names:
            footer = footer.replace(bytes([len(old)]) + old, bytes([len(new)]) + new)
        path.write_bytes(body + footer + len(footer).to_bytes(4, "little") + b"PAR1")

    def required(types: dict[str, pa.DataType]) -> pa.Schema:
        return pa.schema([pa.field(column.name, types.get(column.name, column.type), False) for column in rows.schema])

    writers = {
        "required": lambda row, path: pq.write_table(row.cast(required({})), path),
        "nested": lambda row, path: pq.write_table(row.cast(required(inner)), path),
        "item": lambda row, path: pq.write_table(row, path, use_compliant_nested_type=False),
        "polars": lambda row, path: pl.from_arrow(row).write_parquet(path),
        "entries": lambda row, path: respelled(
            row, path, (b"key_value", b"entries"), (b"key", b"keys"), (b"value", b"values")
        ),
        "hive": lambda row, path: respelled(row, path, (b"key_value", b"map"), (b"element", b"array_element")),
    }
    for name, write in writers.items():
        for order, pair in enumerate([(write, pq.write_table), (pq.write_table, write)]):
            table = Table(source / f"{name}{order}").define(fields)
            for i, writer in enumerate(pair):
                writer(rows[i : i + 1], path := table.new_file())
                table.add(path)
            table.commit()
            check_rows(directory := served / table.path.name / "v0", rows)
            assert pd.read_parquet(directory).to_dict("list")["struct"] == [{"x": 0}, {"x": 1}]


def stale_notes_in_footers(source: Path, served: Path) -> None:
    """pyarrow carries a file's metadata through any change, and Spark and DuckDB prefer it to the schema."""
    point = bytes.fromhex("0101" + "00" * 19)
    rows = ids(0, 1).append_column("shape", [[point]])
    geo = {
        "version": "1.0.0",
        "primary_column": "shape",
        "columns": {"shape": {"encoding": "WKB", "geometry_types": []}},
    }
    table = Table(source).define([ID, field("shape", "binary")])
    for key, note in [("org.apache.spark.sql.parquet.row.metadata", {"type": "struct", "fields": [ID]}), ("geo", geo)]:
        table.write(rows.replace_schema_metadata({key: json.dumps(note)}))
    table.commit()
    for path in (served / "v0").iterdir():
        assert select("FROM read_parquet(?)", str(path)).schema.equals(rows.schema, check_metadata=True), path
        assert not pq.read_metadata(path).metadata, path


def footers_answer_queries(source: Path, served: Path) -> None:
    widened = field("n", "long", True, {"delta.typeChanges": [{"fromType": "integer", "toType": "long"}]})
    table = Table(source).define(
        [ID, widened, field("s", "string"), field("t", "timestamp"), field("p", "date")], ["p"]
    )
    parts = []
    for day in (1, 2):
        rows = select(f"""SELECT i AS id, i - 150 AS n, ['a', 'z', 'é'][i % 100 // 34 + 1] || i AS s,
            to_timestamp((i - 150) * 86400 * 1000) AS t, DATE '2026-01-0{day}' AS p
            FROM range({day}00, {day}99) AS r(i)""")
        stored = rows.drop_columns("p").set_column(1, "n", rows["n"].cast(pa.int32()))
        add = table.write(stored, {"p": f"2026-01-0{day}"}, row_group_size=30, use_deprecated_int96_timestamps=True)
        table.delete(add, deleted := {0, 1, 50, 97, 98})
        parts.append(without(rows, deleted))
    table.commit()
    want, directory = pa.concat_tables(parts), served / "v0"
    answers = "SELECT count(*), min(COLUMNS(*))::TEXT, max(COLUMNS(*))::TEXT FROM {} WHERE {}"
    conditions = [
        "true",
        "n < 0",
        "n = -49",
        "s >= 'é'",
        "t < '1970-01-01'",
        "p = '2026-01-02'",
        "p IS NULL",
        "id > 296",
    ]
    with connect() as connection:
        connection.register("want", want)
        for condition in conditions:
            expected = connection.execute(answers.format("want", condition)).fetchall()
            got = connection.execute(answers.format(f"'{directory}/*.parquet'", condition)).fetchall()
            assert got == expected, f"where {condition}: {got}, want {expected}"
    for column, value in [("n", -48), ("s", "é296"), ("p", datetime.date(2026, 1, 2)), ("id", 100)]:
        count = want.filter(pc.field(column) == value).num_rows
        assert pq.read_table(directory, filters=[(column, "=", value)]).num_rows == count, column
        assert pl.scan_parquet(directory).filter(pl.col(column) == value).collect().height == count, column
    for path in directory.iterdir():
        check_statistics(path)
        first = pq.read_metadata(path).row_group(0)
        assert all(first.column(i).statistics.has_min_max for i in range(first.num_columns))


def no_trace_of_dropped_data(source: Path, served: Path) -> None:
    def nested(*members: Json) -> Json:
        return mapped("nest", {"type": "struct", "fields": list(members)}, 4)

    kept = [mapped("id", "long", 1), mapped("note", "string", 2)]
    dropped = [mapped("SECRET-a", "string", 3), nested(mapped("SECRET-b", "string", 5))]
    table = Table(source).define(kept + dropped, mapping="name")
    # The deleted values are the lowest and the highest, so statistics and page indexes hold them too.
    notes = ["0-SECRET", "kept", "also kept", "z-SECRET"]
    columns = {"id": range(4), "note": notes, "SECRET-a": ["SECRET"] * 4, "nest": [{"col-SECRET-b": "SECRET"}] * 4}
    stored = pa.Table.from_pandas(pd.DataFrame({f"col-{name}": values for name, values in columns.items()}))
    for dictionary in (True, False):
        add = table.write(stored, compression="none", use_dictionary=dictionary, write_page_index=True)
        table.delete(add, {0, 3})
    table.write(stored[1:3], compression="none", write_page_index=True)
    table.commit()
    table.define([*kept, nested(mapped("new", "string", 6))], mapping="name").commit()
    rows = pa.table({"id": [1, 2], "note": notes[1:3], "nest": pa.array([{}] * 2, pa.struct([("new", pa.string())]))})
    copies = source / "copies"
    copies.mkdir()
    for path in (served / "v1").iterdir():
        (copies / path.name).write_bytes(data := path.read_bytes())
        assert b"also kept" in data and b"SECRET" not in data, path
        assert not pq.read_metadata(path).metadata
    check_rows(copies, pa.concat_tables([rows] * 3))


def check(source: str, mount: str, case: str) -> None:
    globals()[case](Path(source, case), Path(mount, case))


def write_unservable(source: str) -> None:
    """Write a table for each way in which a file can look sound and yet not give the version's rows."""
    variant = {"metadata": b"\1\0\0", "value": b"\0", "typed_value": 7}
    table = Table(Path(source, "shredded")).define([field("v", "variant")])
    table.write(pa.table({"v": [variant]}))
    table.commit()

    table = Table(Path(source, "overflow")).define([field("id", "byte")])
    table.write(ids(120, 130))
    table.commit()

    for name, rows in [("checksum", {1}), ("beyond", {10})]:
        table = Table(Path(source, name)).define([ID])
        table.delete(table.write(ids(0, 10)), rows)
        table.commit()
    vector = next(Path(source, "checksum").glob("*.bin"))
    data = vector.read_bytes()
    vector.write_bytes(data[:-6] + b"\2" + data[-5:])


def write_for_spark(path: str) -> dict[str, int]:
    """Write files that are spliced, converted and filtered, and return what Spark must find."""
    rows = large_rows(160_000)
    extra = [field("added", "double"), field("t", "timestamp")]
    table = Table(path).define([field("p", "boolean"), *LARGE_FIELDS, *extra], ["p"])
    deleted = set(range(0, 20_000, 3))
    for start in range(0, rows.num_rows, 40_000):
        part = rows[start : start + 40_000].select(rows.column_names[::-1])
        part = part.append_column("t", part["id"].cast(pa.timestamp("us", "UTC")))
        add = table.write(part, {"p": "true"}, row_group_size=5000, use_deprecated_int96_timestamps=start > 40_000)
        if start % 80_000:
            table.delete(add, deleted)
    table.commit()
    kept = without(rows, {start + row for start in (40_000, 120_000) for row in deleted})
    total = pc.sum(kept["id"]).as_py()
    elements = pc.sum(pc.list_value_length(kept["list"])).as_py()
    return {
        "rows": kept.num_rows,
        "ids": total,
        "micros": total,
        "late": pc.count(kept["late"]).as_py(),
        "elements": elements,
    }


def log_old_dates(path: str) -> None:
    """Make a table of the files that spark_calendar.py wrote."""
    days = {"type": "array", "elementType": "date", "containsNull": True}
    columns = {"day": "date", "time": "timestamp", "local": "timestamp_ntz", "days": days}
    table = Table(path).define([ID, *(field(*column) for column in columns.items())])
    for file in table.path.glob("*.parquet"):
        table.add(file)
    table.commit()


def check_same_rows(want: str, directories: list[str]) -> None:
    def rows(directory: str) -> pa.Table:
        return pq.read_table(directory).sort_by([("id", "ascending"), ("time", "ascending")])

    expected = rows(want)
    for directory in directories:
        assert rows(directory).cast(expected.schema).equals(expected), f"{directory} has other rows"


def write_huge(path: str) -> int:
    """Write 2 GB as one row group with deletions, and return the rows left."""
    count, piece = 32 << 20, 1 << 20
    noise = np.random.default_rng(1)
    columns = {f"n{i}": pa.chunked_array([noise.integers(1 << 62, size=piece)] * (count // piece)) for i in range(8)}
    table = Table(path).define([field(name, "long") for name in columns])
    deleted = range(0, count, 100)
    table.delete(table.write(pa.table(columns), row_group_size=count), deleted)
    table.commit()
    return count - len(deleted)


def write_large_pages(path: str, kind: str) -> int:
    """Write files with deletions whose pages are as `kind` says, and return the bytes of the values left."""
    plain = {"use_dictionary": False}
    files, columns, rows, length, options = {
        "data": (2, 2, 2000, 100_000, plain),
        "uncompressed": (2, 1, 2000, 100_000, plain | {"compression": "none"}),
        "dictionary": (2, 2, 200_000, 1000, {"compression": "zstd"}),
        "medium": (8, 8, 2000, 6000, {}),
        "value": (2, 1, 2, 100_000_000, plain),
    }[kind]
    noise = np.random.default_rng(1)
    values = pa.array([noise.bytes(length) for _ in range(rows)])
    table = Table(path).define([field(f"b{i}", "binary") for i in range(columns)])
    limits = {"data_page_size": 1 << 30, "dictionary_pagesize_limit": 1 << 30, "write_statistics": False}
    for _ in range(files):
        table.delete(table.write(pa.table({f"b{i}": values for i in range(columns)}), **limits, **options), [0])
    table.commit()
    return files * columns * (rows - 1) * length


def count_bytes(directory: str) -> int:
    """Check that the files' columns are all equal, and count their bytes."""
    total = 0
    for path in Path(directory).iterdir():
        first, *others = pq.read_table(path, page_checksum_verification=True).columns
        assert all(first.equals(other) for other in others), path
        total += pc.sum(pc.binary_length(first)).as_py() * (1 + len(others))
    return total
