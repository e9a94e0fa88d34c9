"""Spark writes old dates and times in its legacy calendar, and copies what it reads to Gregorian files."""

import sys

from pyspark.sql import SparkSession

builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
spark = builder.config("spark.sql.session.timeZone", "UTC").getOrCreate()
step, source, copy = sys.argv[1:]
if step == "write":
    for setting in ("datetime", "int96"):
        spark.conf.set(f"spark.sql.parquet.{setting}RebaseModeInWrite", "LEGACY")
    rows = spark.range(-730_000, 100, numPartitions=1).selectExpr(
        "id",
        "date_from_unix_date(int(id)) day",
        "timestamp_micros(id * 86400000000 + pmod(hash(id) * 1000L, 86400000000)) time",
    )
    rows = rows.selectExpr("*", "cast(time AS timestamp_ntz) local", "array(day) days")
    for storage in ("INT96", "TIMESTAMP_MICROS", "TIMESTAMP_MILLIS"):
        spark.conf.set("spark.sql.parquet.outputTimestampType", storage)
        rows.write.mode("append").parquet(f"file://{source}")
spark.conf.set("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS")
spark.conf.set("spark.sql.parquet.datetimeRebaseModeInWrite", "CORRECTED")
spark.read.parquet(f"file://{source}").write.parquet(f"file://{copy}")
spark.stop()
