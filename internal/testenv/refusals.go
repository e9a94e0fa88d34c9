package testenv

// LogRefusals gives, for each corpus table whose log alone rules it out, words that its error must have.
var LogRefusals = map[string]string{
	"delta-catalog-owned-preview":                                          "only the catalog knows",
	"delta-deltalog-invalid-protocol-version":                              "reader version 99",
	"delta-deltalog-state-reconstruction-from-checkpoint-missing-metadata": "the checkpoint has no metaData action",
	"delta-deltalog-state-reconstruction-without-metadata":                 "the log has no metaData action",
	"delta-versions-not-contiguous":                                        "commit 1 is missing",
	"kernel-crc-malformed":                                                 "no _delta_log with a commit",
	"kernel-table-with-geo":                                                "geospatial",
	"rs-simple_table_features":                                             "reader version 5",
}
