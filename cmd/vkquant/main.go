// Command vkquant runs language models and ONNX networks in fp8 and int1 to int8, on Vulkan or on the CPU. See docs/cli.md.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/vkquant/vkquant/model"
	"github.com/vkquant/vkquant/runtime"
)

const (
	exitDiffers = 1 // a check found a difference
	exitFailure = 2 // bad usage, bad input or any other failure
)

// errDiffers is what a command returns once it has printed a check that failed.
var errDiffers = errors.New("a check failed")

type commandLine struct {
	shared

	Run      runCommand      `cmd:"" help:"Stream a reply to a prompt, or chat."`
	Infer    inferCommand    `cmd:"" help:"Run one forward pass between safetensors files."`
	Embed    embedCommand    `cmd:"" help:"Print a sentence encoder's vector for a text."`
	Quantize quantizeCommand `cmd:"" help:"Write a quantized copy of a model."`
	Tokenize tokenizeCommand `cmd:"" help:"Print the ids of a text."`
	Devices  devicesCommand  `cmd:"" help:"List the devices, and say which one auto picks."`
	Info     infoCommand     `cmd:"" help:"Describe a model's layers, formats and memory."`
	Bench    benchCommand    `cmd:"" help:"Time prefill and decode, a network's runs, or one kernel."`
	Tune     tuneCommand     `cmd:"" help:"Find the fastest kernel variants for a model on this GPU, and remember them."`

	Compare      compareCommand      `cmd:"" help:"Check a device's numerics node by node, and name the first that is wrong."`
	Profile      profileCommand      `cmd:"" help:"Time each shader and layer."`
	BenchKernels benchKernelsCommand `cmd:"" help:"Time the core kernels against the device's measured ceilings."`
	Eval         evalCommand         `cmd:"" help:"Measure perplexity, and KL divergence and top-1 agreement against the unquantized model."`
	Selftest     selftestCommand     `cmd:"" help:"Check every kernel and tier of a device against the reference."`
}

// shared holds the flags that may come before or after any command.
type shared struct {
	Device      string    `short:"d" placeholder:"NAME" help:"auto, gpu, gpu:N, cpu or reference. Default: auto, but gpu for compare and selftest."`
	Quant       []string  `short:"q" sep:"none" placeholder:"SCHEME" help:"fp8, int1 to int8, f16, ..., with options as in int4,group=32,asym. Default: as stored."`
	Method      []string  `sep:"none" placeholder:"NAME" help:"How codes are chosen: search (the default), gptq (slower and better) or minmax (torchao's)."`
	Bits        []float64 `sep:"none" placeholder:"B" help:"The most bits a weight for the whole model. Each layer gets the width that its sensitivity earns."`
	Calibration string    `placeholder:"FILE" help:"Text, or a safetensors file of input_ids, for gptq and --bits. Default: text that the model writes."`
	Skip        []string  `placeholder:"PATTERN" help:"Layers to leave as stored, such as lm_head or layers.0."`
	Threads     int       `short:"t" placeholder:"N" help:"CPU threads. Default: all."`
	Context     int       `placeholder:"N" help:"The longest sequence. Default: 4096, or the model's limit if less."`
	JSON        bool      `help:"Print one JSON value."`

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
}

func (a *app) options() model.Options {
	return model.Options{
		Scheme: a.scheme(), Method: cmp.Or(a.Method...), Bits: cmp.Or(a.Bits...), Calibration: a.sample.text, CalibrationTokens: a.sample.tokens,
		Skip: a.Skip, Context: a.Context, Device: a.Device, Threads: a.Threads,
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
		Logger: a.logger(),
	})
}

func main() {
	c := newConsole(os.Stdin, os.Stdout, os.Stderr)
	if err := execute(c, os.Args[1:]); errors.Is(err, errDiffers) {
		os.Exit(exitDiffers)
	} else if err != nil {
		if errors.Is(err, context.Canceled) {
			err = errors.New("interrupted")
		}
		c.say("vkquant: " + err.Error())
		os.Exit(exitFailure)
	}
}

func execute(c *console, args []string) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("internal error: %v", p)
		}
	}()
	var line commandLine
	flag := kong.MapperFunc(decodeFlag)
	parser, err := kong.New(&line, kong.Name("vkquant"),
		kong.Description("Run language models and ONNX networks in fp8 and int1 to int8, on Vulkan or on the CPU."),
		kong.Vars{
			"default_model": model.Default, "model": "A Hugging Face id, a folder, a GGUF file, org/repo:file, or random:SHAPE.",
			"network": "Or a network: an ONNX file or a saved program.", "inputs": "For a network: a safetensors file of its inputs. Default: seeded ones.",
			"op": "Or one kernel: op:linear,m=1,n=4096,k=4096, op:matmul or op:embedding.",
		},
		kong.KindMapper(reflect.String, flag), kong.KindMapper(reflect.Int, flag), kong.KindMapper(reflect.Uint64, flag),
		kong.WithHyphenPrefixedParameters(true), kong.ConfigureHelp(kong.HelpOptions{Compact: true, FlagsLast: true}))
	if err != nil {
		return err
	}
	command, err := parser.Parse(args)
	if err != nil {
		return fmt.Errorf("%w (see vkquant --help)", err)
	}
	if err := cmp.Or(line.check(command.Selected().Name), line.checkSubject(command)); err != nil {
		return err
	}
	a := &app{shared: line.shared, console: c}
	if !isNetwork(modelName(command)) { // whose calibration is a file of its own inputs
		if a.sample, err = readCalibration(a, line.Calibration); err != nil {
			return err
		}
	}
	return command.Run(a)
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
