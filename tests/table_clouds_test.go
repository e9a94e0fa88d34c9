package tests

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

func TestTableAcrossThreeClouds(t *testing.T) {
	t.Parallel()
	s3, gcs, azure := emulator.New(t, storage.S3), emulator.New(t, storage.GCS), emulator.New(t, storage.Azure)
	c := newTableCLI(t, s3, gcs, azure)
	rows := func(from, to int) string {
		return fmt.Sprintf("SELECT i AS id, 'r' || i // 10 AS region, nullif(i %% 4, 0) AS score FROM range(%d, %d) t(i)", from, to)
	}
	c.run("write", "local", c.parquet("a.parquet", rows(0, 20)), "--partition-by", "region")
	c.run("write", "local", c.parquet("b.parquet", rows(20, 30)))
	table := s3.URL("copy")
	if got := harness.Run(t, c.command("clone", "local", table)); got.Status != 0 || !strings.Contains(got.Stderr, "--allow-ref") {
		t.Fatalf("clone gave %+v, want a hint", got)
	}
	c.refuses("--allow-ref", "cat", table)
	c.flags = append(c.flags, "--allow-ref", c.path("local"))

	c.upload(gcs, "hive/region=r3/a b.parquet", "SELECT * EXCLUDE region FROM ("+rows(30, 40)+")")
	c.upload(azure, "loose/one.parquet", rows(40, 50))
	source := c.tree("local")
	c.says("version 2: imported 20 rows in 2 files", "import", table, gcs.URL("hive"), azure.URL("loose/one.parquet"))
	c.says("no change", "import", table, gcs.URL("hive/region=r3"), azure.URL("loose/"))
	c.says("version 3: deleted 21 rows from 5 files (4 rewritten)", "delete", table, "--where", "score = 1 OR region = 'r1'")
	c.says("version 4: restored version 2", "restore", table, "--version", "2")

	mount := harness.Mount(t, table, c.flags...)
	kept := "FROM (" + rows(0, 50) + ") WHERE (score = 1 OR region = 'r1') IS NOT TRUE"
	for version, sql := range []string{rows(0, 20), rows(0, 30), rows(0, 50), kept, rows(0, 50)} {
		harness.WantRows(t, mount.Path(fmt.Sprint("v", version)), sql)
	}
	if !maps.Equal(c.tree("local"), source) {
		t.Error("the source of the clone was changed")
	}
	for _, bucket := range []*emulator.Bucket{gcs, azure} {
		if slices.ContainsFunc(bucket.Proxy.Requests(), func(r emulator.Request) bool { return r.Op == emulator.Write || r.Op == emulator.Delete }) {
			t.Errorf("%s was written to", bucket.URL(""))
		}
	}

	c.says("version 5: deleted 50 rows", "delete", mount.Path(), "--where", "true")
	harness.WantRows(t, mount.Path("latest"), rows(0, 0))
	c.refuses("use --version", "cat", mount.Path("v2"))
}

func TestFilterOnPickupDateTouchesOnePartition(t *testing.T) {
	t.Parallel()
	gcs := emulator.New(t, storage.GCS)
	c := newTableCLI(t, gcs)
	const trips = `SELECT i AS trip, TIMESTAMPTZ '2026-03-01' + INTERVAL (i * 3) MINUTE AS pickup, pickup::DATE AS pickup_date,
		(i % 6)::INT AS passengers, (i % 7000 / 100)::DECIMAL(8,2) AS fare FROM range(4800) t(i)`
	table := gcs.URL("trips")
	c.says("4,800 rows in 10 files", "write", table, c.parquet("trips.parquet", trips), "--partition-by", "pickup_date")
	touchesOnly := func(what, day string) {
		t.Helper()
		requests := slices.DeleteFunc(gcs.Proxy.Requests(), func(r emulator.Request) bool { return !r.IsData() })
		if len(requests) == 0 || slices.ContainsFunc(requests, func(r emulator.Request) bool { return !strings.Contains(r.Key, "pickup_date="+day) }) {
			t.Errorf("%s made the requests %+v", what, requests)
		}
		gcs.Proxy.Reset()
	}
	gcs.Proxy.Reset()
	for _, where := range []string{"pickup_date = '2026-03-04'", "pickup >= '2026-03-04 06:00' AND pickup < '2026-03-05' AND fare > 17"} {
		c.runInto("out/rows.parquet", "cat", table, "--where", where, "--format", "parquet")
		harness.WantRows(t, c.path("out"), "FROM ("+trips+") WHERE "+where, harness.PyArrow)
		touchesOnly(where, "2026-03-04")
	}
	mount := harness.Mount(t, table, c.flags...)
	if got := harness.Query(t, "SELECT count(trip) AS n FROM '"+mount.Path("latest")+"/pickup_date=2026-03-04.*.parquet'"); got[0] != `{"n":480}` {
		t.Errorf("the mount has %s", got)
	}
	mount.Stop()
	touchesOnly("a query through the mount", "2026-03-04")

	c.says("deleted 480 rows from 1 file (0 rewritten)", "delete", table, "--where", "pickup_date = '2026-03-02'")
	if requests := gcs.Proxy.Requests(); slices.ContainsFunc(requests, func(r emulator.Request) bool { return strings.Contains(r.Key, "pickup_date=") }) {
		t.Errorf("deleting a partition made the requests %+v", requests)
	}
	harness.Check(t, gcs.Download("trips", c.path("copy")))
	c.has("copy", "FROM ("+trips+") WHERE pickup_date <> '2026-03-02'")
}

func TestFailedCommandsCommitNothing(t *testing.T) {
	t.Parallel()
	s3 := emulator.New(t, storage.S3)
	c := newTableCLI(t, s3)
	c.flags = append(c.flags, "--store-timeout", "2s")
	const rows = "SELECT i AS id, 'n' || i AS name FROM range(10) t(i)"
	c.upload(s3, "data/a.parquet", rows)
	c.upload(s3, "more/b.parquet", rows)
	c.run("write", "t", c.parquet("a.parquet", rows))
	c.run("import", "t", s3.URL("data"))
	before := c.tree("t")

	c.refuses(`expected a value, at character 6 ("AND name = 'n1'")`, "delete", "t", "--where", "id < AND name = 'n1'")
	c.refuses(`unknown column "title" (there are "id", "name"), at character 12`, "delete", "t", "--where", "id > 1 AND title = 'n1'")
	c.refuses(`from 10.0 and 0.0: division by zero`, "delete", "t", "--where", "10 / id > 2")
	c.refuses("expected a value", "delete", "t", "--where", "")
	c.refuses("given twice", "delete", "t", "--where", "id = 1", "--where", "id > 0")
	c.refuses("say which rows to delete", "delete", "t")
	c.refuses(`unknown column "title"`, "cat", "t", "--columns", "id,title")
	c.refuses(s3.URL("absent"), "import", "t", s3.URL("more"), s3.URL("absent"))
	c.refuses("not a Delta table", "delete", "absent", "--where", "true")
	c.refuses("version 7", "restore", "t", "--version", "7")

	s3.Proxy.Inject(emulator.Fault{Failure: emulator.Deny})
	c.refuses(s3.URL("more"), "import", "t", s3.URL("more"))
	c.refuses("data/a.parquet", "delete", "t", "--where", "id = 3")
	if !maps.Equal(c.tree("t"), before) {
		t.Errorf("the table was changed: it has %v", slices.Sorted(maps.Keys(c.tree("t"))))
	}
}

func TestImportReadsOnlyFooters(t *testing.T) {
	t.Parallel()
	azure := emulator.New(t, storage.Azure)
	c := newTableCLI(t, azure)
	c.upload(azure, "big/a.parquet", "SELECT i AS id, md5(i::VARCHAR) AS digest FROM range(100000) t(i)")
	c.says("100,000 rows", "import", "t", azure.URL("big"))
	if read := azure.Proxy.Counts().DataBytes; read > 300_000 {
		t.Errorf("the import read %d bytes of a file of 4 MB", read)
	}
	azure.Proxy.Reset()
	if c.says("100,000 -> 100,000", "diff", "t", "v0", "v0"); c.run("cat", "t", "--where", "id > 100000", "--json") != "" || azure.Proxy.Counts().Requests > 0 {
		t.Errorf("the recorded statistics were not enough: %+v", azure.Proxy.Requests())
	}
}

func TestCloneSurvivesLostRepliesAndLeavesNoStaleTable(t *testing.T) {
	t.Parallel()
	s3, gcs := emulator.New(t, storage.S3), emulator.New(t, storage.GCS)
	c := newTableCLI(t, s3, gcs)
	for i := range 3 {
		harness.WriteDelta(t, harness.DeltaWrite{Path: s3.URL("t"), Storage: s3.PeerOptions(), SQL: fmt.Sprint("SELECT ", i, " AS id, 'a b%' AS p"), PartitionBy: []string{"p"}})
	}
	gcs.Proxy.Inject(emulator.Fault{Failure: emulator.Deny, Match: emulator.Request.IsCommit, Skip: 2})
	c.refuses(gcs.URL("copy"), "clone", s3.URL("t"), gcs.URL("copy"))
	gcs.Proxy.Heal()
	gcs.Proxy.Inject(emulator.Fault{Failure: emulator.LoseReply, Match: emulator.Request.IsCommit, Times: 2})
	c.says("version 2: cloned 3 versions", "clone", s3.URL("t"), gcs.URL("copy"))
	c.refuses("already holds", "clone", s3.URL("t"), gcs.URL("copy"))
	harness.WantRows(t, harness.Mount(t, gcs.URL("copy"), c.flags...).Path("latest"), "SELECT i AS id, 'a b%' AS p FROM range(3) t(i)")

	killed := c.command("clone", s3.URL("t"), "cut")
	killed.Env = append(killed.Env, "DELTAMOUNT_FAULT=kill clone.start 1")
	harness.Run(t, killed)
	c.refuses("version 2", "cat", "cut")
}
