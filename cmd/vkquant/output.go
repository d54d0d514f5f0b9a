package main

import (
	"bufio"
	"fmt"
	"io"
	"slices"

	"github.com/vkquant/vkquant/internal/atomicfile"
)

// checkOutputs reports, before the long work that would fill them, files that cannot be written or are named twice.
// Nil stands for a flag that was left out.
func (a *app) checkOutputs(inputs []string, outputs ...*string) error {
	var taken []string
	for _, path := range append(inputs, a.Calibration) {
		taken = append(taken, atomicfile.Target(path), atomicfile.Target(path+".data")) // an ONNX file's weights
	}
	for _, path := range outputs {
		if path == nil {
			continue
		}
		if err := atomicfile.Check(*path); err != nil {
			return err
		}
		target := atomicfile.Target(*path)
		if slices.Contains(taken, target) {
			return fmt.Errorf("%s is named twice: give each output a file of its own", *path)
		}
		taken = append(taken, target)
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
