"""Writes Delta logs by hand, for histories and files that deltalake will not write."""

import base64
import itertools
import json
import struct
import uuid
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq

type Json = None | bool | int | float | str | list[Json] | dict[str, Json]
type Action = dict[str, Json]
type VectorStorage = Literal["i", "u", "p"]

FEATURES: list[Json] = ["deletionVectors", "columnMapping", "timestampNtz", "typeWidening", "variantType"]


def field(name: str, delta_type: Json, nullable: bool = True, metadata: Action | None = None) -> Action:
    return {"name": name, "type": delta_type, "nullable": nullable, "metadata": metadata or {}}


def z85(data: bytes) -> str:
    alphabet = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    ascii85 = base64.a85encode(data, pad=True).replace(b"z", b"!!!!!")
    return bytes(alphabet[digit - ord("!")] for digit in ascii85).decode()


def roaring(rows: Iterable[int]) -> bytes:
    """Serialize row numbers below 2**32 as a deletion vector's portable bitmap."""
    keys, bodies = b"", []
    for key, group in itertools.groupby(sorted(rows), lambda row: row >> 16):
        lows = [row & 0xFFFF for row in group]
        keys += struct.pack("<HH", key, len(lows) - 1)
        if len(lows) <= 4096:
            bodies.append(struct.pack(f"<{len(lows)}H", *lows))
            continue
        bits = bytearray(8192)
        for low in lows:
            bits[low >> 3] |= 1 << (low & 7)
        bodies.append(bytes(bits))
    offsets = itertools.accumulate((len(body) for body in bodies[:-1]), initial=8 + 8 * len(bodies))
    header = struct.pack("<IQIII", 1681511377, 1, 0, 12346, len(bodies))
    return header + keys + struct.pack(f"<{len(bodies)}I", *offsets) + b"".join(bodies)


class Table:
    """A table whose actions gather until commit."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        (self.path / "_delta_log").mkdir(parents=True)
        self.version = self.files = 0
        protocol = {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": FEATURES,
            "writerFeatures": FEATURES,
        }
        self.actions: list[Action] = [{"protocol": protocol}]

    def define(self, fields: list[Json], partition_by: Iterable[str] = (), mapping: str = "none") -> "Table":
        definition = {
            "id": str(uuid.UUID(int=1)),
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": list(partition_by),
            "configuration": {"delta.columnMapping.mode": mapping},
        }
        self.actions.append({"metaData": definition})
        return self

    def new_file(self) -> Path:
        self.files += 1
        return self.path / f"part-{self.files:04}.parquet"

    def write(self, rows: pa.Table, partition: Mapping[str, Json] | None = None, **options: object) -> Action:
        path = self.new_file()
        pq.write_table(rows, path, **options)
        return self.add(path, partition)

    def add(self, path: Path, partition: Mapping[str, Json] | None = None) -> Action:
        add = {
            "path": path.name if path.parent == self.path else path.as_uri(),
            "partitionValues": dict(partition or {}),
            "size": path.stat().st_size,
            "modificationTime": 1,
            "dataChange": True,
        }
        self.actions.append({"add": add})
        return add

    def delete(self, add: Action, rows: Iterable[int], storage: VectorStorage = "u") -> Action:
        """Replace a file's deletion vector, and return its new add action."""
        rows = set(rows)
        bitmap = roaring(rows)
        vector: Action = {"storageType": storage, "sizeInBytes": len(bitmap), "cardinality": len(rows)}
        if storage == "i":
            vector["pathOrInlineDv"] = z85(bitmap)
        else:
            self.files += 1
            name = uuid.UUID(int=self.files)
            path = self.path / f"deletion_vector_{name}.bin"
            path.write_bytes(struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
            vector |= {"pathOrInlineDv": z85(name.bytes) if storage == "u" else path.as_uri(), "offset": 1}
        if {"add": add} in self.actions:
            self.actions.remove({"add": add})
        else:
            self.actions.append({"remove": add})
        add = add | {"deletionVector": vector}
        self.actions.append({"add": add})
        return add

    def commit(self) -> None:
        entry = self.path / "_delta_log" / f"{self.version:020}.json"
        entry.write_text("".join(json.dumps(action) + "\n" for action in self.actions))
        self.version, self.actions = self.version + 1, []
