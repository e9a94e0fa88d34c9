"""Spark writes five jobs into a table's directory in a mount, the third with a column too many."""

import os
import sys

from py4j.protocol import Py4JJavaError
from pyspark.sql import DataFrame, SparkSession


def main(table: str) -> None:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
    spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate()

    def rows(first: int, *more: str) -> DataFrame:
        ids = spark.range(first, first + 10, numPartitions=3)
        return ids.selectExpr("id", "'r' || id % 2 AS region", "CAST(id AS INT) AS small", *more)

    def append(frame: DataFrame, directory: str, *partition_by: str, algorithm: int = 1) -> str:
        writer = frame.write.mode("append").option("mapreduce.fileoutputcommitter.algorithm.version", algorithm)
        try:
            writer.partitionBy(*partition_by).parquet(f"file://{table}/{directory}")
        except Py4JJavaError:
            return "failed"
        return "ok"

    outcomes = [
        append(rows(10), "drop/out"),
        append(rows(20), "drop/out", "region"),
        append(rows(90, "1 AS stranger"), "drop/out"),
        append(rows(30), "drop/out", "region", algorithm=2),
        append(rows(40), "stage/job", "region"),
    ]
    os.rename(f"{table}/stage/job", f"{table}/drop/job")
    print(*outcomes)
    spark.stop()


if __name__ == "__main__":
    main(sys.argv[1])
