package parquetwrite

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/parallel"
	"github.com/deltamount/deltamount/internal/storage"
)

// Reference is a Parquet file to make part of the table where it lies.
type Reference struct {
	Location storage.Location
	Size     int64
	ModTime  time.Time
	// Partition holds what the file's directories say about its rows.
	Partition []DirValue
}

const copyInstead = "copy the rows in with write instead"

// keptFooterBytes bounds the footers that need not be read twice. Parsed, they take several times as much.
const keptFooterBytes = 16 << 20

// lazyFile is opened only if it is read.
type lazyFile struct {
	open func() (storage.File, error)
	once sync.Once
	file storage.File
	err  error
}

func (f *lazyFile) ReadAt(p []byte, offset int64) (int, error) {
	if f.once.Do(func() { f.file, f.err = f.open() }); f.err != nil {
		return 0, f.err
	}
	return f.file.ReadAt(p, offset)
}

func (f *lazyFile) close() {
	if f.file != nil {
		f.file.Close()
	}
}

// AddReferences adds files without copying them, and defines the table from them if there is none.
// It reads only footers, unless the table's rules, its partitioning, its clustering or a conversion
// depend on values. It may be called once.
func (tx *Transaction) AddReferences(ctx context.Context, references []Reference, partitionBy []string, progress func()) error {
	footers := make([]*conform.Footer, len(references))
	use := func(ctx context.Context, i int, work func(Input, *conform.Footer) error) error {
		reference := references[i]
		file := &lazyFile{open: func() (storage.File, error) { return tx.table.stores.Open(ctx, reference.Location) }}
		defer file.close()
		return Input{Name: reference.Location.String(), Data: file, Size: reference.Size, Partition: reference.Partition, footer: footers[i]}.use(work)
	}
	e := tx.evolution()
	if e != nil {
		// Footers are fetched in parallel and merged in order, so that the schema is the same every time.
		schemas := make([]delta.Schema, len(references))
		var kept atomic.Int64
		err := parallel.Range(ctx, maxUploads, len(references), func(ctx context.Context, i int) error {
			return use(ctx, i, func(_ Input, footer *conform.Footer) (err error) {
				if kept.Add(footer.Length()) <= keptFooterBytes {
					footers[i] = footer
				}
				schemas[i], err = conform.SchemaOf(footer)
				return err
			})
		})
		if err != nil {
			return err
		}
		for i, schema := range schemas {
			e.include(schema, references[i].Partition)
		}
	}
	if err := tx.evolve(e, partitionBy); err != nil {
		return err
	}
	return parallel.Range(ctx, maxUploads, len(references), func(ctx context.Context, i int) error {
		defer progress()
		return use(ctx, i, func(in Input, footer *conform.Footer) error {
			file, err := tx.fit(in, footer)
			if err != nil || footer.NumRows() == 0 {
				return err
			}
			return file.refer(ctx, references[i])
		})
	})
}

func (f *fitted) refer(ctx context.Context, reference Reference) error {
	s := f.tx.shape
	if err := f.checkReadableInPlace(); err != nil {
		return err
	}
	var partition delta.PartitionValues
	var err error
	if f.partitionPlan != nil {
		partition, err = f.onlyPartition(f.partitionPlan.FooterStats())
	}
	if partition == nil && err == nil {
		partition, err = f.checkPartitions(ctx)
	}
	if err != nil {
		return err
	}
	if partition == nil {
		return refuse(copyInstead, "its rows span several of the table's partitions (by %s)", strings.Join(s.partitions.Names(), ", "))
	}
	if err := f.checkRows(ctx); err != nil {
		return err
	}
	stats := f.plan.FooterStats()
	if f.plan.DependsOnValues() || s.statistics.required && !s.statistics.suffice(f.footer.NumRows(), stats) {
		if stats, err = f.plan.Check(ctx, f.Data); err != nil {
			return err
		}
	}
	return f.tx.record(dataFiles, delta.Add{
		Path: storage.LogPath(f.tx.table.Root(), reference.Location), PartitionValues: partition,
		Size: reference.Size, ModificationTime: reference.ModTime.UnixMilli(), DataChange: true,
	}, f.footer.NumRows(), stats)
}

// checkReadableInPlace fails if readers, who get the file's own bytes, would not see its rows.
func (f *fitted) checkReadableInPlace() error {
	s := f.tx.shape
	if name := f.footer.UnstoredColumn(); name != "" {
		return refuse(copyInstead, "pandas kept its index %q only as a range in the metadata, not as a column", name)
	}
	if len(f.fills) > 0 {
		return refuse(copyInstead, "it lacks the column %q, which the table computes", f.fills[0].column)
	}
	if s.Mapping == delta.MappingID || s.icebergFeature() != "" {
		return refuse(copyInstead, "the table's columnMapping needs field ids in every file")
	}
	for name := range f.constants {
		if s.stored.Index(name) >= 0 {
			return refuse(copyInstead, "only a directory gives its column %q, which this table keeps inside its files", name)
		}
	}
	columns, err := conform.SchemaOf(f.footer)
	if err != nil {
		return err
	}
	if err := s.checkColumns(s.stored, columns); err != nil {
		return refuse(copyInstead, "%w", err)
	}
	for _, column := range columns {
		if stored := f.footer.Unportable(column.Name); stored != "" && s.stored.Index(column.Name) >= 0 {
			return refuse(copyInstead, "its column %q holds %s, which not all readers take", column.Name, stored)
		}
	}
	_, err = conform.NewPlan(f.footer, conform.Target{Schema: s.stored, Mapping: s.Mapping})
	return err
}

// checkColumns fails for a column that other readers would not find or not convert. Not all ignore
// case, and the only conversions that all make are those of type widening.
func (s *shape) checkColumns(table, file delta.Schema) error {
	for _, found := range file {
		index := table.Index(found.Name)
		if index < 0 {
			// A partition column or pandas' index may have the name that a renamed column is stored under.
			storedAs := func(column delta.Field) bool { return strings.EqualFold(column.PhysicalName(s.Mapping), found.Name) }
			if other := slices.IndexFunc(table, storedAs); other >= 0 {
				return fmt.Errorf("readers would take its column %q for the table's %q", found.Name, table[other].Name)
			}
			continue
		}
		if wanted := table[index].PhysicalName(s.Mapping); wanted != found.Name {
			return fmt.Errorf("readers would look for its column %q under the name %q", found.Name, wanted)
		}
		if err := s.checkType(found.Name, table[index].Type, found.Type); err != nil {
			return err
		}
	}
	return nil
}

func (s *shape) checkType(column string, table, file delta.Type) error {
	alike := table.Kind == file.Kind && file.Scale <= table.Scale && file.Precision-file.Scale <= table.Precision-table.Scale
	if !alike && !widens(file.Kind, table.Kind) {
		return fmt.Errorf("not all readers convert its column %q from %s to the table's %s", column, file, table)
	}
	for _, pair := range [][]*delta.Type{{table.Key, file.Key}, {table.Element, file.Element}} {
		if slices.Contains(pair, nil) {
			continue
		}
		if err := s.checkType(column, *pair[0], *pair[1]); err != nil {
			return err
		}
	}
	return s.checkColumns(table.Fields, file.Fields)
}
