package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/vkquant/vkquant/internal/format/gguf"
	"github.com/vkquant/vkquant/runtime"
)

// subject is what was compared or profiled: a model, a network, an op or a saved case.
type subject struct {
	Model  string `json:"model"`
	Scheme string `json:"scheme,omitempty"`
}

func isOp(name string) bool {
	return strings.HasPrefix(strings.ToLower(strings.TrimSpace(name)), "op:")
}

// isCase reports whether a name that is no network's is an op or a saved case. A model is a folder, an id or a GGUF file.
func isCase(name string) bool {
	info, err := os.Stat(name)
	return isOp(name) || err == nil && !info.IsDir() && !gguf.Is(name)
}

func (a *app) parseOp(name string) (runtime.Op, error) {
	if a.Method != nil || a.Skip != nil || a.Bits != nil || a.Calibration != "" {
		return runtime.Op{}, fmt.Errorf("%s is one kernel on random data: leave out --method, --bits, --calibration and --skip", name)
	}
	op, err := runtime.ParseOp(name)
	op.Scheme = a.scheme()
	return op, err
}

// withCase opens the device and calls use with the case that name stands for.
func (a *app) withCase(name string, use func(*runtime.Device, *runtime.Case) error) (err error) {
	var op runtime.Op
	var c *runtime.Case
	if isOp(name) {
		op, err = a.parseOp(name)
	} else if c, err = runtime.ReadCase(name); err == nil && a.scheme() != "" {
		a.say("-q is ignored: a saved case keeps its formats")
	}
	if err != nil {
		return err
	}
	d, err := a.open()
	if err != nil {
		return err
	}
	defer d.Close()
	if c == nil {
		if c, err = d.OpCase(op); err != nil {
			return err
		}
	}
	if c.Note != "" {
		a.say("case: " + c.Note)
	}
	return use(d, c)
}
