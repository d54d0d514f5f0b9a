package main

import (
	"bufio"
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"github.com/vkquant/vkquant/internal/atomicfile"
)

// checkOutputs reports, before the long work that would fill them, files that cannot be written or are named twice.
// Nil stands for a flag that was left out.
func checkOutputs(inputs []string, outputs ...*string) error {
	var taken []string
	for _, path := range inputs {
		full, _ := filepath.Abs(path)
		taken = append(taken, full)
	}
	for _, path := range outputs {
		if path == nil {
			continue
		}
		if err := atomicfile.Check(*path); err != nil {
			return err
		}
		full, _ := filepath.Abs(*path)
		if slices.Contains(taken, full) {
			return fmt.Errorf("%s is named twice: give each output a file of its own", *path)
		}
		taken = append(taken, full)
	}
	return nil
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
