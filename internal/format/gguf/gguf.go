// Package gguf reads the GGUF container, and repacks its blocks into tensor formats without loss. It knows no model.
//
// A file is "GGUF", a version, two counts, the metadata, a descriptor for each tensor, and then their aligned data.
// A split model is several such files, of which the first has the metadata.
package gguf

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// File is one open file, or all the parts of a split one. All methods but Close may run concurrently.
type File struct {
	// Path is the first part's.
	Path     string
	Metadata Metadata
	tensors  map[string]Tensor
	parts    []*os.File
}

// HasExtension reports whether a name ends in .gguf, in any letter case.
func HasExtension(name string) bool { return strings.EqualFold(filepath.Ext(name), ".gguf") }

// Is reports whether a file is meant to be GGUF, by its name or else by its first bytes.
func Is(path string) bool {
	if HasExtension(path) {
		return true
	}
	file, _, err := openRegular(path)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, len(magic))
	_, err = io.ReadFull(file, start)
	return err == nil && string(start) == magic
}

var partPattern = regexp.MustCompile(`^(.*)-\d{5}-of-(\d{5})(\.(?i:gguf))$`)

// Parts returns the names of all the parts that a name such as m-00002-of-00003.gguf implies, or else the name alone.
func Parts(name string) (names []string) {
	if match := partPattern.FindStringSubmatch(name); match != nil {
		count, _ := strconv.Atoi(match[2])
		for i := range count {
			names = append(names, fmt.Sprintf("%s-%05d-of-%s%s", match[1], i+1, match[2], match[3]))
		}
	}
	if !slices.Contains(names, name) {
		return []string{name}
	}
	return names
}

// Open reads the header of a file, and of the other parts if it is one of several.
func Open(path string) (_ *File, err error) {
	f := &File{tensors: map[string]Tensor{}}
	defer func() {
		if err != nil {
			_ = f.Close() // nothing was written
		}
	}()
	paths := Parts(path)
	for i, part := range paths {
		if err := f.add(part, i, len(paths)); err != nil {
			if errors.Is(err, os.ErrNotExist) && len(paths) > 1 {
				err = fmt.Errorf("%s is missing: the model has %d parts, which must be in one folder", part, len(paths))
			}
			return nil, err
		}
	}
	if want, _ := f.Metadata["split.tensors.count"].(int64); len(paths) > 1 && want != int64(len(f.tensors)) {
		return nil, fmt.Errorf("%s: split.tensors.count is %d, but the %d parts hold %d tensors", f.Path, want, len(paths), len(f.tensors))
	}
	return f, nil
}

func (f *File) add(path string, index, parts int) error {
	file, size, err := openRegular(path)
	if err != nil {
		return err
	}
	f.parts = append(f.parts, file)
	h, err := ReadHeader(file, size)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	number, numberErr := Get(h.Metadata, "split.no", int64(0))
	count, countErr := Get(h.Metadata, "split.count", int64(1))
	if err := cmp.Or(numberErr, countErr); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if count = max(count, 1); number != int64(index) || count != int64(parts) { // a merged file's count is 0
		return fmt.Errorf("%s is part %d of %d by its split.no and split.count, but part %d of %d by its name: "+
			"only the parts of a split model have names that end like -00001-of-00002.gguf, and they must keep them",
			path, number+1, count, index+1, parts)
	}
	if index == 0 {
		f.Path, f.Metadata = path, h.Metadata
	}
	for _, t := range h.Tensors {
		if other, ok := f.tensors[t.Name]; ok {
			return fmt.Errorf("tensor %q is in both %s and %s", t.Name, other.Path, path)
		}
		t.Path, t.data = path, file
		f.tensors[t.Name] = t
	}
	return nil
}

func openRegular(path string) (*os.File, int64, error) {
	// Stat comes first because opening a named pipe would block.
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, err
	}
	if !info.Mode().IsRegular() {
		return nil, 0, fmt.Errorf("%s is not a regular file; give the path of a GGUF file", path)
	}
	file, err := os.Open(path)
	return file, info.Size(), err
}

// Names returns the tensors' names, sorted.
func (f *File) Names() []string { return slices.Sorted(maps.Keys(f.tensors)) }

// Tensor returns a tensor by name, without reading its data.
func (f *File) Tensor(name string) (Tensor, bool) {
	t, ok := f.tensors[name]
	t.Shape = slices.Clone(t.Shape)
	return t, ok
}

// Close closes the files, after which no tensor can be read. A second call does nothing.
func (f *File) Close() (err error) {
	for _, part := range f.parts {
		err = errors.Join(err, part.Close())
	}
	f.parts = nil
	return err
}

// OpenHeader reads the header of one file.
func OpenHeader(path string) (Header, error) {
	file, size, err := openRegular(path)
	if err != nil {
		return Header{}, err
	}
	defer file.Close()
	h, err := ReadHeader(file, size)
	if err != nil {
		return h, fmt.Errorf("%s: %w", path, err)
	}
	return h, nil
}
