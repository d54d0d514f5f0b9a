package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/vkquant/vkquant/internal/report"
	"github.com/vkquant/vkquant/model"
	"github.com/vkquant/vkquant/runtime"
)

type benchCommand struct {
	Model   string `arg:"" help:"${model} ${network} ${op}"`
	Prefill int    `short:"p" default:"512" help:"Tokens of prompt to time, or 0 for none."`
	Decode  int    `short:"n" default:"128" help:"Tokens of decoding to time, or 0 for none."`
	Depth   int    `placeholder:"N" help:"Tokens already in the KV cache when each repeat starts."`
	Repeats int    `short:"r" default:"3" help:"Repeats of each, after a warm-up."`

	Input *string `short:"i" xor:"size" placeholder:"IN" help:"${inputs}"`
	sizeFlag
}

func (c *benchCommand) Run(a *app) error {
	if c.Repeats < 1 {
		return fmt.Errorf("-r %d times nothing: it must be positive", c.Repeats)
	}
	ctx, stop := interruptible()
	defer stop()
	if isNetwork(c.Model) {
		return a.withNetwork(ctx, c.Model, c.Input, c.Size, func(d *runtime.Device, one *runtime.Case) error { return c.network(ctx, a, d, one) })
	}
	if isOp(c.Model) {
		if c.Depth != 0 {
			return errors.New("--depth is for a model: an op has no KV cache")
		}
		return c.benchOp(ctx, a)
	}
	if err := c.fitDepth(a); err != nil {
		return err
	}
	m, err := a.loadToTime(ctx, c.Model, c.Prefill, c.Decode)
	if err != nil {
		return err
	}
	defer m.Close()

	if c.Prefill > 0 {
		c.Decode = a.decodeSteps(m, c.Decode)
	}
	timings, err := m.Bench(ctx, model.BenchOptions{Prefill: c.Prefill, Decode: c.Decode, Depth: c.Depth, Repeats: c.Repeats})
	if err != nil {
		return err
	}
	info := m.Info()
	result := a.addSizes(map[string]any{"model": info.Name, "device": info.Device, "scheme": info.Scheme, "depth": c.Depth, "repeats": c.Repeats}, info)
	rows := []table.Row{{"test", "tokens", "tokens/s"}}
	for _, test := range []struct {
		name   string
		tokens int
		times  []time.Duration
	}{{"prefill", c.Prefill, timings.Prefill}, {"decode", c.Decode, timings.Decode}} {
		result[test.name+"_tokens"], result[test.name+"_tokens_per_s"], result[test.name+"_stddev"] = test.tokens, nil, nil
		if test.tokens == 0 {
			continue
		}
		mean, deviation := spread(test.tokens, test.times)
		result[test.name+"_tokens_per_s"] = mean
		text := fmt.Sprintf("%.1f", mean)
		if c.Repeats > 1 {
			result[test.name+"_stddev"] = deviation
			text += fmt.Sprintf(" ± %.1f", deviation)
		}
		if c.Depth > 0 {
			test.name += fmt.Sprintf(" at depth %d", c.Depth)
		}
		rows = append(rows, table.Row{test.name, test.tokens, text})
	}
	if a.JSON {
		return a.printJSON(result)
	}
	return a.printTable(rows...)
}

// network times whole runs, with the copying of their inputs and outputs.
func (c *benchCommand) network(ctx context.Context, a *app, d *runtime.Device, one *runtime.Case) error {
	const repeatTime = 250 * time.Millisecond
	_, run, err := loadNetwork(ctx, d, one)
	if err != nil {
		return err
	}
	var times []time.Duration
	for range c.Repeats {
		began, runs := time.Now(), 0
		for over := 0; over == 0; runs++ {
			if err = run(ctx); err == nil {
				over, err = a.decided(ctx, int(time.Since(began)/repeatTime))
			}
			if err != nil {
				return err
			}
		}
		times = append(times, time.Since(began)/time.Duration(runs))
	}
	mean, deviation := spread(1, times)
	shapes := map[string][]int{}
	for name, t := range one.Inputs {
		shapes[name] = t.Shape
	}
	result := map[string]any{
		"model": c.Model, "device": d.Info().ID, "scheme": one.Scheme, "weight_bytes": describeNetwork(one.Graph).WeightBytes,
		"inputs": shapes, "repeats": c.Repeats, "runs_per_s": mean, "runs_stddev": nil,
	}
	text := fmt.Sprintf("%.1f", mean)
	if c.Repeats > 1 {
		result["runs_stddev"], text = deviation, fmt.Sprintf("%s ± %.1f", text, deviation)
	}
	if a.JSON {
		return a.printJSON(result)
	}
	return a.printTable(table.Row{"runs/s", "each"}, table.Row{text, report.Duration(1 / mean)})
}

// fitDepth makes the context hold the depth as well as the tokens to be timed.
func (c *benchCommand) fitDepth(a *app) error {
	tokens := max(c.Prefill, c.Decode, 0)
	switch {
	case c.Depth < 0 || c.Depth > math.MaxInt-tokens:
		return fmt.Errorf("--depth %d is out of range: it counts tokens, from 0", c.Depth)
	case c.Depth == 0:
	case a.Context == 0:
		a.Context = c.Depth + tokens
	case a.Context < c.Depth+tokens:
		return fmt.Errorf("--depth %d and %d more tokens do not fit --context %d: leave the context out", c.Depth, tokens, a.Context)
	}
	return nil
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
