// Package atomicfile writes a file or folder beside its target and then renames it, so that a failure loses nothing.
package atomicfile

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// Write replaces path with what write gives. A symbolic link stays a link. The error names the file.
func Write(path string, write func(*bufio.Writer) error) error {
	f, err := create(path)
	if err == nil {
		defer os.Remove(f.Name())
		w := bufio.NewWriter(f)
		if err = cmp.Or(write(w), w.Flush(), f.Sync(), f.Close()); err == nil {
			err = os.Rename(f.Name(), Target(path))
		}
	}
	return explain(path, err)
}

// Check reports why Write would fail to start, so that a caller can say so before long work.
func Check(path string) error {
	f, err := create(path)
	if err == nil {
		err = errors.Join(f.Close(), os.Remove(f.Name()))
	}
	return explain(path, err)
}

func create(path string) (*os.File, error) {
	if path == "" {
		return nil, errors.New("the file's name is empty")
	}
	old, err := os.Stat(path)
	exists := err == nil
	if !exists && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if exists && !old.Mode().IsRegular() {
		return nil, errors.New("it exists and is not a regular file")
	}
	// os.CreateTemp would give mode 0600 whatever the umask.
	f, err := os.OpenFile(filepath.Join(filepath.Dir(Target(path)), "."+rand.Text()+".tmp"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil && exists {
		_ = f.Chmod(old.Mode().Perm()) // some file systems have no modes
	}
	return f, err
}

func explain(path string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // the temporary name would only confuse
	} else if linkErr, ok := errors.AsType[*os.LinkError](err); ok {
		err = linkErr.Err
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return nil
}
