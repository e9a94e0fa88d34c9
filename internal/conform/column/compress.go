package column

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/andybalholm/brotli"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/deltamount/deltamount/internal/conform/format"
)

// Compression is a codec and how hard it tries.
type Compression uint8

// The ways to compress a page that is written.
const (
	NoCompression Compression = iota
	Snappy
	LZ4
	Gzip
	Brotli
	FastZstd
	Zstd      // in larger pages
	TightZstd // also tries other encodings
)

// CompressionLike is the fastest compression that does about as well as a stored chunk's codec.
func CompressionLike(codec format.Codec) Compression {
	switch codec {
	case format.Uncompressed:
		return NoCompression
	case format.Snappy:
		return Snappy
	case format.Zstd, format.HadoopLZ4, format.LZ4Raw:
		return FastZstd
	default:
		return Zstd
	}
}

var codecs = [...]format.Codec{
	NoCompression: format.Uncompressed, Snappy: format.Snappy, LZ4: format.LZ4Raw, Gzip: format.Gzip, Brotli: format.Brotli,
	FastZstd: format.Zstd, Zstd: format.Zstd, TightZstd: format.Zstd,
}

// CompressionOf is the fastest compression with exactly this codec.
func CompressionOf(codec format.Codec) (Compression, bool) {
	index := slices.Index(codecs[:], codec)
	return Compression(index), index >= 0
}

func zstdEncoders(level zstd.EncoderLevel) *sync.Pool {
	return &sync.Pool{New: func() any {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(level), zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false),
			zstd.WithZeroFrames(true), zstd.WithAllLitEntropyCompression(true), zstd.WithWindowSize(2<<20)) // the options are valid
		return encoder
	}}
}

var encoders = [...]*sync.Pool{
	FastZstd:  zstdEncoders(zstd.SpeedFastest),
	Zstd:      zstdEncoders(zstd.SpeedDefault),
	TightZstd: zstdEncoders(zstd.SpeedBestCompression),
}

// compress returns src compressed, in buffer's memory if that is enough.
func (c Compression) compress(buffer, src []byte) []byte {
	if len(src) >= HugePage {
		buffer = withRoom(buffer[:0], len(src)+len(src)/128) // or the encoder would grow it step by step
	}
	switch c {
	case NoCompression:
		return append(buffer[:0], src...)
	case Snappy:
		return s2.EncodeSnappy(resize(buffer, s2.MaxEncodedLen(len(src))), src)
	case LZ4, Gzip, Brotli:
		codec, _ := compress.GetCodec(compress.Compression(codecs[c])) // the library has all three
		return codec.Encode(buffer[:0], src)
	default:
		encoder := encoders[c].Get().(*zstd.Encoder)
		if len(src) < HugePage {
			defer encoders[c].Put(encoder)
		}
		return encoder.EncodeAll(src, buffer[:0])
	}
}

var zstdDecoders = sync.Pool{New: func() any {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true)) // the options are valid
	return decoder
}}

var errWrongSize = errors.New("its size is not the declared one")

// zstdSlack is spare capacity that lets the decoder copy in whole words.
const zstdSlack = 32

// decompress fills dst exactly, and never allocates on the word of src.
func decompress(codec format.Codec, dst, src []byte) error {
	switch codec {
	case format.Snappy:
		if size, err := s2.DecodedLen(src); err != nil || size != len(dst) {
			return errWrongSize
		}
		_, err := s2.Decode(dst, src)
		return err
	case format.Zstd:
		decoder := zstdDecoders.Get().(*zstd.Decoder)
		if len(dst) < HugePage { // it holds on to its last input
			defer zstdDecoders.Put(decoder)
		}
		decoded, err := decoder.DecodeAll(src, dst[:0])
		if err == nil && len(decoded) != len(dst) {
			return errWrongSize
		}
		if err == nil && &decoded[0] != &dst[0] {
			copy(dst, decoded)
		}
		return err
	case format.Gzip:
		stream, err := gzip.NewReader(bytes.NewReader(src))
		if err != nil {
			return err
		}
		return readExactly(stream, dst)
	case format.Brotli:
		return readExactly(brotli.NewReader(bytes.NewReader(src)), dst)
	case format.HadoopLZ4:
		if decompressHadoop(dst, src) {
			return nil
		}
		fallthrough // early C++ writers put raw blocks under this codec
	case format.LZ4Raw:
		size, err := lz4.UncompressBlock(src, dst)
		if err == nil && size != len(dst) {
			return errWrongSize
		}
		return err
	case format.LZO:
		return errors.New("LZO is not supported")
	default:
		return fmt.Errorf("codec %d is not supported", codec)
	}
}

// readExactly reads on to the stream's end, where its checksum is.
func readExactly(stream io.Reader, dst []byte) error {
	if _, err := io.ReadFull(stream, dst); err != nil {
		return err
	}
	if _, err := io.ReadFull(stream, make([]byte, 1)); !errors.Is(err, io.EOF) {
		return errors.Join(err, errWrongSize)
	}
	return nil
}

// decompressHadoop reads frames of a decompressed size and one or more blocks, each after its size.
func decompressHadoop(dst, src []byte) bool {
	for frameLeft := 0; len(dst) > 0; {
		if frameLeft == 0 && len(src) >= 4 {
			frameLeft, src = int(binary.BigEndian.Uint32(src)), src[4:]
		}
		if len(src) < 4 || frameLeft > len(dst) || int(binary.BigEndian.Uint32(src)) > len(src)-4 {
			return false
		}
		end := 4 + binary.BigEndian.Uint32(src)
		size, err := lz4.UncompressBlock(src[4:end], dst[:frameLeft])
		if err != nil {
			return false
		}
		dst, src, frameLeft = dst[size:], src[end:], frameLeft-size
	}
	return true
}
