package delta

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Fixed names in a table.
const (
	LogDir             = "_delta_log" // the folder whose presence makes its parent a table
	SidecarDir         = "_sidecars"  // in LogDir
	LastCheckpointName = "_last_checkpoint"
)

const versionDigits, partDigits = 20, 10

// VersionPrefix starts the name of every file of a version in LogDir.
func VersionPrefix(version int64) string { return fmt.Sprintf("%0*d", versionDigits, version) }

// CommitName is the name of a version's commit file in LogDir.
func CommitName(version int64) string { return VersionPrefix(version) + ".json" }

// CheckpointName is the name of a version's single-file checkpoint in LogDir.
func CheckpointName(version int64) string { return VersionPrefix(version) + ".checkpoint.parquet" }

// LogKind is a kind of file in LogDir.
type LogKind uint8

// The kinds of file that a version can be replayed from.
const (
	CommitFile LogKind = iota + 1
	CompactionFile
	CheckpointFile
)

// LogName is what the name of a file in LogDir says.
type LogName struct {
	Kind           LogKind
	First, Version int64 // the versions that it covers; they differ only for a compaction
	Part, Parts    int64 // of a multi-part checkpoint, from 1; otherwise zero
}

// ParseLogName reports false for a file that plays no part in replay.
func ParseLogName(name string) (LogName, bool) {
	fields := strings.Split(name, ".")
	version, ok := parseDigits(fields[0], versionDigits)
	if !ok || len(fields) < 2 {
		return LogName{}, false
	}
	parsed := LogName{Kind: CheckpointFile, First: version, Version: version}
	extension := fields[len(fields)-1]
	switch middle := fields[1 : len(fields)-1]; {
	case len(middle) == 0:
		parsed.Kind = CommitFile
		return parsed, extension == "json"
	case len(middle) == 2 && middle[1] == "compacted":
		parsed.Kind = CompactionFile
		parsed.Version, ok = parseDigits(middle[0], versionDigits)
		return parsed, ok && parsed.Version > parsed.First && extension == "json"
	case middle[0] != "checkpoint":
		return LogName{}, false
	case len(middle) == 1:
		return parsed, extension == "parquet"
	case len(middle) == 2:
		return parsed, middle[1] != "" && (extension == "parquet" || extension == "json")
	case len(middle) == 3:
		parsed.Part, _ = parseDigits(middle[1], partDigits)
		parsed.Parts, _ = parseDigits(middle[2], partDigits)
		return parsed, 1 <= parsed.Part && parsed.Part <= parsed.Parts && extension == "parquet"
	default:
		return LogName{}, false
	}
}

// parseDigits leaves room to count on from the number.
func parseDigits(text string, width int) (int64, bool) {
	number, err := strconv.ParseUint(text, 10, 64)
	if len(text) != width || err != nil || number > math.MaxInt64/2 {
		return 0, false
	}
	return int64(number), true
}
