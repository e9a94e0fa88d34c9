package storage

import "os"

// TempFile makes a local file with no name, which a crash cannot leave behind. An empty dir means $TMPDIR.
func TempFile(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, temporaryPrefix+"*")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}
