package parquetwrite

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strconv"
	"time"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
)

const rowTrackingDomain = "delta.rowTracking"

// entry encodes the transaction as the version that follows base, which is nil for a new table.
func (tx *Transaction) entry(ctx context.Context, operation Operation, versions *deltaread.Versions, base *deltaread.Header, version int64) ([]byte, error) {
	definition, err := tx.shape.withIdentityMarks()
	if err != nil {
		return nil, err
	}
	info := tx.commitInfo(operation)
	if tx.shape.active("inCommitTimestamp", "delta.enableInCommitTimestamps") && base != nil {
		previous, err := versions.Time(ctx, base.Version)
		if err != nil {
			return nil, err
		}
		info.InCommitTimestamp = max(info.Timestamp, previous.UnixMilli()+1)
		info.Timestamp = info.InCommitTimestamp
	}
	// The protocol puts commitInfo first for in-commit timestamps, and hasCommit counts on it.
	actions := []delta.Action{{CommitInfo: info}}
	if base == nil || !reflect.DeepEqual(definition.Protocol, base.Protocol) {
		actions = append(actions, delta.Action{Protocol: &definition.Protocol})
	}
	if base == nil || !sameMetadata(definition, base.Definition) {
		metadata := completed(definition.Metadata)
		if base != nil {
			metadata.ID = base.Metadata.ID
		}
		actions = append(actions, delta.Action{Metadata: &metadata})
	}
	for i := range tx.domains {
		actions = append(actions, delta.Action{DomainMetadata: &tx.domains[i]})
	}
	for i := range tx.removes {
		actions = append(actions, delta.Action{Remove: &tx.removes[i]})
	}
	adds, err := tx.addActions(base, version)
	if err != nil {
		return nil, err
	}
	actions = append(actions, adds...)
	for i := range tx.changeData {
		actions = append(actions, delta.Action{CDC: &tx.changeData[i]})
	}

	var entry bytes.Buffer
	encoder := json.NewEncoder(&entry)
	encoder.SetEscapeHTML(false)
	for _, action := range actions {
		if err := encoder.Encode(action); err != nil {
			return nil, err
		}
	}
	return entry.Bytes(), nil
}

// completed fills in the required fields that some writers leave out, and some readers insist on.
func completed(metadata delta.Metadata) delta.Metadata {
	metadata.Format.Provider = "parquet"
	if metadata.Format.Options == nil {
		metadata.Format.Options = map[string]string{}
	}
	if metadata.Configuration == nil {
		metadata.Configuration = map[string]string{}
	}
	if metadata.PartitionColumns == nil {
		metadata.PartitionColumns = []string{}
	}
	return metadata
}

func (tx *Transaction) commitInfo(operation Operation) *delta.CommitInfo {
	blind := !tx.readFiles
	info := &delta.CommitInfo{
		Timestamp: time.Now().UnixMilli(), Operation: operation.Name, UserName: operation.User,
		EngineInfo: delta.ThisEngine, IsBlindAppend: &blind, TxnID: operation.id,
		OperationParameters: map[string]json.RawMessage{}, OperationMetrics: map[string]json.RawMessage{},
	}
	if tx.header != nil {
		info.ReadVersion = &tx.header.Version
	}
	// Spark reads both as maps of strings.
	for name, text := range operation.Parameters {
		info.OperationParameters[name] = quote(text)
	}
	for name, count := range operation.Metrics {
		info.OperationMetrics[name] = quote(strconv.FormatInt(count, 10))
	}
	if tx.shape.active("rowTracking", "delta.enableRowTracking") {
		info.Tags = map[string]json.RawMessage{"delta.rowTracking.preserved": quote(strconv.FormatBool(!tx.lostRowIDs))}
	}
	return info
}

func quote(text string) json.RawMessage {
	quoted, _ := json.Marshal(text) // a string always encodes
	return quoted
}

// addActions gives fresh row ids, where the table tracks rows, to the files that have none or
// whose ids lie above the mark, where later files would repeat them. They follow the newest
// version's, so they are assigned anew for each attempt.
func (tx *Transaction) addActions(base *deltaread.Header, version int64) ([]delta.Action, error) {
	tracked := base != nil && tx.shape.Protocol.Supports("rowTracking") && !tx.shape.Enabled("delta.rowTrackingSuspended")
	mark := struct {
		Highest int64 `json:"rowIdHighWaterMark"`
	}{-1}
	if tracked && base.Domains[rowTrackingDomain].Configuration != "" {
		if err := json.Unmarshal([]byte(base.Domains[rowTrackingDomain].Configuration), &mark); err != nil {
			return nil, refuse(useAnotherWriter, "the rowTracking high water mark cannot be read: %w", err)
		}
	}
	before := mark.Highest
	actions := make([]delta.Action, 0, len(tx.adds)+1)
	for _, file := range tx.adds {
		add := file.Add
		if tracked && (add.BaseRowID == nil || *add.BaseRowID+file.rows-1 > before) {
			if file.rows < 0 {
				return nil, refuse(useAnotherWriter, "rowTracking needs the number of rows in %s, which the log lacks", add.Path)
			}
			add.BaseRowID, add.DefaultRowCommitVersion = new(mark.Highest+1), &version
			mark.Highest += file.rows
		}
		actions = append(actions, delta.Action{Add: &add})
	}
	if mark.Highest != before {
		configuration := fmt.Sprintf(`{"rowIdHighWaterMark":%d}`, mark.Highest)
		actions = append(actions, delta.Action{DomainMetadata: &delta.DomainMetadata{Domain: rowTrackingDomain, Configuration: configuration}})
	}
	return actions, nil
}
