// Release writes the manual pages and shell completions under a share/ folder. The build script
// beside it calls it, and makes the packages.
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"

	"github.com/spf13/cobra/doc"

	"github.com/deltamount/deltamount/mountcmd"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: release SHARE-FOLDER")
	}
	if err := writeShare(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func writeShare(share string) error {
	for _, folder := range []string{"man/man1", "man/man8", "bash-completion/completions", "zsh/vendor-completions", "fish/vendor_completions.d"} {
		if err := os.MkdirAll(filepath.Join(share, folder), 0o755); err != nil {
			return err
		}
	}
	root, helper := mountcmd.NewRootCommand(), mountcmd.NewHelperCommand()
	root.DisableAutoGenTag, helper.DisableAutoGenTag = true, true
	return errors.Join(
		doc.GenManTree(root, &doc.GenManHeader{Section: "1", Source: "deltamount"}, filepath.Join(share, "man/man1")),
		doc.GenManTree(helper, &doc.GenManHeader{Section: "8", Source: "deltamount"}, filepath.Join(share, "man/man8")),
		root.GenBashCompletionFileV2(filepath.Join(share, "bash-completion/completions/deltamount"), true),
		root.GenZshCompletionFile(filepath.Join(share, "zsh/vendor-completions/_deltamount")),
		root.GenFishCompletionFile(filepath.Join(share, "fish/vendor_completions.d/deltamount.fish"), true),
	)
}
