"""Evaluates SQL expressions on rows of strings, with DuckDB or Spark, and prints their values as strings."""

import json
import sys
from typing import TypedDict


class Column(TypedDict):
    name: str
    type: str


class Answer(TypedDict):
    type: str
    values: list[str]


Rows = list[list[str | None]]


def typed_rows(columns: list[Column], rows: Rows, type_names: dict[str, str]) -> str:
    def spell(value: str | None) -> str:
        return "NULL" if value is None else f"'{value}'"

    values = ", ".join(f"({number}, {', '.join(map(spell, row))})" for number, row in enumerate(rows))
    names = ", ".join(column["name"] for column in columns)
    casts = ", ".join(f"CAST({c['name']} AS {type_names.get(c['type'], c['type'])}) AS {c['name']}" for c in columns)
    return f"SELECT number, {casts} FROM (VALUES {values}) AS given(number, {names})"


def as_text(expression: str) -> str:
    return f"coalesce(CAST(({expression}) AS STRING), 'NULL')"


def with_duckdb(columns: list[Column], rows: Rows, expressions: list[str]) -> list[Answer]:
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    type_names = {"byte": "tinyint", "timestamp_ntz": "timestamp"}
    connection.execute(f"CREATE TABLE t AS {typed_rows(columns, rows, type_names)}")
    results = connection.execute(f"SELECT {', '.join(map(as_text, expressions))} FROM t ORDER BY number").fetchall()
    return [{"type": "", "values": list(values)} for values in zip(*results, strict=True)]


def with_spark(columns: list[Column], rows: Rows, expressions: list[str]) -> list[Answer]:
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
    table = builder.config("spark.sql.session.timeZone", "UTC").getOrCreate().sql(typed_rows(columns, rows, {}))
    types = [field.dataType.jsonValue() for field in table.selectExpr(*expressions).schema]
    results = table.selectExpr(*map(as_text, expressions)).collect()
    return [{"type": t, "values": list(values)} for t, values in zip(types, zip(*results, strict=True), strict=True)]


if __name__ == "__main__":
    print(json.dumps({"duckdb": with_duckdb, "spark": with_spark}[sys.argv[1]](**json.load(sys.stdin))))
