package snapshot

import (
	"fmt"

	"github.com/deltamount/deltamount/deltaread"
	"github.com/deltamount/deltamount/internal/delta"
)

// hiveTree holds a version's col=value directories by path: "" for the top, else "a=1/b=2/".
type hiveTree map[string]*hiveDir

// hiveDir holds either subdirectories or files.
type hiveDir struct {
	subdirs []string
	files   []deltaread.File
}

func newHiveTree(v *view) (hiveTree, error) {
	columns := partitionColumns(v.state.Definition)
	tree := hiveTree{"": {}}
	for file := range v.files() {
		path, dir := "", tree[""]
		for _, column := range columns {
			name, err := hiveName(column, file)
			if err != nil {
				return nil, fmt.Errorf("version %d has no hive view, so read the flat one: %w", v.state.Version, err)
			}
			path += name + "/"
			child := tree[path]
			if child == nil {
				child = &hiveDir{}
				tree[path], dir.subdirs = child, append(dir.subdirs, name)
			}
			dir = child
		}
		dir.files = append(dir.files, file)
	}
	return tree, nil
}

func hiveName(column partitionColumn, file deltaread.File) (string, error) {
	text, ok := file.PartitionValues().Lookup(column.physicalName)
	if !ok {
		return "", fmt.Errorf("the log gives %s no value for the partition column %q", baseName(file.Path()), column.name)
	}
	name := unhide(delta.HiveSegment(column.name, text))
	if len(name) > maxKernelName {
		return "", fmt.Errorf("a value of %q needs a directory name of more than %d bytes", column.name, maxKernelName)
	}
	return name, nil
}

// hivePath is the key in a hiveTree of the directory that holds a file.
func hivePath(definition *delta.Definition, file deltaread.File) (path string) {
	for _, column := range partitionColumns(definition) {
		name, _ := hiveName(column, file) // a file without one is in no directory
		path += name + "/"
	}
	return path
}
