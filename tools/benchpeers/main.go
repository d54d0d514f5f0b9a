// Benchpeers times vkquant's CPU back end against llama.cpp, PyTorch and onnxruntime, and prints Markdown tables.
// Each row is printed when it is finished, and each run's figures go to standard error.
//
//	benchpeers -llama-bench PATH -vkquant PATH [flags] FILE.gguf...
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
)

type bench struct {
	llama, vkquant, python, model, onnx, tier, flash string
	threads, rounds, depthRounds, depth              int
	tables                                           []string

	execute  executor
	launch   launcher
	out, log io.Writer

	files     []subject
	bandwidth float64         // bytes a second
	bestFlash map[work]string // as found so far
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], execute, launch, os.Stdout, os.Stderr)
	if stop(); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "benchpeers:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, execute executor, launch launcher, out, log io.Writer) error {
	b := &bench{execute: execute, launch: launch, out: out, log: log, bestFlash: map[work]string{}}
	paths, err := b.parse(args)
	if err != nil {
		return err
	}
	for _, path := range paths {
		file, err := b.describe(ctx, path)
		if err != nil {
			return err
		}
		b.files = append(b.files, file)
	}
	if err := b.printHeading(ctx); err != nil {
		return err
	}
	tables := map[string]func(context.Context) error{
		"rates": b.rates, "start": b.start, "gemm": b.gemm, "schemes": b.schemes, "depth": b.deepDecode, "serving": b.serving, "networks": b.networks,
	}
	// One failure does not cost the other tables their turn.
	for _, name := range b.tables {
		if ctx.Err() == nil {
			err = errors.Join(err, tables[name](ctx))
		}
	}
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}

// parse reads the flags, and returns the files.
func (b *bench) parse(args []string) ([]string, error) {
	flags := flag.NewFlagSet("benchpeers", flag.ContinueOnError)
	flags.SetOutput(b.log)
	flags.StringVar(&b.llama, "llama-bench", "", "the `path` of a llama-bench built for this processor, with llama-batched-bench beside it")
	flags.StringVar(&b.vkquant, "vkquant", "vkquant", "the `path` of vkquant")
	flags.StringVar(&b.python, "python", "", "the `path` of a Python that has PyTorch for the gemm table, and onnxruntime for the networks table")
	flags.StringVar(&b.onnx, "onnx", "", "the `paths` of networks of images, with commas between, for the networks table")
	flags.StringVar(&b.model, "model", "", "the `name` of an unquantized model, for the schemes table")
	flags.StringVar(&b.tier, "tier", "", "vkquant's kernel `tier` (default: its best)")
	flags.StringVar(&b.flash, "fa", "", "llama.cpp's flash attention, on or off (default: the faster on the smallest file)")
	flags.IntVar(&b.threads, "threads", runtime.GOMAXPROCS(0), "threads for every program")
	flags.IntVar(&b.rounds, "rounds", 3, "runs of each program for a row")
	flags.IntVar(&b.depthRounds, "depth-rounds", 1, "the same for the depth table, where each run must fill the context")
	flags.IntVar(&b.depth, "depth", 4096, "tokens of context in the depth table")
	tables := flags.String("tables", "", "which of rates,start,gemm,schemes,depth,serving,networks to run, in order (default: all that have their inputs)")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	switch {
	case min(b.threads, b.rounds, b.depthRounds, b.depth) < 1:
		return nil, errors.New("-threads, -rounds, -depth-rounds and -depth must be positive")
	case slices.ContainsFunc(flags.Args(), func(arg string) bool { return strings.HasPrefix(arg, "-") }):
		return nil, errors.New("flags go before the files")
	case !slices.Contains([]string{"", "on", "off"}, b.flash):
		return nil, fmt.Errorf("-fa is on or off, not %q", b.flash)
	}
	return flags.Args(), b.chooseTables(*tables, flags.NArg())
}

func (b *bench) chooseTables(list string, files int) error {
	all := []string{"rates", "start", "gemm", "schemes", "depth", "serving", "networks"}
	lacks := func(table string) string {
		switch {
		case (table == "gemm" || table == "networks") && b.python == "":
			return "-python"
		case table == "networks" && b.onnx == "":
			return "-onnx"
		case table == "schemes" && b.model == "":
			return "-model"
		case table == "gemm" || table == "schemes" || table == "networks":
		case b.llama == "":
			return "-llama-bench (LLAMA_BENCH for make)"
		case files == 0:
			return "GGUF files (FILES for make)"
		}
		return ""
	}
	if b.tables = strings.Split(list, ","); list == "" {
		if b.tables = slices.DeleteFunc(slices.Clone(all), func(table string) bool { return lacks(table) != "" }); len(b.tables) == 0 {
			b.tables = all
		}
	}
	for _, table := range b.tables {
		if !slices.Contains(all, table) {
			return fmt.Errorf("there is no table %q: they are %s", table, strings.Join(all, ", "))
		}
		if lacks(table) != "" {
			return fmt.Errorf("the %s table needs %s", table, lacks(table))
		}
	}
	return nil
}
