package delta

import (
	"encoding/json"
	"fmt"
)

// checkTypeChanges refuses a history of types that files could not be converted along.
func checkTypeChanges(field Field) error {
	recorded, ok := field.Metadata[TypeChangesKey]
	if !ok {
		return nil
	}
	var changes []struct{ FromType, ToType string }
	if err := json.Unmarshal(recorded, &changes); err != nil {
		return fmt.Errorf("invalid %s: %w", TypeChangesKey, err)
	}
	for _, change := range changes {
		if change.FromType != change.ToType && !widens(ParsePrimitive(change.FromType), ParsePrimitive(change.ToType)) {
			return fmt.Errorf("the change of type from %s to %s is %w", change.FromType, change.ToType, ErrUnsupported)
		}
	}
	return nil
}

func widens(from, to Type) bool {
	fromBits, toBits := integerBits[from.Kind], integerBits[to.Kind]
	switch {
	case to.Kind == Decimal && from.Kind == Decimal:
		return to.Scale >= from.Scale && to.Precision-to.Scale >= from.Precision-from.Scale
	case to.Kind == Decimal && from.Kind == Long:
		return to.Precision-to.Scale >= 20
	case to.Kind == Decimal:
		return fromBits > 0 && to.Precision-to.Scale >= 10
	case to.Kind == Double:
		return from.Kind == Float || fromBits > 0 && from.Kind != Long
	case to.Kind == TimestampNTZ:
		return from.Kind == Date
	default:
		return fromBits > 0 && fromBits < toBits
	}
}
