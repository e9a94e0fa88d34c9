package tests

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
	"github.com/deltamount/deltamount/tests/harness"
)

// accessUser has ids that need no account.
type accessUser struct{ uid, gid uint32 }

var (
	accessOwner    = accessUser{61001, 61001}
	accessMember   = accessUser{61002, 61100}
	accessStranger = accessUser{61003, 61003}
)

// shell prepares a script in which $1 is a table in a mount, $2 a file that fits it, and $3 deltamount.
func (u accessUser) shell(t *testing.T, script, table, file string) *exec.Cmd {
	command := testenv.Command(t, "sh", "-c", script, "sh", table, file, harness.Binary(t))
	command.SysProcAttr.Credential = &syscall.Credential{Uid: u.uid, Gid: u.gid}
	command.Dir, command.Env = "/", append(command.Env, "LC_ALL=C")
	return command
}

const (
	accessRead   = `cat "$1"/latest/*.parquet "$1"/table.json >/dev/null`
	accessDrop   = `cp "$2" "$1/drop/$(id -u).parquet"`
	accessKeep   = `cp "$2" "$1/drop/.$(id -u)" && chmod 640 "$1/drop/.$(id -u)" && touch -d 2020-01-01 "$1/drop/.$(id -u)"` // as rsync does
	accessStage  = `mkdir "$1/stage/$(id -u)" && cp "$2" "$1/stage/$(id -u)/"`
	accessPeek   = `ls "$1/stage" || ls "$1/rejected" || ls "$1/drop" || cat "$1/stage/job/new.parquet"`
	accessCreate = `mkdir "$1/../new$(id -u)"`
	accessStatus = `"$3" status "$1"`
)

func TestAccessRules(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	type rule struct {
		user            accessUser
		allowed, denied []string
	}
	writes := []string{accessDrop, accessKeep, accessStage, accessPeek, accessCreate}
	for name, c := range map[string]struct {
		flags string
		rules []rule
	}{
		"by default": {"", []rule{
			{accessStranger, nil, append(writes, accessRead, accessStatus)},
		}},
		"others read": {"--allow-other", []rule{
			{accessStranger, []string{accessRead}, append(writes, accessStatus)},
		}},
		"a group drops": {"--allow-other --gid 61100 --drop-mode 0770", []rule{
			{accessMember, append(writes, accessRead), []string{accessStatus}},
			{accessStranger, []string{accessRead}, writes},
		}},
		"a group reads and a user drops": {"--allow-other --uid 61001 --gid 61100 --dir-mode 0550 --file-mode 0440", []rule{
			{accessOwner, append(writes, accessRead), []string{accessStatus}},
			{accessMember, []string{accessRead}, writes},
			{accessStranger, nil, append(writes, accessRead)},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			lake, newFile := serviceLake(t)
			table := harness.Mount(t, lake, strings.Fields(c.flags)...).Path("sales")
			harness.Check(t, os.Mkdir(table+"/stage/job", 0o777))
			testenv.Output(t, testenv.Command(t, "cp", newFile, table+"/stage/job"))
			for _, rule := range c.rules {
				for _, script := range rule.allowed {
					if outcome := harness.Run(t, rule.user.shell(t, script, table, newFile)); outcome.Status != 0 {
						t.Errorf("%v may not %s: %+v", rule.user, script, outcome)
					}
				}
				for _, script := range rule.denied {
					outcome := harness.Run(t, rule.user.shell(t, script, table, newFile))
					if outcome.Status == 0 || !strings.Contains(outcome.Stderr, "Permission denied") && !strings.Contains(outcome.Stderr, "only the user who mounted") {
						t.Errorf("%v is not denied %s: %+v", rule.user, script, outcome)
					}
				}
			}
		})
	}
}

func TestCommitRecordsWhoDropped(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	lake, newFile := serviceLake(t)
	table := harness.Mount(t, lake, "--allow-other", "--gid", "61100", "--drop-mode", "0770").Path("sales")
	testenv.Output(t, accessMember.shell(t, accessDrop, table, newFile))
	harness.WantRows(t, lake+"/sales", serviceBothRows, harness.Deltalake)

	entry, err := os.Open(lake + "/sales/_delta_log/00000000000000000001.json")
	harness.Check(t, err)
	defer entry.Close()
	var first struct{ CommitInfo struct{ UserName string } }
	harness.Check(t, json.NewDecoder(entry).Decode(&first))
	if !strings.Contains(first.CommitInfo.UserName, "61002") {
		t.Errorf("the commit names the user %q", first.CommitInfo.UserName)
	}
}

func TestUserWithoutRootMountsAsksAndUnmounts(t *testing.T) {
	t.Parallel()
	user := harness.NewUnprivileged(t)
	lake, newFile := serviceLake(t)
	testenv.Output(t, testenv.Command(t, "chmod", "-R", "a+rwX", lake))
	const script = `set -e; cd "$HOME"; lake=$1 file=$2 deltamount=$3
		"$deltamount" mount "$lake" mnt --daemon
		trap 'fusermount3 -uzq mnt || true' EXIT
		cp "$file" mnt/sales/drop/
		"$deltamount" status mnt
		"$deltamount" unmount mnt 3<mnt/sales/table.json 2>&1 | grep 'is busy'
		"$deltamount" unmount mnt
		test -z "$(ls mnt)" && test -d .cache/deltamount && test -d .local/state/deltamount/logs`
	command := user.Command("sh", "-c", script, "sh", lake, newFile, harness.Binary(t))
	command.Env = append(command.Env, "HOME="+harness.OpenTempDir(t), "XDG_CACHE_HOME=", "XDG_STATE_HOME=")
	testenv.Output(t, command)
	harness.WantRows(t, lake+"/sales", serviceBothRows, harness.Deltalake)
}
