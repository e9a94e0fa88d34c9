"""Random table histories, and a plain model of the rows that each version holds."""

import copy
import datetime
import decimal
import itertools
import json
import math
import random
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import handmade
import pyarrow as pa
import pyarrow.parquet as pq
from handmade import Action, Json
from served import PRIMITIVES, arrow_type, check_rows

EXACT = decimal.Context(prec=60)
KINDS = [*(kind for kind in PRIMITIVES if kind not in ("void", "variant")), "decimal(5,2)", "decimal(15,0)"]
KINDS += ["decimal(25,4)", "string", "long"]
WIDER = {
    "byte": ["short", "integer", "long", "double", "decimal(12,2)"],
    "short": ["integer", "long", "double"],
    "integer": ["long", "double", "decimal(10,0)"],
    "long": ["decimal(20,0)", "decimal(25,4)"],
    "float": ["double"],
    "date": ["timestamp_ntz"],
    "decimal(5,2)": ["decimal(9,2)", "decimal(12,2)", "decimal(25,4)"],
    "decimal(15,0)": ["decimal(18,0)", "decimal(20,0)", "decimal(38,10)"],
    "decimal(25,4)": ["decimal(26,4)", "decimal(38,10)"],
}


@dataclass
class Column:
    """A field, or an array's or map's part. A struct's values are dicts by its members' ids."""

    id: int
    name: str
    kind: str
    children: list["Column"] = field(default_factory=list)
    changes: list[Json] = field(default_factory=list)

    def walk(self) -> Iterator["Column"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def delta_type(self, mapped: bool) -> Json:
        inner = [child.delta_type(mapped) for child in self.children]
        match self.kind:
            case "array":
                return {"type": "array", "elementType": inner[0], "containsNull": True}
            case "map":
                return {"type": "map", "keyType": inner[0], "valueType": inner[1], "valueContainsNull": True}
            case "struct":
                fields = zip(self.children, inner, strict=True)
                return {
                    "type": "struct",
                    "fields": [handmade.field(c.name, t, True, c.notes(mapped)) for c, t in fields],
                }
        return self.kind

    def notes(self, mapped: bool) -> Action:
        notes: Action = {}
        if changes := self.changes if self.kind == "struct" else [c for part in self.walk() for c in part.changes]:
            notes["delta.typeChanges"] = changes
        if mapped:
            notes |= {"delta.columnMapping.id": self.id, "delta.columnMapping.physicalName": f"col-{self.id}"}
        return notes

    def current(self, value: object) -> object:
        """What a value that was written earlier is under this schema."""
        if value is None:
            return None
        match self.kind:
            case "struct":
                return {child.name: child.current(value.get(child.id)) for child in self.children}
            case "array":
                return [self.children[0].current(element) for element in value]
            case "map":
                return [(self.children[0].current(key), self.children[1].current(item)) for key, item in value]
            case "double":
                return float(value)
            case "timestamp_ntz" if not isinstance(value, datetime.datetime):
                return datetime.datetime.combine(value, datetime.time())
        return decimal.Decimal(value) if self.kind.startswith("decimal") else value


def random_primitive(rng: random.Random, kind: str) -> object:
    if bits := {"byte": 8, "short": 16, "integer": 32, "long": 64}.get(kind):
        top = 2 ** (bits - 1)
        return rng.choice([-top, top - 1, rng.randrange(-top, top), rng.randrange(-3, 4)])
    if kind.startswith("decimal"):
        top = 10 ** arrow_type(kind).precision - 1
        unscaled = rng.choice([top, -top, rng.randint(-top, top), rng.randrange(-200, 200)])
        return EXACT.scaleb(decimal.Decimal(unscaled), -arrow_type(kind).scale)
    if kind.startswith("timestamp"):
        year = rng.choice([1600, 1969, 2024, 9999])
        zone = datetime.UTC if kind == "timestamp" else None
        return datetime.datetime(year, 12, 31, rng.randrange(24), 59, 59, 1000 * rng.randrange(1000), zone)
    match kind:
        case "boolean":
            return rng.random() < 0.5
        case "float" | "double":
            return rng.choice([math.nan, -math.inf, 0.0, *(rng.randrange(-9999, 9999) / 8 for _ in range(9))])
        case "date":
            return datetime.date(rng.choice([1600, 1969, 2024, 9999]), 12, rng.randint(1, 31))
    text = "".join(rng.choices("ab/=%é 世", k=rng.choice([1, 2, 5, 30])))
    return text.encode() if kind == "binary" else text


def partition_text(value: object) -> Json:
    match value:
        case bytes():
            return value.decode()
        case datetime.datetime():
            return value.replace(tzinfo=None).isoformat(" ")
        case bool() | float():
            return json.dumps(value)
    return None if value is None else str(value)


@dataclass
class File:
    add: Action
    rows: list[dict[int, object]]
    deleted: set[int] = field(default_factory=set)


class History:
    """A table that is changed at random, with the rows expected of each version."""

    def __init__(self, path: Path, seed: int) -> None:
        self.rng, self.ids, self.row_ids = random.Random(seed), itertools.count(2), itertools.count()
        self.table, self.mapping = handmade.Table(path), self.rng.choice(["none", "name", "id"])
        self.key = Column(1, "id", "long")
        self.partitions = [self.new_column(0) for _ in range(self.rng.choice([0, 0, 1, 2]))]
        self.root = Column(0, "", "struct", [self.key, *self.partitions, *(self.new_column(3) for _ in range(4))])
        self.rng.shuffle(self.root.children)
        self.files: list[File] = []
        self.versions: list[pa.Table] = []
        self.define()
        for step in range(4):
            for _ in range(3 if step else 0):
                self.evolve()
            self.append()
            if step:
                self.delete()
            self.table.commit()
            rows = [row for file in self.files for i, row in enumerate(file.rows) if i not in file.deleted]
            schema = pa.schema(arrow_type(self.root.delta_type(False)))
            self.versions.append(pa.Table.from_pylist([self.root.current(row) for row in rows], schema))

    def new_column(self, depth: int) -> Column:
        kind = self.rng.choice(["struct", "array", "map"] if self.rng.random() < depth * 0.17 else KINDS)
        number = next(self.ids)
        count = {"struct": self.rng.randint(1, 3), "array": 1, "map": 1}.get(kind, 0)
        column = Column(number, f"c{number}", kind, [self.new_column(depth - 1) for _ in range(count)])
        if kind == "map":
            column.children.insert(0, Column(next(self.ids), "", self.rng.choice(["string", "integer"])))
        return column

    def define(self) -> None:
        self.table.actions = [action for action in self.table.actions if "metaData" not in action]
        fields = self.root.delta_type(self.mapping != "none")["fields"]
        self.table.define(fields, [column.name for column in self.partitions], self.mapping)

    def evolve(self) -> None:
        rng, fixed = self.rng, [self.key, *self.partitions]
        struct = rng.choice([column for column in self.root.walk() if column.kind == "struct"])
        member = rng.choice(struct.children)
        narrow = [column for column in self.root.walk() if column.kind in WIDER and column not in fixed]
        match rng.choice(["add", "add", "widen", "widen", "reorder", "rename", "drop"]):
            case "widen" if narrow:
                column = rng.choice(narrow)
                column.changes.append({"fromType": column.kind, "toType": (wider := rng.choice(WIDER[column.kind]))})
                column.kind = wider
            case "reorder":
                rng.shuffle(struct.children)
            case "rename" if member is not self.key:
                member.name = member.name.swapcase() if self.mapping == "none" else f"r {next(self.ids)}"
            case "drop" if member not in fixed:
                struct.children[struct.children.index(member)] = self.new_column(1)
            case _:
                struct.children.insert(rng.randint(0, len(struct.children)), self.new_column(2))
        self.define()

    def value(self, column: Column, null_shares: dict[int, float]) -> object:
        rng = self.rng
        if rng.random() < null_shares[column.id]:
            return None
        match column.kind:
            case "struct":
                return {child.id: self.value(child, null_shares) for child in column.children}
            case "array":
                return [self.value(column.children[0], null_shares) for _ in range(rng.randrange(4))]
            case "map":
                keys = dict.fromkeys(random_primitive(rng, column.children[0].kind) for _ in range(rng.randrange(4)))
                return [(key, self.value(column.children[1], null_shares)) for key in keys]
        return random_primitive(rng, column.kind)

    def stored_field(self, column: Column, null_shares: dict[int, float], is_member: bool = True) -> pa.Field:
        """Choose one of the ways in which writers store a column."""
        rng = self.rng
        inner = [self.stored_field(child, null_shares, column.kind == "struct") for child in column.children]
        match column.kind:
            case "struct":
                stored = pa.struct(inner)
            case "array":
                stored = rng.choice([pa.list_, pa.large_list])(inner[0].with_name("item"))
            case "map":
                stored = pa.map_(inner[0].type, inner[1].with_name("value"))
            case "string" if is_member:
                stored = rng.choice([pa.string(), pa.large_string()])
            case "timestamp":
                stored = pa.timestamp(rng.choice(["ms", "us"]), rng.choice(["UTC", "+00:00"]))
            case kind:
                stored = arrow_type(kind)
        metadata = {"PARQUET:field_id": str(column.id)} if self.mapping != "none" and is_member else None
        return pa.field(column.name, stored, null_shares[column.id] > 0 or rng.random() < 0.7, metadata)

    def append(self) -> None:
        rng = self.rng
        shares = {column.id: rng.choice([0, 0, 0.2, 0.2, 0.2, 0.9]) for column in self.root.walk()} | {0: 0, 1: 0}
        constants = {column.id: self.value(column, shares) for column in self.partitions}
        count = rng.choice([1, 9, 40, 70])
        rows = [self.value(self.root, shares) | constants | {1: next(self.row_ids)} for _ in range(count)]
        stored = copy.deepcopy(self.root)
        stored.children = [column for column in stored.children if column.id not in constants]
        for column in stored.walk():
            column.name = {"none": column.name, "name": f"col-{column.id}", "id": f"x{column.id}"}[self.mapping]
        schema = pa.schema(self.stored_field(stored, shares).type)
        names = {c.id: c.name if self.mapping == "none" else f"col-{c.id}" for c in self.partitions}
        partition = {names[number]: partition_text(value) for number, value in constants.items()}
        table = pa.Table.from_pylist([stored.current(row) for row in rows], schema)
        self.files.append(File(self.table.write(table, partition, **self.write_options(table)), rows))

    def write_options(self, table: pa.Table) -> dict[str, object]:
        rng = self.rng
        options = {
            "row_group_size": rng.choice([3, 25, 1000]),
            "write_batch_size": rng.choice([4, 1000]),
            "data_page_size": rng.choice([100, 1 << 20]),  # below this pyarrow cannot read what it writes
            "dictionary_pagesize_limit": rng.choice([40, 1 << 20]),
            "data_page_version": rng.choice(["1.0", "2.0"]),
            "compression": rng.choice(["none", "snappy", "zstd", "gzip", "lz4", "brotli"]),
            "use_deprecated_int96_timestamps": rng.random() < 0.3,
            "use_compliant_nested_type": rng.random() < 0.7,
            "store_decimal_as_integer": rng.random() < 0.5,
            "store_schema": rng.random() < 0.5,
            "write_page_checksum": rng.random() < 0.5,
            "write_page_index": rng.random() < 0.5,
            "use_dictionary": rng.random() < 0.5,
        }
        if not options["use_dictionary"]:
            encodings = {
                "INT32": ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
                "INT64": ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
                "FLOAT": ["BYTE_STREAM_SPLIT"],
                "DOUBLE": ["BYTE_STREAM_SPLIT"],
                "BYTE_ARRAY": ["DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"],
                "FIXED_LEN_BYTE_ARRAY": ["DELTA_BYTE_ARRAY", "BYTE_STREAM_SPLIT"],
                "BOOLEAN": ["RLE"],
            }
            pq.write_table(table[:0], sink := pa.BufferOutputStream(), **options)
            leaves = pq.ParquetFile(pa.BufferReader(sink.getvalue())).schema
            options["column_encoding"] = {
                leaf.path: rng.choice(["PLAIN", *encodings.get(leaf.physical_type, [])]) for leaf in leaves
            }
        return options

    def delete(self) -> None:
        file = self.rng.choice(self.files)
        share = self.rng.choice([0, 0.1, 0.1, 0.5, 0.9, 1])
        if more := {i for i in range(len(file.rows)) if self.rng.random() < share} - file.deleted:
            file.deleted |= more
            file.add = self.table.delete(file.add, file.deleted, self.rng.choice("iup"))


def check(source: str, mount: str, seed: int) -> int:
    """Write a history into a mounted folder, check its versions, and return the rows checked."""
    with tempfile.TemporaryDirectory(dir=source) as folder:
        history = History(Path(folder, "table"), seed)
        for version, rows in enumerate(history.versions):
            check_rows(Path(mount, Path(folder).name, "table", f"v{version}"), rows)
    return sum(rows.num_rows for rows in history.versions)
