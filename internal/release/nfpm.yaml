# The build script beside this file fills in the variables.
name: deltamount
version: ${VERSION}
arch: ${ARCH}
section: utils
maintainer: The deltamount project
license: Apache-2.0
description: |
  Mount Delta Lake tables as directories of plain Parquet files
  Each version of a table, on local disk, S3, GCS or Azure, appears as a
  directory that any Parquet reader can read. Files dropped in are committed.
depends: [fuse3]
recommends: [ca-certificates]
contents:
  - src: ${STAGE}
    dst: /usr
    type: tree
    expand: true
  - dst: /etc/deltamount
    type: dir
