package delta

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// ErrUnsupported marks a valid table that needs something this program lacks.
var ErrUnsupported = errors.New("not supported")

// The protocol versions from which features are listed by name.
const (
	FeaturesReaderVersion = 3
	FeaturesWriterVersion = 7
)

type feature struct {
	// The protocol versions that imply the feature; zero if it only exists by name.
	legacyReader, legacyWriter int
	// Why the feature is refused; empty if it is honoured.
	noRead, noWrite string
}

const onlyTheCatalogKnows = "only the catalog knows which commits are part of the table"

var features = map[string]feature{
	"appendOnly":          {legacyWriter: 2},
	"invariants":          {legacyWriter: 2},
	"checkConstraints":    {legacyWriter: 3},
	"changeDataFeed":      {legacyWriter: 4},
	"generatedColumns":    {legacyWriter: 4},
	"columnMapping":       {legacyReader: 2, legacyWriter: 5},
	"identityColumns":     {legacyWriter: 6},
	"deletionVectors":     {},
	"timestampNtz":        {},
	"v2Checkpoint":        {},
	"vacuumProtocolCheck": {},
	"typeWidening":        {},
	"variantType":         {},
	"variantShredding":    {},
	"collations":          {},
	"domainMetadata":      {},
	"rowTracking":         {},
	"clustering":          {},
	"inCommitTimestamp":   {},
	"allowColumnDefaults": {},
	"icebergCompatV1":     {},
	"icebergCompatV2":     {},
	// This restricts only log cleanup, and checkpoints of old versions. Neither is done here.
	"checkpointProtection":        {},
	"materializePartitionColumns": {},
	"catalogManaged":              {noRead: onlyTheCatalogKnows, noWrite: onlyTheCatalogKnows},
	"catalogOwned":                {noRead: onlyTheCatalogKnows, noWrite: onlyTheCatalogKnows},
	"geospatial":                  {noRead: "geometry and geography columns cannot be served", noWrite: "it cannot be read"},
}

func canonicalFeature(name string) string { return strings.TrimSuffix(name, "-preview") }

// Supports reports whether the protocol has a feature, by name, as a preview, or by its version.
func (p Protocol) Supports(name string) bool {
	named := func(listed string) bool { return canonicalFeature(listed) == name }
	if slices.ContainsFunc(p.ReaderFeatures, named) || slices.ContainsFunc(p.WriterFeatures, named) {
		return true
	}
	known := features[name]
	implies := func(version, since, namedFrom int) bool { return since > 0 && since <= version && version < namedFrom }
	return implies(p.MinReaderVersion, known.legacyReader, FeaturesReaderVersion) ||
		implies(p.MinWriterVersion, known.legacyWriter, FeaturesWriterVersion)
}

// With returns a protocol that has a feature which both readers and writers need. The features that
// an older version implied are kept, by name.
func (p Protocol) With(name string) Protocol {
	if p.Supports(name) {
		return p
	}
	readers, writers := slices.Clone(p.ReaderFeatures), slices.Clone(p.WriterFeatures)
	for _, implied := range slices.Sorted(maps.Keys(features)) {
		if !p.Supports(implied) || features[implied].legacyWriter == 0 {
			continue
		}
		if !slices.Contains(writers, implied) {
			writers = append(writers, implied)
		}
		if features[implied].legacyReader > 0 && !slices.Contains(readers, implied) {
			readers = append(readers, implied)
		}
	}
	return Protocol{FeaturesReaderVersion, FeaturesWriterVersion, append(readers, name), append(writers, name)}
}

// CheckReadable names what a reader would need and this program lacks.
func (p Protocol) CheckReadable() error {
	return checkProtocol("reader", p.MinReaderVersion, FeaturesReaderVersion, p.ReaderFeatures,
		func(f feature) string { return f.noRead })
}

// CheckWritable names what a writer would need and this program lacks.
func (p Protocol) CheckWritable() error {
	return checkProtocol("writer", p.MinWriterVersion, FeaturesWriterVersion, p.WriterFeatures,
		func(f feature) string { return f.noWrite })
}

func checkProtocol(role string, version, newest int, names []string, refusal func(feature) string) error {
	if version > newest {
		return fmt.Errorf("%s version %d is %w (the newest known is %d)", role, version, ErrUnsupported, newest)
	}
	for _, name := range names {
		known, ok := features[canonicalFeature(name)]
		if !ok {
			return fmt.Errorf("the %s feature %q is %w", role, name, ErrUnsupported)
		}
		if why := refusal(known); why != "" {
			return fmt.Errorf("the %s feature %q is %w: %s", role, name, ErrUnsupported, why)
		}
	}
	return nil
}
