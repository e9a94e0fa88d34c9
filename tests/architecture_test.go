package tests

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
)

const (
	module = "github.com/deltamount/deltamount/"
	manual = "docs/architecture.md"
)

var project = os.DirFS(testenv.Root())

// outsideTheProgram are the folders that may import anything, and that the program must not import.
var outsideTheProgram = []string{"tests", "internal/testenv", "internal/release"}

// layers reads the packages from the first column of the manual's first table, highest first.
func layers(t *testing.T) []string {
	text, err := fs.ReadFile(project, manual)
	testenv.Check(t, err)
	table := regexp.MustCompile(`(?m)(^\|.*\n)+`).FindString(string(text))
	var names []string
	for row := range strings.Lines(table) {
		for _, name := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(strings.Split(row, "|")[1], -1) {
			names = append(names, strings.Replace(name[1], "main.go", ".", 1))
		}
	}
	return names
}

// layerOf is the place of a package, or else of the nearest one that holds it. It is -1 if there is none.
func layerOf(layers []string, folder string) int {
	for ; ; folder = path.Dir(folder) {
		if place := slices.Index(layers, folder); place >= 0 || path.Dir(folder) == "." {
			return place
		}
	}
}

func TestImportsRunOneWay(t *testing.T) {
	layers := layers(t)
	testenv.Check(t, fs.WalkDir(project, ".", func(name string, _ fs.DirEntry, err error) error {
		if slices.Contains(outsideTheProgram, name) {
			return fs.SkipDir
		}
		if err != nil || path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path.Join(testenv.Root(), name), nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		own := layerOf(layers, path.Dir(name))
		if own < 0 {
			t.Errorf("%s has no row for the package of %s", manual, name)
			return nil
		}
		for _, spec := range file.Imports {
			imported, isOurs := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if isOurs && layerOf(layers, imported) < own {
				t.Errorf("%s imports %s, which is not below it in %s", name, imported, manual)
			}
			if strings.HasPrefix(imported, "github.com/hanwen/go-fuse/") && layers[own] != "fusefs" {
				t.Errorf("%s imports go-fuse, which only fusefs may", name)
			}
		}
		return nil
	}))
}
