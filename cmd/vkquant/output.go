package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/vkquant/vkquant/internal/atomicfile"
)

// checkOutputs reports, before the long work that would fill them, files that cannot be written or are named twice.
// Nil stands for a flag that was left out. A symbolic link is changed to its target, so that writing leaves it a link.
func checkOutputs(inputs []string, outputs ...*string) error {
	var taken []string
	for _, path := range inputs {
		taken = append(taken, canonical(followLinks(path)))
	}
	for _, path := range outputs {
		if path == nil {
			continue
		}
		if info, err := os.Stat(*path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular() {
			*path = followLinks(*path)
		}
		if err := atomicfile.Check(*path); err != nil {
			return err
		}
		if slices.Contains(taken, canonical(*path)) {
			return fmt.Errorf("%s is named twice: give each output a file of its own", *path)
		}
		taken = append(taken, canonical(*path))
	}
	return nil
}

// followLinks returns the file that path leads to, which need not exist.
func followLinks(path string) string {
	const mostLinks = 40
	for range mostLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			dir, _ := filepath.Split(canonical(path))
			target = dir + target // Join would cancel a ".." against a link
		}
		path = canonical(target)
	}
	return path
}

// canonical returns an absolute path with no links among its folders.
func canonical(path string) string {
	dir, name := filepath.Split(path)
	if wd, err := os.Getwd(); err == nil && !filepath.IsAbs(dir) {
		dir = wd + string(filepath.Separator) + dir
	}
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		return filepath.Join(resolved, name)
	}
	return path
}

// save writes a file, if its flag was given.
func (a *app) save(path *string, write func(io.Writer) error) error {
	if path == nil {
		return nil
	}
	err := atomicfile.Write(*path, func(w *bufio.Writer) error { return write(w) })
	if err == nil {
		a.say("wrote " + *path)
	}
	return err
}
