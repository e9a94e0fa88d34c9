package parquetwrite

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/apache/arrow-go/v18/parquet/compress"
)

var codecs = map[string]compress.Compression{
	"none": compress.Codecs.Uncompressed, "uncompressed": compress.Codecs.Uncompressed,
	"snappy": compress.Codecs.Snappy, "gzip": compress.Codecs.Gzip, "brotli": compress.Codecs.Brotli,
	"lz4": compress.Codecs.Lz4Raw, "lz4_raw": compress.Codecs.Lz4Raw, "zstd": compress.Codecs.Zstd,
}

// Validate fails if an option has no meaning.
func (o Options) Validate() error {
	if _, ok := codecs[strings.ToLower(o.Compression)]; !ok && o.Compression != "" {
		return fmt.Errorf("unknown compression %q: use none, snappy, gzip, brotli, lz4 or zstd", o.Compression)
	}
	return nil
}

// Codec is that of Compression, or else the one that a table's properties name, or else Snappy.
func (o Options) Codec(properties map[string]string) compress.Compression {
	if codec, ok := codecs[strings.ToLower(cmp.Or(o.Compression, properties["delta.parquet.compression.codec"]))]; ok {
		return codec
	}
	return compress.Codecs.Snappy
}
