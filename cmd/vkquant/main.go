// Command vkquant runs language models and ONNX networks in fp8 and int1 to int8, on Vulkan or on the CPU. See docs/cli.md.
package main

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/vkquant/vkquant/internal/collective"
	"github.com/vkquant/vkquant/model"
)

const (
	exitDiffers = 1 // a check found a difference
	exitFailure = 2 // bad usage, bad input or any other failure
)

// errDiffers is what a command returns once it has printed a check that failed.
var errDiffers = errors.New("a check failed")

type commandLine struct {
	shared
	Version versionFlag `help:"Print the version."`

	Run      runCommand      `cmd:"" help:"Stream a reply to a prompt, or chat."`
	Serve    serveCommand    `cmd:"" help:"Serve a model over OpenAI's API."`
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

func main() {
	c := newConsole(os.Stdin, os.Stdout, os.Stderr)
	err := execute(c, os.Args[1:])
	if slices.Contains(os.Args[1:], "--tensor-parallel") && err != nil {
		_, _ = collective.World() // only a rank that has joined can end the others, which wait for it
	}
	exit(c, err)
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
	a, err := line.start(c, command)
	if err != nil {
		return err
	}
	return command.Run(a)
}
