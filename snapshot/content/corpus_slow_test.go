//go:build slow

package content

import (
	"testing"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
)

// A size that statistics settle must hold for whatever the footer then shows.
func TestCorpusInACloudOpensAtTheSizesListed(t *testing.T) {
	dir, tables := testenv.Corpus(t)
	bucket := emulator.New(t, storage.S3)
	check(t, bucket.Upload(dir, "corpus"))
	server := newServer(t, emulator.Config(bucket), t.TempDir())
	for name, table := range tables {
		want := table.Snapshots[table.Latest]
		if table.Refuse != "" || want.Digest == "" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			specs, err := latestSpecs(t, server.stores, bucket.Location("corpus/"+name))
			check(t, err)
			for _, hive := range []bool{false, true} {
				var rows int64
				for _, spec := range specs {
					spec.Hive = hive
					size, _ := server.Size(t.Context(), spec, nil)
					file, err := server.Open(t.Context(), spec, nil)
					check(t, err)
					footer, err := conform.ReadFooter(file, size)
					check(t, err)
					rows += footer.NumRows()
					file.Close()
				}
				if rows != want.Rows {
					t.Errorf("%d rows, want %d", rows, want.Rows)
				}
			}
		})
	}
}
