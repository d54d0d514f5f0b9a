// Package safetensors reads and writes the safetensors container. It knows no model.
//
// A file is an 8-byte little-endian length, a JSON header of that length, and then every tensor's bytes, end to end.
package safetensors

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"unsafe"

	"github.com/edsrzf/mmap-go"
)

// Tensor is one named array, row-major and little-endian.
type Tensor struct {
	Name  string
	DType string // as the file spells it: F32, BF16, F8_E4M3, I64, …
	Shape []int
	// Data of an open File is read-only, valid until Close, and not always aligned to its element size.
	Data []byte
}

// File is a view of one mapped file, or of a set of shards. All methods but Close may run concurrently.
type File struct {
	path     string
	mappings []mmap.MMap
	tensors  map[string]Tensor
	paths    map[string]string
	metadata map[string]string
}

// Open maps one file and checks its header against its size.
func Open(path string) (*File, error) {
	f := newFile(path)
	if err := f.add(path); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func newFile(path string) *File {
	return &File{path: path, tensors: map[string]Tensor{}, paths: map[string]string{}, metadata: map[string]string{}}
}

func (f *File) add(path string) error {
	data, err := mapFile(path)
	if err != nil {
		return err
	}
	f.mappings = append(f.mappings, data)
	tensors, metadata, err := parse(data)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for _, t := range tensors {
		if other, ok := f.paths[t.Name]; ok {
			return fmt.Errorf("tensor %q is in both %s and %s", t.Name, other, path)
		}
		f.tensors[t.Name], f.paths[t.Name] = t, path
	}
	maps.Copy(f.metadata, metadata)
	return nil
}

func mapFile(path string) (mmap.MMap, error) {
	// Stat comes first because opening a named pipe would block.
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file; give the path of a safetensors file", path)
	case info.Size() == 0:
		return nil, fmt.Errorf("%s is empty; %s", path, remedy)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := mmap.Map(file, mmap.RDONLY, 0)
	if err != nil {
		return nil, fmt.Errorf("%s: cannot map %d bytes: %w", path, info.Size(), err)
	}
	return data, nil
}

// Names returns the tensors' names, sorted.
func (f *File) Names() []string { return slices.Sorted(maps.Keys(f.tensors)) }

// Tensor returns a tensor by name, without reading its data.
func (f *File) Tensor(name string) (Tensor, bool) {
	t, ok := f.tensors[name]
	t.Shape = slices.Clone(t.Shape)
	return t, ok
}

// Path returns the file that holds a tensor. For an unknown name it returns the file or shard index that lacks it.
func (f *File) Path(name string) string {
	if path, ok := f.paths[name]; ok {
		return path
	}
	return f.path
}

// Metadata returns the header's __metadata__, merged over all shards.
func (f *File) Metadata() map[string]string { return maps.Clone(f.metadata) }

// Release tells the system that it may drop the pages behind data, which is all or part of a tensor's Data.
// The bytes stay valid: a later read loads them again. Memory that is not this File's is left alone.
func (f *File) Release(data []byte) {
	if len(data) == 0 {
		return
	}
	for _, m := range f.mappings {
		// An address below the mapping wraps round to a huge offset.
		offset := uintptr(unsafe.Pointer(&data[0])) - uintptr(unsafe.Pointer(&m[0]))
		if offset < uintptr(len(m)) {
			// A fault maps its neighbours too, up to a huge page of them, and so brings back what was released before.
			const hugePage = 2 << 20
			start := int(offset)
			dropPages(m[start-start%hugePage : min(start+len(data), len(m))])
		}
	}
}

// Close unmaps the files, after which no Data may be read. A second call does nothing.
func (f *File) Close() error {
	var err error
	for _, m := range f.mappings {
		err = errors.Join(err, m.Unmap())
	}
	*f = File{path: f.path}
	return err
}
