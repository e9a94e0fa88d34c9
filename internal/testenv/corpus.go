package testenv

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
)

// CorpusTable holds the independent answers for one table of the corpus.
type CorpusTable struct {
	Features  []string                 `json:"features"`
	Refuse    string                   `json:"refuse"`
	Latest    int64                    `json:"latest"`
	Versions  []int64                  `json:"versions"`
	Snapshots map[int64]CorpusSnapshot `json:"snapshots"`
}

// CorpusSnapshot holds the answers for one version. Digest is empty where data files are missing.
type CorpusSnapshot struct {
	Rows             int64    `json:"rows"`
	Columns          []string `json:"columns"`
	PartitionColumns []string `json:"partition_columns"`
	LiveFiles        int      `json:"live_files"`
	Digest           string   `json:"digest"`
}

func corpusDir() string {
	if dir := os.Getenv("DELTAMOUNT_CORPUS"); dir != "" {
		return dir
	}
	return filepath.Join(Root(), "..", "shared", "corpus")
}

// Corpus unpacks a copy of the corpus that the test may change, a folder per table, and returns it
// with the answers by folder name.
func Corpus(t testing.TB) (string, map[string]CorpusTable) {
	t.Helper()
	answers, err := os.ReadFile(filepath.Join(corpusDir(), "expected.json"))
	if err != nil {
		Skip(t, "the corpus is missing; set DELTAMOUNT_CORPUS to its folder")
	}
	var tables map[string]CorpusTable
	if err := json.Unmarshal(answers, &tables); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	Output(t, Command(t, "tar", "-xzf", filepath.Join(corpusDir(), "tables.tar.gz"), "--no-same-owner", "-C", dir))
	return dir, tables
}
