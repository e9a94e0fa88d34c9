package delta

import (
	"encoding/json"
	"strconv"
	"strings"
)

// NumRecords is the number of rows that the file stores, deleted ones included, if its statistics
// give it.
func (a Add) NumRecords() (count int64, known bool) {
	// Nearly every writer puts it first, which spares parsing the rest.
	if rest, ok := strings.CutPrefix(a.Stats, `{"numRecords":`); ok {
		digits, _, _ := strings.Cut(rest, ",")
		if count, err := strconv.ParseUint(strings.Trim(digits, " }"), 10, 63); err == nil {
			return int64(count), true
		}
	}
	var stats struct{ NumRecords *int64 }
	if json.Unmarshal([]byte(a.Stats), &stats) != nil || stats.NumRecords == nil || *stats.NumRecords < 0 {
		return 0, false
	}
	return *stats.NumRecords, true
}
