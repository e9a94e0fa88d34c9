"""Spark with two executor processes on loopback: reads a directory, and appends its ids plus an offset to another."""

import json
import os
import sys

import pyspark
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql


def main(source: str, destination: str, offset: int) -> None:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", SPARK_SCALA_VERSION="2.13")
    os.environ["SPARK_HOME"] = os.path.dirname(pyspark.__file__)
    spark = (
        SparkSession.builder.master("local-cluster[2,1,1024]")
        .config("spark.ui.enabled", "false")
        .config("spark.scheduler.minRegisteredResourcesRatio", "1")
        .config("spark.scheduler.maxRegisteredResourcesWaitingTime", "120s")
        .getOrCreate()
    )
    rows = spark.read.parquet(f"file://{source}")
    count, total = rows.agg(sql.count("*"), sql.sum("id")).collect()[0]
    rows.withColumn("id", sql.col("id") + offset).repartition(4).write.mode("append").parquet(f"file://{destination}")
    print(json.dumps({"count": count, "total": total}))
    spark.stop()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
