"""Spark reads a directory in splits that are much smaller than its row groups."""

import json
import sys

from pyspark.sql import SparkSession

builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
spark = builder.config("spark.sql.files.maxPartitionBytes", "100k").getOrCreate()
rows = spark.read.parquet(f"file://{sys.argv[1]}").where("p AND added IS NULL")
totals = [
    "count(*) rows",
    "sum(id) ids",
    "sum(unix_micros(t)) micros",
    "count(late) late",
    "sum(array_size(list)) elements",
]
print(json.dumps(rows.selectExpr(*totals).collect()[0].asDict()))
spark.stop()
