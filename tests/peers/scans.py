"""Scans that return only totals, for tests that count what a reader makes the daemon fetch."""

import glob

import polars as pl
import pyarrow.compute as pc
import pyarrow.parquet as pq
from tables import connect


def totals(reader: str, path: str, every_column: bool) -> list[int]:
    """Return the count of rows and the sum of c0, having read that column or all of them."""
    columns = None if every_column else ["c0"]
    if reader == "duckdb":
        others = ", min(COLUMNS(*) % 7)" if every_column else ""
        with connect() as connection:
            query = f"SELECT count(*), sum(c0){others} FROM read_parquet(?)"
            return list(connection.execute(query, [f"{path}/*.parquet"]).fetchall()[0][:2])
    if reader == "polars":
        frame = pl.read_parquet(path, columns=columns)
        return [frame.height, int(frame["c0"].sum())]
    table = pq.read_table(path, columns=columns)
    return [table.num_rows, pc.sum(table["c0"]).as_py()]


def count_from_footers(reader: str, path: str) -> int:
    if reader == "duckdb":
        with connect() as connection:
            query = "SELECT sum(num_rows) FROM parquet_file_metadata(?)"
            return connection.execute(query, [f"{path}/*.parquet"]).fetchall()[0][0]
    if reader == "polars":
        return pl.scan_parquet(path).select(pl.len()).collect().item()
    return sum(pq.read_metadata(name).num_rows for name in sorted(glob.glob(f"{path}/*.parquet")))
