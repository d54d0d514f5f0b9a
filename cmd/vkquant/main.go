// Command vkquant runs language models in fp8 and int1 to int8, on Vulkan or on the CPU. See docs/cli.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"

	"github.com/alecthomas/kong"

	"github.com/vkquant/vkquant/model"
)

// exitFailure is the status of bad usage, bad input and any other failure. Status 1 is kept for checks that differ.
const exitFailure = 2

type commandLine struct {
	shared

	Run      runCommand      `cmd:"" help:"Stream a reply to a prompt, or chat."`
	Infer    inferCommand    `cmd:"" help:"Run one forward pass between safetensors files."`
	Tokenize tokenizeCommand `cmd:"" help:"Print the ids of a text."`
	Devices  devicesCommand  `cmd:"" help:"List the devices, and say which one auto picks."`
	Info     infoCommand     `cmd:"" help:"Describe a model's layers, formats and memory."`
	Bench    benchCommand    `cmd:"" help:"Time prefill and decode."`
}

// shared holds the flags that may come before or after any command.
type shared struct {
	Device  string   `short:"d" default:"auto" help:"auto, gpu, gpu:N, cpu or reference."`
	Quant   string   `short:"q" placeholder:"SCHEME" help:"fp8, int1 to int8, f16, ..., with options as in int4,group=32,asym. Default: as stored."`
	Method  string   `placeholder:"NAME" help:"How codes are chosen: minmax."`
	Skip    []string `placeholder:"PATTERN" help:"Layers to leave as stored, such as lm_head or layers.0."`
	Threads int      `short:"t" placeholder:"N" help:"CPU threads. Default: all."`
	Context int      `placeholder:"N" help:"The longest sequence. Default: 4096, or the model's limit if less."`
	JSON    bool     `help:"Print one JSON value."`

	Tier      string `group:"Finding a fault" placeholder:"NAME" help:"Force a kernel tier, one that devices lists."`
	NoFuse    bool   `group:"Finding a fault" help:"Run each node as a kernel of its own."`
	Validate  bool   `group:"Finding a fault" help:"Turn on Vulkan's validation layer."`
	ShaderDir string `group:"Finding a fault" placeholder:"DIR" help:"Use the .spv files in DIR in place of the built-in ones."`
}

// app is what every command is given.
type app struct {
	shared
	*console
}

func (a *app) options() model.Options {
	return model.Options{
		Scheme: a.Quant, Method: a.Method, Skip: a.Skip, Context: a.Context, Device: a.Device, Threads: a.Threads,
		Tier: a.Tier, NoFuse: a.NoFuse, Validate: a.Validate, ShaderDir: a.ShaderDir,
		Logger: a.logger(), Progress: a.progress,
	}
}

func main() {
	c := newConsole(os.Stdin, os.Stdout, os.Stderr)
	if err := execute(c, os.Args[1:]); err != nil {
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
		kong.Description("Run language models in fp8 and int1 to int8, on Vulkan or on the CPU."),
		kong.Vars{"default_model": model.Default, "model": "A Hugging Face id, a folder, or random:SHAPE."},
		kong.KindMapper(reflect.String, flag), kong.KindMapper(reflect.Int, flag), kong.KindMapper(reflect.Uint64, flag),
		kong.WithHyphenPrefixedParameters(true), kong.ConfigureHelp(kong.HelpOptions{Compact: true, FlagsLast: true}))
	if err != nil {
		return err
	}
	command, err := parser.Parse(args)
	if err != nil {
		return fmt.Errorf("%w (see vkquant --help)", err)
	}
	return command.Run(&app{line.shared, c})
}
