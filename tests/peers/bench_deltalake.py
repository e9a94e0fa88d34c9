"""Runs one timed job in the optimised deltalake 0.18.2: bench_deltalake.py JOB JSON_ARGUMENTS."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset
import pyarrow.ipc
import pyarrow.parquet as pq
from deltalake import DeltaTable, convert_to_deltalake, write_deltalake

Options = dict[str, str] | None


def list_files(path: str, versions: list[int]) -> int:
    return sum(len(DeltaTable(path, version=version).files()) for version in versions)


def checkpoint(path: str, every: int) -> int:
    """Write the checkpoints that a table lacks at an interval."""
    log = Path(path, "_delta_log")
    versions = range(every - 1, len(list(log.glob("*.json"))), every)
    for version in versions:
        if not (log / f"{version:020}.checkpoint.parquet").exists():
            DeltaTable(path, version=version).create_checkpoint()
    return len(versions)


def append(path: str, file: str, times: int, partition_by: list[str] | None, storage: Options) -> int:
    table = DeltaTable(path, storage_options=storage)
    schema = table.schema().to_pyarrow()
    for _ in range(times):
        rows = pq.read_table(file)
        if rows.schema.names != schema.names:
            rows = rows.select(schema.names).cast(schema)
        write_deltalake(table, rows, mode="append", partition_by=partition_by)
    return table.version()


def scan(path: str, storage: Options) -> tuple[int, int]:
    table = DeltaTable(path, storage_options=storage).to_pyarrow_table()
    return table.num_rows, pc.sum(table.column(2)).as_py()


def history(path: str) -> int:
    return len(DeltaTable(path).history())


def delete(path: str, where: str) -> int:
    table = DeltaTable(path)
    table.delete(where)
    return table.version()


def restore(path: str, version: int) -> int:
    table = DeltaTable(path)
    table.restore(version)
    return table.version()


def export(path: str, output: str, form: str, below: int | None) -> str:
    """Write the rows, or those with fewer than so many seats, as csv or arrow."""
    where = None if below is None else pc.field("seats") < below
    batches = DeltaTable(path).to_pyarrow_dataset().scanner(filter=where).to_reader()
    with {"csv": pyarrow.csv.CSVWriter, "arrow": pyarrow.ipc.new_stream}[form](output, batches.schema) as writer:
        for batch in batches:
            writer.write(batch)
    return ""


def append_stream(path: str, file: str) -> str:
    with open(file, "rb") as stream:
        write_deltalake(path, pyarrow.ipc.open_stream(stream), mode="append")
    return ""


def convert(path: str) -> str:
    convert_to_deltalake(path)
    return ""


def count_files(path: str) -> int:
    return len(DeltaTable(path).files())


JOBS: dict[str, Callable[..., object]] = {
    job.__name__: job
    for job in (
        list_files,
        checkpoint,
        append,
        scan,
        history,
        delete,
        restore,
        export,
        append_stream,
        convert,
        count_files,
    )
}


def main() -> None:
    job, arguments = JOBS[sys.argv[1]], json.loads(sys.argv[2])
    start = time.perf_counter()
    answer = job(**arguments)
    seconds = time.perf_counter() - start
    # ru_maxrss would include the parent's peak, which a child inherits.
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    print(json.dumps({"seconds": seconds, "answer": str(answer), "peak": int(status["VmHWM"].split()[0]) << 10}))
    sys.stdout.flush()
    os._exit(0)  # this release can abort while its threads shut down


if __name__ == "__main__":
    main()
