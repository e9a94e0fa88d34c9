package deltaread

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/deltamount/deltamount/internal/delta"
	"github.com/deltamount/deltamount/internal/panics"
	"github.com/deltamount/deltamount/internal/storage"
)

// Any choice of rows from a file of two billion is within both limits.
const (
	maxVectorSize  = 257 << 20
	maxDeletedRows = 1 << 31
)

const (
	portableMagic = 1681511377
	nativeMagic   = 1681511376 // early Databricks releases
)

// ReadDeletionVector returns the positions of a file's deleted rows, after checking the vector's
// size, checksum and cardinality.
func ReadDeletionVector(ctx context.Context, stores *storage.Router, table storage.Location, vector *delta.DeletionVector) (*roaring64.Bitmap, error) {
	name := "the inline deletion vector"
	var data []byte
	var err error
	switch {
	case vector.SizeInBytes < 0 || vector.SizeInBytes > maxVectorSize:
		return nil, fmt.Errorf("a deletion vector of %d bytes is outside the limit of %d MiB", vector.SizeInBytes, maxVectorSize>>20)
	case vector.StorageType == delta.VectorInline:
		data, err = vector.Inline()
	default:
		var path string
		if path, err = vector.Path(); err != nil {
			return nil, fmt.Errorf("invalid deletion vector: %w", err)
		}
		name = "the deletion vector in " + storage.Redact(path)
		data, err = fetchVector(ctx, stores, table, path, vector)
	}
	var rows *roaring64.Bitmap
	if err == nil {
		rows, err = parseVector(data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if count := rows.GetCardinality(); count != uint64(vector.Cardinality) {
		return nil, fmt.Errorf("%s has %d rows, but the log says %d", name, count, vector.Cardinality)
	}
	return rows, nil
}

// fetchVector reads a vector that lies between its length and its checksum.
func fetchVector(ctx context.Context, stores *storage.Router, table storage.Location, path string, vector *delta.DeletionVector) ([]byte, error) {
	at, err := stores.Locate(table, path)
	if err != nil {
		return nil, err
	}
	offset, size := int64(1), int64(vector.SizeInBytes) // a file starts with a version byte
	if vector.Offset != nil {
		offset = int64(*vector.Offset)
	}
	if offset < 0 {
		return nil, errors.New("its offset is negative")
	}
	body, err := stores.Read(ctx, at, offset, 4+size+4)
	var framed []byte
	if err == nil {
		defer body.Close()
		framed, err = io.ReadAll(body)
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, fmt.Errorf("the file is truncated: %w", err)
	case err != nil:
		return nil, err
	case int64(binary.BigEndian.Uint32(framed)) != size:
		return nil, fmt.Errorf("it has %d bytes, but the log says %d", binary.BigEndian.Uint32(framed), size)
	case crc32.ChecksumIEEE(framed[4:4+size]) != binary.BigEndian.Uint32(framed[4+size:]):
		return nil, errors.New("its checksum does not match")
	}
	return framed[4 : 4+size], nil
}

// parseVector reads each 32-bit bitmap itself, since roaring64 allocates for any count it is told.
func parseVector(data []byte) (_ *roaring64.Bitmap, err error) {
	defer panics.Recover(&err, "its bitmap is corrupt")
	var count uint64
	order, isNative := binary.LittleEndian, true
	switch {
	case len(data) >= 12 && order.Uint32(data) == portableMagic:
		count, data, isNative = order.Uint64(data[4:]), data[12:], false
	case len(data) >= 8 && order.Uint32(data) == nativeMagic:
		count, data = uint64(order.Uint32(data[4:])), data[8:]
	case len(data) >= 8 && binary.BigEndian.Uint32(data) == nativeMagic: // the protocol's own example
		count, data = uint64(binary.BigEndian.Uint32(data[4:])), data[8:]
	default:
		return nil, errors.New("it does not start with a known magic number")
	}
	rows := roaring64.New()
	rest := bytes.NewReader(data)
	var total uint64
	for i := range count {
		var high uint32 // in the native format, a length that the bitmap repeats
		low := roaring.New()
		if err = binary.Read(rest, order, &high); err == nil {
			_, err = low.ReadFrom(rest)
		}
		if total += low.GetCardinality(); total > maxDeletedRows {
			return nil, fmt.Errorf("it has more than the limit of %d rows", maxDeletedRows)
		}
		if isNative {
			high = uint32(i)
		}
		if err == nil {
			err = copyRows(rows, high, low)
		}
		if err != nil {
			return nil, fmt.Errorf("its bitmap is corrupt: %w", err)
		}
	}
	return rows, nil
}

// copyRows checks a bitmap as it goes. Bitmap.Validate takes time quadratic in the number of runs.
func copyRows(to *roaring64.Bitmap, high uint32, low *roaring.Bitmap) error {
	next, left := uint64(high)<<32, low.GetCardinality()
	iterator, positions := low.ManyIterator(), make([]uint64, min(left+1, 4096))
	for {
		count := iterator.NextMany64(uint64(high)<<32, positions)
		if count == 0 {
			break
		}
		for _, position := range positions[:count] {
			if position < next {
				return errors.New("its rows are out of order")
			}
			next, left = position+1, left-1
		}
		to.AddMany(positions[:count])
	}
	if left != 0 {
		return errors.New("it miscounts its rows")
	}
	return nil
}
