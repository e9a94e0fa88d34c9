package delta

import (
	"encoding/json"
	"strconv"
	"strings"
)

// Action is one line of a commit. At most one field is set; none is for an action that the
// protocol lets readers ignore.
type Action struct {
	CommitInfo         *CommitInfo         `json:"commitInfo,omitempty"`
	Protocol           *Protocol           `json:"protocol,omitempty"`
	Metadata           *Metadata           `json:"metaData,omitempty"`
	Add                *Add                `json:"add,omitempty"`
	Remove             *Remove             `json:"remove,omitempty"`
	CDC                *CDC                `json:"cdc,omitempty"`
	Txn                *Txn                `json:"txn,omitempty"`
	DomainMetadata     *DomainMetadata     `json:"domainMetadata,omitempty"`
	Sidecar            *Sidecar            `json:"sidecar,omitempty"`
	CheckpointMetadata *CheckpointMetadata `json:"checkpointMetadata,omitempty"`
}

// Protocol says what a client must understand to read and to write a version.
type Protocol struct {
	MinReaderVersion int      `json:"minReaderVersion"`
	MinWriterVersion int      `json:"minWriterVersion"`
	ReaderFeatures   []string `json:"readerFeatures,omitzero"`
	WriterFeatures   []string `json:"writerFeatures,omitzero"`
}

// Metadata is the table's identity, schema, partitioning and properties.
type Metadata struct {
	ID               string            `json:"id"`
	Name             string            `json:"name,omitempty"`
	Description      string            `json:"description,omitempty"`
	Format           Format            `json:"format"`
	SchemaString     string            `json:"schemaString"`
	PartitionColumns []string          `json:"partitionColumns"`
	CreatedTime      int64             `json:"createdTime,omitempty"`
	Configuration    map[string]string `json:"configuration"`
}

// Format names the encoding of a table's data files.
type Format struct {
	Provider string            `json:"provider"`
	Options  map[string]string `json:"options"`
}

// Add makes a data file live. Path is URI-encoded, as in the log.
type Add struct {
	Path                    string            `json:"path"`
	PartitionValues         PartitionValues   `json:"partitionValues"`
	Size                    int64             `json:"size"`
	ModificationTime        int64             `json:"modificationTime"`
	DataChange              bool              `json:"dataChange"`
	Stats                   string            `json:"stats,omitempty"`
	Tags                    map[string]string `json:"tags,omitempty"`
	DeletionVector          *DeletionVector   `json:"deletionVector,omitempty"`
	BaseRowID               *int64            `json:"baseRowId,omitempty"`
	DefaultRowCommitVersion *int64            `json:"defaultRowCommitVersion,omitempty"`
	ClusteringProvider      string            `json:"clusteringProvider,omitempty"`
}

// Remove ends the life of the file with the same path and deletion vector.
type Remove struct {
	Path                    string            `json:"path"`
	DeletionTimestamp       int64             `json:"deletionTimestamp,omitempty"`
	DataChange              bool              `json:"dataChange"`
	ExtendedFileMetadata    bool              `json:"extendedFileMetadata,omitempty"`
	PartitionValues         PartitionValues   `json:"partitionValues,omitzero"`
	Size                    int64             `json:"size,omitempty"`
	Tags                    map[string]string `json:"tags,omitempty"`
	DeletionVector          *DeletionVector   `json:"deletionVector,omitempty"`
	BaseRowID               *int64            `json:"baseRowId,omitempty"`
	DefaultRowCommitVersion *int64            `json:"defaultRowCommitVersion,omitempty"`
}

// CDC names a change data file of one commit.
type CDC struct {
	Path            string          `json:"path"`
	PartitionValues PartitionValues `json:"partitionValues"`
	Size            int64           `json:"size"`
	DataChange      bool            `json:"dataChange"`
}

// Txn records an application's progress.
type Txn struct {
	AppID       string `json:"appId"`
	Version     int64  `json:"version"`
	LastUpdated int64  `json:"lastUpdated,omitempty"`
}

// DomainMetadata is the configuration of one named domain.
type DomainMetadata struct {
	Domain        string `json:"domain"`
	Configuration string `json:"configuration"`
	Removed       bool   `json:"removed"`
}

// Sidecar names a file that holds some of a v2 checkpoint's file actions.
type Sidecar struct {
	Path             string `json:"path"`
	SizeInBytes      int64  `json:"sizeInBytes"`
	ModificationTime int64  `json:"modificationTime"`
}

// CheckpointMetadata marks a v2 checkpoint.
type CheckpointMetadata struct {
	Version int64 `json:"version"`
}

// ThisEngine is the EngineInfo of this program's commits.
const ThisEngine = "deltamount"

// CommitInfo says who made a commit and why. Times are milliseconds since the epoch.
type CommitInfo struct {
	InCommitTimestamp   int64                      `json:"inCommitTimestamp,omitempty"`
	Timestamp           int64                      `json:"timestamp"`
	Operation           string                     `json:"operation"`
	OperationParameters map[string]json.RawMessage `json:"operationParameters"`
	OperationMetrics    map[string]json.RawMessage `json:"operationMetrics,omitempty"`
	UserName            string                     `json:"userName,omitempty"`
	EngineInfo          string                     `json:"engineInfo,omitempty"`
	ReadVersion         *int64                     `json:"readVersion,omitempty"`
	IsBlindAppend       *bool                      `json:"isBlindAppend,omitempty"`
	TxnID               string                     `json:"txnId,omitempty"` // unique to the commit
	Tags                map[string]json.RawMessage `json:"tags,omitempty"`
}

// FileCounts is how many files the commit says it adds and removes, in the metrics of Spark or
// delta-rs. Either is -1 if it does not say.
func (c *CommitInfo) FileCounts() (added, removed int64) {
	count := func(names ...string) int64 {
		for _, name := range names {
			if count, err := strconv.ParseInt(strings.Trim(string(c.OperationMetrics[name]), `"`), 10, 64); err == nil {
				return count
			}
		}
		return -1
	}
	added = count("numFiles", "numAddedFiles", "numTargetFilesAdded", "numRestoredFiles", "num_added_files", "num_target_files_added")
	removed = count("numRemovedFiles", "numTargetFilesRemoved", "num_removed_files", "num_target_files_removed")
	if removed < 0 && c.IsBlindAppend != nil && *c.IsBlindAppend {
		removed = 0
	}
	return added, removed
}
