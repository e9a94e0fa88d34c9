package column

import (
	"github.com/deltamount/deltamount/internal/conform/format"
)

// Constant makes a chunk, in a few bytes, of one value in every row. The leaf must not be repeated
// above the definition level def; value is used if that is the leaf's highest.
func Constant(leaf *format.Node, def uint8, value []byte, rows int) (format.Chunk, []byte) {
	chunk := format.Chunk{NumValues: int64(rows)}
	var pages, body []byte
	addPage := func(kind format.PageType, encoding format.Encoding, count int, body []byte) {
		size := int32(len(body))
		header := format.PageHeader{Type: kind, Encoding: encoding, NumValues: int32(count), Size: size, UncompressedSize: size}
		pages = append(header.Append(pages), body...)
		chunk.Encodings.Add(encoding)
	}
	addRun := func(level, highest uint8) {
		if highest > 0 {
			body = appendPrefixed(body, func(dst []byte) []byte { return appendRun(dst, uint64(level), rows, levelWidth(highest)) })
		}
	}
	addRun(0, leaf.MaxRep)
	addRun(def, leaf.MaxDef)
	chunk.Encodings.Add(format.RLE)
	switch {
	case def < leaf.MaxDef:
		chunk.Stats.Nulls = int64(rows)
		addPage(format.DataPage, format.Plain, rows, body)
	case leaf.Physical == format.Boolean: // readers have no dictionaries for these
		addRun(value[0], 1)
		addPage(format.DataPage, format.RLE, rows, body)
	default:
		dictionary := Values{Width: leaf.Width()}
		dictionary.Append(value)
		addPage(format.DictionaryPage, format.Plain, 1, dictionary.Data)
		chunk.DictionarySize = int64(len(pages))
		addPage(format.DataPage, format.RLEDictionary, rows, appendRun(append(body, 1), 0, rows, 1))
	}
	chunk.Size, chunk.UncompressedSize = int64(len(pages)), int64(len(pages))
	return chunk, pages
}
