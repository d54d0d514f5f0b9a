package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/vkquant/vkquant/internal/collective"
	"github.com/vkquant/vkquant/model"
	"github.com/vkquant/vkquant/runtime"
)

// shared holds the flags that may come before or after any command.
type shared struct {
	Device      string    `short:"d" placeholder:"NAME" help:"auto, gpu, gpu:N, cpu or reference, or a list to split a model among, as gpu:0,gpu:1. Default: auto, but gpu for compare and selftest."`
	Quant       []string  `short:"q" sep:"none" placeholder:"SCHEME" help:"fp8, int1 to int8, f16, ..., with options as in int4,group=32,asym. Default: as stored."`
	Method      []string  `sep:"none" placeholder:"NAME" help:"How codes are chosen: search (the default), gptq (slower and better) or minmax (torchao's)."`
	Bits        []float64 `sep:"none" placeholder:"B" help:"The most bits a weight for the whole model. Each layer gets the width that its sensitivity earns."`
	Calibration string    `placeholder:"FILE" help:"Text, or a safetensors file of input_ids, for gptq and --bits. Default: text that the model writes."`
	Skip        []string  `placeholder:"PATTERN" help:"Layers to leave as stored, such as lm_head or layers.0."`
	Threads     int       `short:"t" placeholder:"N" help:"CPU threads. Default: all."`
	Context     int       `placeholder:"N" help:"The longest sequence. Default: 4096, or the model's limit if less."`
	JSON        bool      `help:"Print one JSON value."`

	GPULayers      *int `group:"More than one device" name:"gpu-layers" placeholder:"N" help:"Put the first N layers on the GPU and the rest on the CPU."`
	TensorParallel bool `group:"More than one device" help:"Under MPICH's mpirun, give each rank a part of every layer."`

	Tier      string `group:"Finding a fault" placeholder:"NAME" help:"Force a kernel tier, one that devices lists."`
	NoFuse    bool   `group:"Finding a fault" help:"Run each node as a kernel of its own."`
	Untuned   bool   `group:"Finding a fault" help:"Use the default kernel variants, not those that tune chose."`
	Validate  bool   `group:"Finding a fault" help:"Turn on Vulkan's validation layer."`
	ShaderDir string `group:"Finding a fault" placeholder:"DIR" help:"Use the .spv files in DIR in place of the built-in ones."`
}

// app is what every command is given.
type app struct {
	shared
	*console
	sample calibration
	world  collective.Group // nil without --tensor-parallel
}

func (a *app) options() model.Options {
	return model.Options{
		Scheme: a.scheme(), Method: cmp.Or(a.Method...), Bits: cmp.Or(a.Bits...), Calibration: a.sample.text, CalibrationTokens: a.sample.tokens,
		Skip: a.Skip, Context: a.Context, Device: a.Device, Threads: a.Threads,
		GPULayers: *cmp.Or(a.GPULayers, new(0)), TensorParallel: a.TensorParallel,
		Tier: a.Tier, NoFuse: a.NoFuse, Untuned: a.Untuned, Validate: a.Validate, ShaderDir: a.ShaderDir,
		Logger: a.logger(), Progress: a.progress,
	}
}

// scheme returns -q, which only eval may repeat.
func (s shared) scheme() string { return cmp.Or(s.Quant...) }

// open opens the device for a command that runs no model.
func (a *app) open() (*runtime.Device, error) {
	return runtime.Open(runtime.Options{
		Device: a.Device, Threads: a.Threads, Tier: a.Tier, NoFuse: a.NoFuse, Untuned: a.Untuned, Validate: a.Validate, ShaderDir: a.ShaderDir,
		TensorParallel: a.TensorParallel, Logger: a.logger(),
	})
}

// check refuses the flags that only eval may repeat, and a budget that would mean none.
func (s shared) check(command string) error {
	switch {
	case slices.Contains(s.Bits, 0):
		return errors.New("--bits must be above 0, such as 4.5")
	case command == "eval":
	case len(s.Quant) > 1:
		return fmt.Errorf("-q is given %d times, and %s takes one scheme", len(s.Quant), command)
	case len(s.Method) > 1 || len(s.Bits) > 1:
		return fmt.Errorf("--method or --bits is given more than once, and %s takes one of each", command)
	}
	return nil
}

// start checks the flags, and reads the files that they name.
func (s shared) start(c *console, command *kong.Context) (a *app, err error) {
	if err := cmp.Or(s.check(command.Selected().Name), s.checkSubject(command), s.checkSplit(command)); err != nil {
		return nil, err
	}
	a = &app{shared: s, console: c}
	if err := a.join(command); err != nil {
		return nil, err
	}
	if !isNetwork(modelName(command)) { // whose calibration is a file of its own inputs
		a.sample, err = readCalibration(a, s.Calibration)
	}
	return a, err
}

// exit ends the process with the status that a command's result calls for.
func exit(c *console, err error) {
	if err == nil {
		err = collective.Finalize()
	}
	status := 0
	if errors.Is(err, errDiffers) {
		status = exitDiffers
	} else if err != nil {
		if status = exitFailure; errors.Is(err, context.Canceled) {
			err = errors.New("interrupted")
		}
		c.say("vkquant: " + fromRank(err).Error())
	}
	collective.Exit(status)
	os.Exit(status)
}
