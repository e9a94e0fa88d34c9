package tests

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/deltamount/deltamount/internal/storage"
	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/internal/testenv/emulator"
	"github.com/deltamount/deltamount/tests/harness"
)

// salesParquet is a Parquet file of salesRows.
func salesParquet(t *testing.T, first, end int) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "rows.parquet")
	harness.WriteParquet(t, path, salesRows(first, end))
	content, err := os.ReadFile(path)
	harness.Check(t, err)
	return content
}

// wantStoredRows has deltalake read a copy of a table in a bucket.
func wantStoredRows(t *testing.T, bucket *emulator.Bucket, table, sql string) {
	t.Helper()
	copied := t.TempDir()
	harness.Check(t, bucket.Download(table, copied))
	harness.WantRows(t, copied, sql, harness.Deltalake)
}

func TestTablesAndFoldersMountFromEachCloud(t *testing.T) {
	t.Parallel()
	lake, dropped, other := newSalesLake(t, "region"), salesParquet(t, 105, 110), t.TempDir()
	harness.WriteDelta(t, harness.DeltaWrite{Path: other, SQL: salesRows(7, 9)})
	emulator.EachCloud(t, func(t *testing.T, bucket *emulator.Bucket) {
		const awkward = "50% #1?"
		harness.Check(t, errors.Join(bucket.Upload(lake, ""), bucket.Upload(other, awkward+"/other")))
		folder := mountWithEnv(t, bucket, bucket.URL(""))
		wantListing(t, folder.Dir, awkward, "sales")
		harness.WantRows(t, folder.Path("sales", "v1"), salesRows(0, 20))
		harness.WantRows(t, folder.Path(awkward, "other", "latest"), salesRows(7, 9), harness.PyArrow)

		table := harness.Mount(t, map[storage.Scheme]string{
			storage.S3:    "s3a://" + bucket.Name + "/sales/",
			storage.GCS:   "gcs://" + bucket.Name + "/sales",
			storage.Azure: "wasbs://" + bucket.Name + "@" + emulator.AzureAccount + ".blob.core.windows.net/sales",
		}[bucket.Scheme], "--config", emulator.ConfigFile(t, emulator.Config(bucket)))
		harness.Check(t, os.WriteFile(table.Path("drop", "new.parquet"), dropped, 0o644))
		harness.WantRows(t, folder.Path("sales", "latest"), salesRows(100, 110), harness.PyArrow)
		wantStoredRows(t, bucket, "sales", salesRows(100, 110))

		harness.Check(t, errors.Join(bucket.RemoveAll("sales"), bucket.Upload(other, "sales")))
		harness.WantRows(t, table.Path("latest"), salesRows(7, 9), harness.PyArrow)
	})
}

func TestDropsToAStoreThatIgnoresTheConditionAreRefused(t *testing.T) {
	t.Parallel()
	bucket := emulator.New(t, storage.S3)
	harness.Check(t, bucket.Upload(newSalesLake(t), ""))
	bucket.Proxy.Inject(emulator.Fault{Failure: emulator.IgnoreCondition})
	mount := mountWithEnv(t, bucket, bucket.URL("sales"))
	before, err := bucket.Keys("sales")
	harness.Check(t, err)

	if err := os.WriteFile(mount.Path("drop", "new.parquet"), salesParquet(t, 105, 110), 0o644); err == nil {
		t.Error("the drop was taken")
	}
	if reason, err := os.ReadFile(mount.Path("rejected", "new.parquet.reason.txt")); !strings.Contains(string(reason), "create-if-absent") {
		t.Errorf("the reason is %q, %v", reason, err)
	}
	if after, err := bucket.Keys("sales"); len(after) != len(before) {
		t.Errorf("the table has %q, %v", after, err)
	}
	harness.WantRows(t, mount.Path("latest"), salesRows(100, 105), harness.PyArrow)
}

func TestSecretsNeverShow(t *testing.T) {
	t.Parallel()
	azure, s3 := emulator.New(t, storage.Azure), emulator.New(t, storage.S3)
	token, err := azure.SASToken()
	harness.Check(t, err)
	_, signature, _ := strings.Cut(token, "sig=")
	signature, _, _ = strings.Cut(signature, "&")
	config := emulator.Config(azure, s3)
	config.Stores[0].AccountKey, config.Stores[0].SASToken = "", storage.Secret(token)

	table := newHandMadeTable(t)
	table.add(table.store(s3, "a.parquet", 0), 0)
	table.commit()
	table.add("az://"+azure.Name+"/a.parquet?"+token, 1)
	table.add("s3a://"+emulator.S3KeyID+":"+emulator.S3Secret+"@"+s3.Name, 2)
	table.commit()
	harness.Check(t, azure.Upload(table.Dir, "t"))
	flags := []string{"--config", emulator.ConfigFile(t, config), "--log-level", "debug", "--store-timeout", "2s"}
	mount := harness.Mount(t, azure.URL("t"), flags...)

	var shown strings.Builder
	show := func(args ...string) {
		outcome := harness.Run(t, harness.Deltamount(t, args...))
		shown.WriteString(outcome.Stdout + outcome.Stderr)
	}
	s3.Proxy.Inject(emulator.Fault{Failure: emulator.Deny})
	for _, name := range harness.Names(t, mount.Path("v1")) {
		if _, err := os.ReadFile(mount.Path("v1", name)); !errors.Is(err, syscall.EIO) {
			t.Errorf("reading %s: %v", name, err)
		}
		shown.WriteString(name + allXattrs(t, mount.Path("v1", name)))
	}
	shown.WriteString(allXattrs(t, mount.Dir) + allXattrs(t, mount.Path("v1")))
	show(append([]string{"diff", azure.URL("t"), "v0", "v1", "--json"}, flags...)...)
	show("mount", azure.URL("t?"+token), filepath.Join(t.TempDir(), "mnt"), flags[0], flags[1])
	show("history", azure.URL("t?"+token), flags[0], flags[1])

	azure.Proxy.Inject(emulator.Fault{Failure: emulator.Disconnect})
	if _, err := os.ReadDir(mount.Path("latest")); err == nil {
		t.Error("latest was listed with no store")
	}
	description, _ := os.ReadFile(mount.Path("table.json")) // it may fail or give the error
	show("status", mount.Dir)
	shown.WriteString(string(description) + mount.Log())

	for _, secret := range []string{signature[:20], emulator.S3Secret} {
		if at := strings.Index(strings.ToLower(shown.String()), strings.ToLower(secret)); at >= 0 {
			t.Errorf("a secret shows after: %s", shown.String()[max(0, at-300):at])
		}
	}
	for _, cause := range []string{"must not hold credentials", "403", "the connection failed"} {
		if !strings.Contains(mount.Log(), cause) {
			t.Errorf("the log lacks %q", cause)
		}
	}
}

func allXattrs(t *testing.T, path string) (text string) {
	t.Helper()
	buffer := make([]byte, 64<<10)
	n, err := syscall.Listxattr(path, buffer)
	harness.Check(t, err)
	for name := range strings.FieldsFuncSeq(string(buffer[:n]), func(r rune) bool { return r == 0 }) {
		if n, err := syscall.Getxattr(path, name, buffer); err == nil {
			text += string(buffer[:n])
		}
	}
	return text
}

func TestEmptyCloudSourceIsMountedAndReported(t *testing.T) {
	t.Parallel()
	bucket := emulator.New(t, storage.GCS)
	dir := harness.NewDaemon(t, "").Dir
	mount := harness.Deltamount(t, "mount", bucket.URL("slaes"), dir, "--daemon")
	mount.Env = append(mount.Env, bucket.Env()...)
	outcome := harness.Run(t, mount)
	testenv.Output(t, harness.Deltamount(t, "unmount", dir))
	if outcome.Status != 0 || !strings.Contains(outcome.Stderr, "slaes is empty: check its spelling") {
		t.Errorf("got %+v", outcome)
	}
}
