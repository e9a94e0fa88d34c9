//go:build slow

package tests

import (
	"context"
	"debug/elf"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

func freshClone(t *testing.T) string {
	clone := t.TempDir()
	testenv.Output(t, testenv.Command(t, "git", "clone", "--quiet", testenv.Root(), clone))
	return clone
}

// buildIn allows for compiling every dependency.
func buildIn(t *testing.T, dir string, args ...string) {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, "env", args...)
	command.Dir = dir
	testenv.Output(t, command)
}

func TestGoInstallInAFreshClone(t *testing.T) {
	bin := t.TempDir()
	buildIn(t, freshClone(t), "GOBIN="+bin, "go", "install", "-tags", "disable_grpc_modules", ".")
	lake, newFile := serviceLake(t)
	daemon := harness.NewDaemon(t, lake)
	daemon.Program = filepath.Join(bin, "deltamount")
	daemon.Start()
	testenv.Output(t, testenv.Command(t, "cp", newFile, daemon.Path("sales", "drop")))
	harness.WantRows(t, daemon.Path("sales", "latest"), serviceBothRows)
}

// The package is installed in a private mount namespace, on overlays that keep the machine as it is.
const installAndUse = `set -eu
scratch=$1 deb=$2 lake=$3 file=$4
mount -t tmpfs tmpfs "$scratch"
cd "$scratch"
for dir in usr etc var; do
	mkdir $dir $dir.work
	mount -t overlay overlay -o "lowerdir=/$dir,upperdir=$scratch/$dir,workdir=$scratch/$dir.work" /$dir
done
dpkg --install --no-triggers --path-include='*' "$deb"
test -z "$(systemd-analyze verify deltamount@lake.service /usr/share/doc/deltamount/examples/mnt-lake.*mount 2>&1 | grep lake)"
man deltamount-mount | grep -q cache-size
man 8 mount.deltamount | grep -q fstab
bash -c '. /usr/share/bash-completion/completions/deltamount; complete -p deltamount'

mkdir mnt
echo "$lake $scratch/mnt deltamount _netdev,nofail,cache-dir=/var/cache/deltamount,state-dir=/var/lib/deltamount 0 0" >/etc/fstab
trap 'fusermount3 -uzq "$scratch/mnt" || true' EXIT
env -i /usr/bin/mount -a
env -i /usr/bin/mount -a
cp "$file" mnt/sales/drop/
cp -r mnt/sales/latest "$lake/../copy"
deltamount status mnt
umount mnt
dpkg --purge --no-triggers deltamount
test ! -e /usr/sbin/mount.deltamount`

func TestPackagesInstallAndMount(t *testing.T) {
	machine, dist := harness.NewUnprivileged(t), t.TempDir()
	buildIn(t, freshClone(t), "internal/release/build", dist)
	binary, err := elf.Open(filepath.Join(dist, "deltamount"))
	harness.Check(t, err)
	defer binary.Close()
	if slices.ContainsFunc(binary.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the binary is not static")
	}
	debs, _ := filepath.Glob(dist + "/*.deb")
	tarballs, _ := filepath.Glob(dist + "/*.tar.gz")
	if len(debs) != 1 || len(tarballs) != 1 {
		t.Fatalf("the build made %q", harness.Names(t, dist))
	}

	lake, newFile := serviceLake(t)
	testenv.Output(t, machine.RootCommand("sh", "-xc", installAndUse, "sh", t.TempDir(), debs[0], lake, newFile))
	harness.WantRows(t, lake+"/sales", serviceBothRows, harness.Deltalake)
	harness.WantRows(t, filepath.Dir(lake)+"/copy", serviceBothRows)

	fromDeb, fromTarball := t.TempDir(), t.TempDir()
	testenv.Output(t, testenv.Command(t, "dpkg-deb", "--extract", debs[0], fromDeb))
	testenv.Output(t, testenv.Command(t, "tar", "-C", fromTarball, "-xzf", tarballs[0]))
	testenv.Output(t, testenv.Command(t, "diff", "-r", "--no-dereference", fromDeb+"/usr", fromTarball))
	if help := testenv.Output(t, testenv.Command(t, fromTarball+"/sbin/mount.deltamount", "--help")); !strings.Contains(help, "x-systemd") {
		t.Errorf("the tarball's mount helper says %q", help)
	}
}
