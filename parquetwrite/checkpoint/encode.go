package checkpoint

import (
	"errors"
	"io"
	"iter"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/panics"
)

// A batch ends at whichever comes first. The bytes are those of statistics, which can be wide.
const batchRows, batchBytes = 4096, 4 << 20

// encoder turns actions into rows, one each.
type encoder struct {
	columns      []column[delta.Action]
	rows         *array.RecordBuilder
	file         *conform.Writer
	expiry       int64 // tombstones from before this time are dropped
	written      pointer
	pendingRows  int
	pendingBytes int
}

func encode(to io.Writer, version int64, actions iter.Seq2[delta.Action, error]) (_ pointer, err error) {
	defer panics.Recover(&err, "encoding Parquet")
	var e *encoder
	var protocol *delta.Protocol
	for action, err := range actions {
		switch {
		case err != nil:
		case e != nil:
			err = e.add(&action)
		case protocol == nil && action.Protocol != nil:
			protocol = action.Protocol
		case protocol != nil && action.Metadata != nil:
			e, err = newEncoder(to, version, protocol, action.Metadata)
		default:
			err = errNoStart
		}
		if err != nil {
			return pointer{}, err
		}
	}
	if e == nil {
		return pointer{}, errNoStart
	}
	if err := e.flush(); err != nil {
		return pointer{}, err
	}
	return e.written, e.file.Close()
}

var errNoStart = errors.New("the actions do not start with the protocol and the metadata")

func newEncoder(to io.Writer, version int64, protocol *delta.Protocol, metadata *delta.Metadata) (*encoder, error) {
	definition, err := delta.NewDefinition(*protocol, *metadata)
	if err != nil {
		return nil, err
	}
	e := &encoder{columns: actionColumns(definition), expiry: tombstoneExpiry(definition, time.Now()), written: pointer{Version: version}}
	first := []delta.Action{{Protocol: protocol}, {Metadata: metadata}}
	// A v2 checkpoint may have the classic name and hold its own file actions.
	if protocol.Supports("v2Checkpoint") {
		e.columns = append(e.columns, v2Columns...)
		first = append(first, delta.Action{CheckpointMetadata: &delta.CheckpointMetadata{Version: version}})
	}
	schema := fieldsOf(e.columns)
	e.rows = array.NewRecordBuilder(memory.DefaultAllocator, conform.ArrowSchema(schema))
	e.file, err = conform.NewWriter(to, schema, delta.MappingNone, compress.Codecs.Snappy)
	for i := 0; i < len(first) && err == nil; i++ {
		err = e.add(&first[i])
	}
	return e, err
}

func (e *encoder) add(action *delta.Action) error {
	if action.Remove != nil && action.Remove.DeletionTimestamp < e.expiry {
		return nil
	}
	if action.Add != nil {
		e.written.Adds++
		e.pendingBytes += len(action.Add.Stats)
	}
	for i, column := range e.columns {
		column.fill(e.rows.Field(i), action)
	}
	e.written.Actions++
	if e.pendingRows++; e.pendingRows < batchRows && e.pendingBytes < batchBytes {
		return nil
	}
	return e.flush()
}

func (e *encoder) flush() error {
	batch := e.rows.NewRecordBatch()
	defer batch.Release()
	e.pendingRows, e.pendingBytes = 0, 0
	return e.file.Write(batch)
}

var intervalUnits = map[string]time.Duration{
	"week": 7 * 24 * time.Hour, "day": 24 * time.Hour, "hour": time.Hour, "minute": time.Minute,
	"second": time.Second, "millisecond": time.Millisecond, "microsecond": time.Microsecond,
}

// tombstoneExpiry keeps every tombstone if it cannot read the table's retention: one that is dropped
// too soon lets a vacuum delete a file that an old version needs.
func tombstoneExpiry(d *delta.Definition, now time.Time) int64 {
	interval, set := d.Metadata.Configuration["delta.deletedFileRetentionDuration"]
	if !set {
		interval = "1 week"
	}
	words := strings.Fields(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(interval)), "interval"))
	if len(words) == 0 || len(words)%2 != 0 {
		return math.MinInt64
	}
	var milliseconds float64
	for ; len(words) > 0; words = words[2:] {
		count, err := strconv.ParseUint(words[0], 10, 32)
		unit, known := intervalUnits[strings.TrimSuffix(words[1], "s")]
		if err != nil || !known {
			return math.MinInt64
		}
		milliseconds += float64(count) * unit.Seconds() * 1000
	}
	return now.UnixMilli() - int64(min(milliseconds, math.MaxInt64/2))
}
