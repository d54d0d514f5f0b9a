package main

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"
)

type benchCommand struct {
	Model   string `arg:"" help:"${model} ${op}"`
	Prefill int    `short:"p" default:"512" help:"Tokens of prompt to time, or 0 for none."`
	Decode  int    `short:"n" default:"128" help:"Tokens of decoding to time, or 0 for none."`
	Repeats int    `short:"r" default:"3" help:"Repeats of each, after a warm-up."`
}

func (c *benchCommand) Run(a *app) error {
	if c.Repeats < 1 {
		return fmt.Errorf("-r %d times nothing: it must be positive", c.Repeats)
	}
	ctx, stop := interruptible()
	defer stop()
	if isOp(c.Model) {
		return c.benchOp(ctx, a)
	}
	m, err := a.loadToTime(ctx, c.Model, c.Prefill, c.Decode)
	if err != nil {
		return err
	}
	defer m.Close()

	if c.Prefill > 0 {
		c.Decode = a.decodeSteps(m, c.Decode)
	}
	info := m.Info()
	result := map[string]any{"model": info.Name, "device": info.Device, "scheme": info.Scheme, "weight_bytes": info.WeightBytes, "repeats": c.Repeats}
	rows := []table.Row{{"test", "tokens", "tokens/s"}}
	for _, test := range []struct {
		name   string
		tokens int
		run    func(context.Context, int, int) ([]time.Duration, error)
	}{{"prefill", c.Prefill, m.BenchPrefill}, {"decode", c.Decode, m.BenchDecode}} {
		result[test.name+"_tokens"], result[test.name+"_tokens_per_s"], result[test.name+"_stddev"] = test.tokens, nil, nil
		if test.tokens == 0 {
			continue
		}
		times, err := test.run(ctx, test.tokens, c.Repeats)
		if err != nil {
			return err
		}
		mean, deviation := spread(test.tokens, times)
		result[test.name+"_tokens_per_s"] = mean
		text := fmt.Sprintf("%.1f", mean)
		if c.Repeats > 1 {
			result[test.name+"_stddev"] = deviation
			text += fmt.Sprintf(" ± %.1f", deviation)
		}
		rows = append(rows, table.Row{test.name, test.tokens, text})
	}
	if a.JSON {
		return a.printJSON(result)
	}
	return a.printTable(rows...)
}

// spread returns the mean of the repeats' rates and their sample standard deviation, which llama-bench also reports.
func spread(tokens int, times []time.Duration) (mean, deviation float64) {
	var squares float64
	for i, took := range times {
		r := *rate(tokens, max(took, 1))
		step := r - mean
		mean += step / float64(i+1)
		squares += step * (r - mean)
	}
	return mean, math.Sqrt(squares / float64(max(len(times)-1, 1)))
}
