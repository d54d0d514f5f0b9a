package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const (
	sumsFile = "spv/SHA256SUMS"
	workers  = 2
)

// compiler returns a variant's validated SPIR-V.
type compiler func(dir string, v variant) ([]byte, error)

// update brings the outputs up to date. If anything fails to compile, it changes nothing.
func (f *folder) update(compile compiler) error {
	listed := map[string]bool{}
	for line := range strings.Lines(string(f.read(sumsFile))) {
		listed[line] = true
	}
	files, err := f.outputs(func(dir string, v variant) ([]byte, error) {
		old := f.read(v.output)
		changed := func(name string) bool { return !listed[sumLine(name, f.sources[name])] }
		if listed[sumLine(v.output, old)] && !slices.ContainsFunc(v.inputs, changed) {
			return old, nil
		}
		return compile(dir, v)
	})
	if err != nil {
		return err
	}
	for _, name := range f.differing(files) {
		path := filepath.Join(f.dir, name)
		if data, wanted := files[name]; !wanted {
			err = os.Remove(path)
		} else {
			err = write(path, data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func write(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(path+".tmp", data, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".tmp", path)
}

// check compiles everything and compares.
func (f *folder) check(compile compiler) error {
	files, err := f.outputs(compile)
	if err != nil {
		return err
	}
	if stale := f.differing(files); len(stale) > 0 {
		return fmt.Errorf("stale in %s: %s; delete %s and run go -C tools run ./shaderc %[1]s", f.dir, strings.Join(stale, ", "), sumsFile)
	}
	return nil
}

// outputs returns all that spv/ should hold.
func (f *folder) outputs(compile compiler) (map[string][]byte, error) {
	code, errs := make([][]byte, len(f.variants)), make([]error, len(f.variants))
	var wg sync.WaitGroup
	slots := make(chan struct{}, workers)
	for i, v := range f.variants {
		slots <- struct{}{}
		wg.Go(func() {
			code[i], errs[i] = compile(f.dir, v)
			<-slots
		})
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	files := map[string][]byte{}
	for i, v := range f.variants {
		files[v.output] = code[i]
	}
	var sums []byte
	for _, group := range []map[string][]byte{f.sources, files} {
		for _, name := range slices.Sorted(maps.Keys(group)) {
			sums = append(sums, sumLine(name, group[name])...)
		}
	}
	files[sumsFile] = sums
	return files, nil
}

// differing lists the files to write or remove. The sums come last, so an interrupted update is never taken as whole.
func (f *folder) differing(files map[string][]byte) []string {
	present, _ := fs.Glob(os.DirFS(f.dir), "spv/*.spv") // the patterns are valid
	emulated, _ := fs.Glob(os.DirFS(f.dir), emulatedDir+"/*.spv")
	names := slices.DeleteFunc(append(present, emulated...), func(name string) bool { return files[name] != nil })
	for _, v := range f.variants {
		if !bytes.Equal(f.read(v.output), files[v.output]) {
			names = append(names, v.output)
		}
	}
	if !bytes.Equal(f.read(sumsFile), files[sumsFile]) {
		names = append(names, sumsFile)
	}
	return names
}

// read returns nil for an output that cannot be read, which makes it stale.
func (f *folder) read(name string) []byte {
	data, _ := os.ReadFile(filepath.Join(f.dir, name))
	return data
}

func sumLine(name string, data []byte) string {
	return fmt.Sprintf("%x  %s\n", sha256.Sum256(data), name)
}
