package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/vkquant/vkquant/internal/report"
	"github.com/vkquant/vkquant/runtime"
)

type benchKernelsCommand struct {
	Repeats int `short:"r" default:"3" help:"Repeats of each, after a warm-up."`
}

func (c *benchKernelsCommand) Run(a *app) error {
	if c.Repeats < 1 {
		return fmt.Errorf("-r must be positive, not %d", c.Repeats)
	}
	ctx, stop := interruptible()
	defer stop()
	b, err := a.benchOps(ctx, runtime.CoreOps(a.scheme()), runtime.BenchOptions{Repeats: c.Repeats, ScaleDown: true, Progress: a.steps("timing")})
	if err != nil {
		return err
	}
	return a.printBenchmark(b, b)
}

func (c *benchCommand) benchOp(ctx context.Context, a *app) error {
	op, err := a.parseOp(c.Model)
	if err != nil {
		return err
	}
	b, err := a.benchOps(ctx, []runtime.Op{op}, runtime.BenchOptions{Repeats: c.Repeats})
	if err != nil {
		return err
	}
	// An op has no prefill or decode, but scripts that read a model's fields should find them.
	return a.printBenchmark(b, struct {
		runtime.KernelSpeed
		OK       bool              `json:"ok"`
		Device   string            `json:"device"`
		Ceilings *runtime.Ceilings `json:"ceilings"`
		Prefill  *float64          `json:"prefill_tokens_per_s"`
		Decode   *float64          `json:"decode_tokens_per_s"`
	}{KernelSpeed: b.Kernels[0], OK: b.OK, Device: b.Device, Ceilings: b.Ceilings})
}

func (a *app) benchOps(ctx context.Context, ops []runtime.Op, opts runtime.BenchOptions) (*runtime.Benchmark, error) {
	d, err := a.open()
	if err != nil {
		return nil, err
	}
	defer d.Close()
	return d.Bench(ctx, ops, opts)
}

func (a *app) printBenchmark(b *runtime.Benchmark, asJSON any) (err error) {
	if a.JSON {
		err = a.printJSON(asJSON)
	} else {
		err = a.printTables(benchmarkTables(b)...)
	}
	if err == nil && !b.OK {
		return errDiffers
	}
	return err
}

func benchmarkTables(b *runtime.Benchmark) [][]table.Row {
	tables := [][]table.Row{deviceRows(b.Device, b.DeviceName, b.DeviceKind, b.Ceilings)}
	var rows, notes []table.Row
	for i, k := range b.Kernels {
		if rows == nil {
			tables = append(tables, []table.Row{{k.Kind + ": " + k.Scheme}})
			rows = []table.Row{slices.Concat(table.Row{"M", "N", "K", "kernel", "time"}, rateHeads(), table.Row{"result", ""})}
		}
		result, scaled := "right", ""
		if k.Failure != "" {
			result, notes = "WRONG", append(notes, table.Row{fmt.Sprintf("%s at M=%d, N=%d, K=%d in %s: %s", k.Kind, k.M, k.N, k.K, k.Kernel, k.Failure)})
		}
		if k.ScaledFrom != nil {
			scaled = fmt.Sprintf("scaled down from M=%d, N=%d", k.ScaledFrom.M, k.ScaledFrom.N)
		}
		rows = append(rows, slices.Concat(table.Row{k.M, k.N, k.K, k.Kernel, report.Duration(k.Seconds)}, rateCells(k.Work), table.Row{result, scaled}))
		if i+1 == len(b.Kernels) || b.Kernels[i+1].Kind != k.Kind || b.Kernels[i+1].Scheme != k.Scheme {
			tables, rows = append(tables, append(rows, table.Row{})), nil
		}
	}
	return append(tables, notes)
}
