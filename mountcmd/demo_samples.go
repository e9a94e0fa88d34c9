package mountcmd

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"
	"uuid"

	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/arrow-go/v18/parquet/compress"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/conform"
	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/parquetwrite"
)

var sampleProducts = []string{"coffee", "tea", "cocoa", "juice"}

// writeSamples fills home/lake with tables that have some history, and home with two files to drop.
func writeSamples(ctx context.Context, home string) error {
	stores, err := storage.NewRouter(storage.Config{})
	if err != nil {
		return err
	}
	logs := deltaread.NewCache(16 << 20)
	commit := func(name string, write parquetwrite.Write, rows sampleRows) error {
		data, err := rows.parquet()
		if err != nil {
			return err
		}
		root := storage.Location{Scheme: storage.Local, Key: filepath.Join(home, "lake", name)}
		table := parquetwrite.NewTable(stores, deltaread.NewLog(stores, root, logs), parquetwrite.Options{TempDir: home})
		write.ID = uuid.NewV4().String()
		write.Inputs = []parquetwrite.Input{{Name: name, Data: bytes.NewReader(data), Size: int64(len(data))}}
		_, err = table.Write(ctx, write)
		return err
	}
	save := func(name string, rows sampleRows) error {
		data, err := rows.parquet()
		if err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(home, name), data, 0o644)
	}
	byCity := parquetwrite.Write{Mode: parquetwrite.Append, PartitionBy: []string{"city"}}
	return errors.Join(
		commit("sales", parquetwrite.Write{Mode: parquetwrite.Append}, sampleSales(0)),
		commit("sales", parquetwrite.Write{Mode: parquetwrite.Append}, sampleSales(1)),
		commit("sales", parquetwrite.Write{Mode: parquetwrite.Append}, sampleSales(2)),
		commit("weather", byCity, sampleWeather(0)),
		commit("weather", byCity, sampleWeather(1)),
		commit("prices", parquetwrite.Write{Mode: parquetwrite.Append}, samplePrices(2.5)),
		commit("prices", parquetwrite.Write{Mode: parquetwrite.Overwrite}, samplePrices(3)),
		save("new-sales.parquet", sampleSales(3)),
		save("wrong-shape.parquet", sampleWeather(0)),
	)
}

// sampleRows are rows as JSON objects.
type sampleRows struct {
	columns delta.Schema
	rows    []string
}

func (s *sampleRows) column(name, kind string) {
	s.columns = append(s.columns, delta.Field{Name: name, Type: delta.ParsePrimitive(kind), Nullable: true})
}

func (s sampleRows) parquet() ([]byte, error) {
	text := strings.NewReader("[" + strings.Join(s.rows, ",") + "]")
	batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, conform.ArrowSchema(s.columns), text)
	if err != nil {
		return nil, err
	}
	var file bytes.Buffer
	writer, err := conform.NewWriter(&file, s.columns, delta.MappingNone, compress.Codecs.Snappy)
	if err != nil {
		return nil, err
	}
	err = errors.Join(writer.Write(batch), writer.Close())
	return file.Bytes(), err
}

// sampleDay counts from three days ago, so that the file to drop holds today's sales.
func sampleDay(day int) string { return time.Now().AddDate(0, 0, day-3).Format(time.DateOnly) }

func sampleSales(day int) (s sampleRows) {
	s.column("order_id", "long")
	s.column("day", "date")
	s.column("product", "string")
	s.column("quantity", "integer")
	for i := range 100 {
		s.rows = append(s.rows, fmt.Sprintf(`{"order_id": %d, "day": %q, "product": %q, "quantity": %d}`,
			100*day+i+1, sampleDay(day), sampleProducts[rand.N(len(sampleProducts))], 1+rand.N(5)))
	}
	return s
}

func sampleWeather(day int) (s sampleRows) {
	s.column("city", "string")
	s.column("day", "date")
	s.column("hour", "integer")
	s.column("celsius", "double")
	for i, city := range []string{"Oslo", "Lisbon", "Nairobi"} {
		for hour := range 24 {
			s.rows = append(s.rows, fmt.Sprintf(`{"city": %q, "day": %q, "hour": %d, "celsius": %.1f}`,
				city, sampleDay(day), hour, float64(8*i+min(hour, 24-hour))+rand.Float64()))
		}
	}
	return s
}

func samplePrices(lowest float64) (s sampleRows) {
	s.column("product", "string")
	s.column("price", "decimal(6,2)")
	for i, product := range sampleProducts {
		s.rows = append(s.rows, fmt.Sprintf(`{"product": %q, "price": "%.2f"}`, product, lowest+0.25*float64(i)))
	}
	return s
}
