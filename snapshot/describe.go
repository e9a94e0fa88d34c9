package snapshot

import (
	"context"
	"encoding/json"

	"github.com/deltamount/deltamount/internal/delta"
)

type description struct {
	Location         string            `json:"location"`
	LatestVersion    *int64            `json:"latest_version,omitempty"`
	Error            string            `json:"error,omitempty"`
	ID               string            `json:"id,omitempty"`
	Name             string            `json:"name,omitempty"`
	Description      string            `json:"description,omitempty"`
	Schema           json.RawMessage   `json:"schema,omitempty"`
	PartitionColumns []string          `json:"partition_columns,omitzero"`
	Protocol         *delta.Protocol   `json:"protocol,omitempty"`
	Properties       map[string]string `json:"properties,omitzero"`
}

// Describe returns table.json: the newest version's definition, or why it cannot be read.
func (t *Table) Describe(ctx context.Context) ([]byte, error) {
	d := description{Location: t.Location().String()}
	if err := d.fill(ctx, t); err != nil {
		d.Error = err.Error()
	}
	text, err := json.MarshalIndent(d, "", "  ")
	return append(text, '\n'), err
}

func (d *description) fill(ctx context.Context, t *Table) error {
	versions, err := t.Versions(ctx, Fresh)
	if err != nil {
		return err
	}
	d.LatestVersion = new(versions.Latest())
	header, err := versions.Header(ctx, versions.Latest())
	if err != nil {
		return err
	}
	metadata := header.Metadata
	d.ID, d.Name, d.Description = metadata.ID, metadata.Name, metadata.Description
	d.Schema, d.Protocol = json.RawMessage(metadata.SchemaString), &header.Protocol
	d.PartitionColumns = append([]string{}, metadata.PartitionColumns...)
	if d.Properties = metadata.Configuration; d.Properties == nil {
		d.Properties = map[string]string{}
	}
	return t.latestError(versions.Latest())
}
