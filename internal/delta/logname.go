package delta

import "fmt"

// LogDir is the folder whose presence makes its parent a table.
const LogDir = "_delta_log"

// CommitName is the name of a version's commit file in LogDir.
func CommitName(version int64) string { return fmt.Sprintf("%020d.json", version) }
