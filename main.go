// Deltamount mounts Delta Lake tables as directories of plain Parquet files.
package main

import (
	"os"

	"github.com/deltamount/deltamount/mountcmd"
)

func main() { os.Exit(mountcmd.Main(os.Args)) }
