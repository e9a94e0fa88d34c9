package rowformat

import (
	"github.com/apache/arrow-go/v18/arrow"

	"github.com/deltamount/deltamount/internal/delta"
)

func csvHeader(schema delta.Schema) []byte {
	var out []byte
	for j, field := range schema {
		if j > 0 {
			out = append(out, ',')
		}
		out = quoteCSV(append(out, field.Name...), len(out))
	}
	return append(out, '\n')
}

// csvLines writes null as nothing and the empty string as "", as PostgreSQL does.
func csvLines(schema delta.Schema, columns []arrow.Array) encoder {
	fields := make([]encoder, len(schema))
	for j, field := range schema {
		bare := plain(field.Type, columns[j])
		present := bare
		switch field.Type.Kind {
		case delta.String, delta.Binary, delta.Variant, delta.Struct, delta.Array, delta.Map:
			present = func(out []byte, i int) []byte { return quoteCSV(bare(out, i), len(out)) }
		}
		fields[j] = orNull(columns[j], "", present)
	}
	return func(out []byte, i int) []byte {
		for j, field := range fields {
			if j > 0 {
				out = append(out, ',')
			}
			out = field(out, i)
		}
		return out
	}
}

// quoteCSV quotes the field that runs from start to the end of out, if it must be.
func quoteCSV(out []byte, start int) []byte {
	field := out[start:]
	needed := len(field) == 0 || field[0] == ' ' || field[len(field)-1] == ' '
	for _, c := range field {
		if c <= ',' && (c < ' ' || c == ',' || c == '"') {
			needed = true
			break
		}
	}
	if !needed {
		return out
	}
	end := len(out)
	out = append(out, '"')
	for _, c := range field {
		if out = append(out, c); c == '"' {
			out = append(out, c)
		}
	}
	return append(append(out[:start], out[end:]...), '"')
}
