package deltaread_test

import (
	"encoding/binary"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
)

func serializeVector(t testing.TB, rows ...uint64) []byte {
	bitmap := roaring64.BitmapOf(rows...)
	bitmap.RunOptimize()
	portable, err := bitmap.ToBytes()
	check(t, err)
	return append(binary.LittleEndian.AppendUint32(nil, 1681511377), portable...)
}

func TestInlineVectorOfTheProtocol(t *testing.T) {
	log := open(t, t.TempDir())
	rows, err := deltaread.ReadDeletionVector(t.Context(), log.stores, log.Root(), &delta.DeletionVector{
		StorageType: "i", PathOrInlineDV: "wi5b=000010000siXQKl0rr91000f55c8Xg0@@D72lkbi5=-{L", SizeInBytes: 40, Cardinality: 6,
	})
	if check(t, err); !slices.Equal(rows.ToArray(), []uint64{3, 4, 7, 11, 18, 29}) {
		t.Errorf("got %v", rows)
	}
}

func TestVectorFiles(t *testing.T) {
	want := []uint64{0, 1, 2, 3, 4, 5, 70000, 1 << 33}
	data := serializeVector(t, want...)
	file := binary.BigEndian.AppendUint32([]byte{1}, uint32(len(data)))
	file = binary.BigEndian.AppendUint32(append(file, data...), crc32.ChecksumIEEE(data))
	log := open(t, t.TempDir())
	path := filepath.Join(log.Root().Key, "a%", "deletion_vector_d2c639aa-8816-431a-aaf6-d3fe2512ff61.bin")
	check(t, os.Mkdir(filepath.Dir(path), 0o777))

	type change func(vector *delta.DeletionVector, file *[]byte)
	for cause, changes := range map[string][]change{
		"": {
			func(*delta.DeletionVector, *[]byte) {},
			func(v *delta.DeletionVector, _ *[]byte) { v.Offset = nil },
			func(v *delta.DeletionVector, _ *[]byte) { v.StorageType, v.PathOrInlineDV = "p", "file://"+path },
		},
		"checksum":         {func(_ *delta.DeletionVector, file *[]byte) { (*file)[len(*file)-5]++ }},
		"truncated":        {func(_ *delta.DeletionVector, file *[]byte) { *file = (*file)[:20] }},
		"the log says 9":   {func(v *delta.DeletionVector, _ *[]byte) { v.Cardinality++ }},
		"the log says 12":  {func(v *delta.DeletionVector, _ *[]byte) { v.SizeInBytes = 12 }},
		"limit of 257 MiB": {func(v *delta.DeletionVector, _ *[]byte) { v.SizeInBytes = 1 << 30 }},
		"storage type":     {func(v *delta.DeletionVector, _ *[]byte) { v.StorageType = "z" }},
		"encoded UUID":     {func(v *delta.DeletionVector, _ *[]byte) { v.PathOrInlineDV = "short" }},
	} {
		for _, change := range changes {
			vector := delta.DeletionVector{
				StorageType: "u", PathOrInlineDV: "a%^-aqEH.-t@S}K{vb[*k^", Offset: new(int32(1)),
				SizeInBytes: int32(len(data)), Cardinality: int64(len(want)),
			}
			changed := slices.Clone(file)
			change(&vector, &changed)
			check(t, os.WriteFile(path, changed, 0o666))
			rows, err := deltaread.ReadDeletionVector(t.Context(), log.stores, log.Root(), &vector)
			if cause != "" {
				wantError(t, err, cause)
			} else if check(t, err); !slices.Equal(rows.ToArray(), want) {
				t.Errorf("%+v gave %v", vector, rows)
			}
		}
	}
}

func FuzzVector(f *testing.F) {
	f.Add(serializeVector(f))
	f.Add(serializeVector(f, 1, 9, 70000, 1<<32))
	f.Add(serializeVector(f, 1, 2, 3, 4, 5, 6, 9, 10, 11, 12))
	f.Add(append(serializeVector(f)[:4], 0xff, 0xff, 0xff, 0xff, 0xff, 0, 0, 0))
	f.Fuzz(func(t *testing.T, data []byte) {
		rows, err := deltaread.ParseVector(data)
		if err != nil || rows.GetCardinality() > 1<<20 {
			return
		}
		if positions := rows.ToArray(); !slices.IsSorted(positions) || !rows.Equals(roaring64.BitmapOf(positions...)) {
			t.Errorf("accepted an inconsistent bitmap: %v", rows)
		}
	})
}
