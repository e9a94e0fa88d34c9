package parquetwrite

import (
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/deltamount/deltamount/internal/delta"
)

const highWaterMarkKey = "delta.identity.highWaterMark"

// identity hands out the values of an identity column. The last one goes into the schema, so two
// writers that drew the same values conflict, and the loser draws again.
type identity struct {
	index       int
	name        string
	start, step int64
	explicit    bool // whether input may bring its own values

	mu    sync.Mutex
	mark  *int64 // the last value handed out
	moved bool
}

func findIdentities(definition *delta.Definition) ([]*identity, error) {
	if !definition.Protocol.Supports("identityColumns") {
		return nil, nil
	}
	var found []*identity
	for index, column := range definition.Schema {
		start, ok := column.Metadata["delta.identity.start"]
		if !ok {
			continue
		}
		id := &identity{index: index, name: column.Name, explicit: string(column.Metadata["delta.identity.allowExplicitInsert"]) == "true"}
		err := errors.Join(json.Unmarshal(start, &id.start), json.Unmarshal(column.Metadata["delta.identity.step"], &id.step))
		if mark, ok := column.Metadata[highWaterMarkKey]; ok {
			err = errors.Join(err, json.Unmarshal(mark, &id.mark))
		}
		if err != nil || id.step == 0 || column.Type.Kind != delta.Long {
			return nil, refuse(useAnotherWriter, "the identityColumns settings of column %q are not valid", column.Name)
		}
		found = append(found, id)
	}
	return found, nil
}

// draw returns the next count values of the form start + k*step that lie beyond the mark.
func (id *identity) draw(count int64) (arrow.Array, error) {
	id.mu.Lock()
	defer id.mu.Unlock()
	start, step, k := big.NewInt(id.start), big.NewInt(id.step), new(big.Int)
	if id.mark != nil {
		if passed := new(big.Int).Sub(big.NewInt(*id.mark), start); passed.Sign()*step.Sign() >= 0 {
			k.Quo(passed, step).Add(k, big.NewInt(1))
		}
	}
	last := k.Add(k, big.NewInt(count-1))
	if last.Mul(last, step).Add(last, start); !last.IsInt64() {
		return nil, refuse("", "the identity column %q has run out of values", id.name)
	}
	values := make([]int64, count)
	for i, value := count-1, last.Int64(); i >= 0; i, value = i-1, value-id.step {
		values[i] = value
	}
	id.mark, id.moved = new(last.Int64()), true
	builder := array.NewInt64Builder(memory.DefaultAllocator)
	builder.AppendValues(values, nil)
	return builder.NewArray(), nil
}

func (id *identity) isBehind(mark int64) bool {
	return id.mark == nil || cmp.Compare(mark, *id.mark) == cmp.Compare(id.step, 0)
}

// keepIdentityMarks takes the further of two marks. That is the older one if the table was replaced.
func (s *shape) keepIdentityMarks(newer *shape) {
	for _, id := range s.identities {
		for _, kept := range newer.identities {
			same := s.Schema[id.index].PhysicalName(s.Mapping) == newer.Schema[kept.index].PhysicalName(newer.Mapping)
			if same && kept.mark != nil && id.isBehind(*kept.mark) {
				id.mark, id.moved = kept.mark, true
			}
		}
	}
}

// withIdentityMarks is the definition to commit.
func (s *shape) withIdentityMarks() (*delta.Definition, error) {
	if !slices.ContainsFunc(s.identities, func(id *identity) bool { return id.moved }) {
		return s.Definition, nil
	}
	schema := slices.Clone(s.Schema)
	for _, id := range s.identities {
		if column := &schema[id.index]; id.moved {
			column.Metadata = maps.Clone(column.Metadata)
			column.Metadata[highWaterMarkKey] = json.RawMessage(strconv.FormatInt(*id.mark, 10))
		}
	}
	return withSchema(s.Protocol, s.Metadata, schema)
}
