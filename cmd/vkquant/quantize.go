package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/vkquant/vkquant/model"
)

type quantizeCommand struct {
	Model  string `arg:"" help:"A Hugging Face id, a folder of safetensors files, an ONNX file or a saved program."`
	Output string `short:"o" required:"" placeholder:"OUT" help:"For a language model, a new or empty folder, or an earlier output to replace. For a network, a .onnx or .vkq file."`
}

func (c *quantizeCommand) Run(a *app) error {
	ctx, stop := interruptible()
	defer stop()
	if isNetwork(c.Model) {
		return c.writeNetwork(ctx, a)
	}
	opts := a.options()
	opts.Progress = a.longProgress()
	saved, err := model.Quantize(ctx, c.Model, c.Output, opts)
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(saved)
	}
	return a.printTable(
		table.Row{"folder", fmt.Sprintf("%s, %s in %d files", saved.Dir, megabytes(saved.FileBytes), len(saved.Files))},
		table.Row{"format", cmp.Or(saved.QuantMethod, "plain floats")},
		table.Row{"scheme", saved.Scheme},
		table.Row{"weights", fmt.Sprintf("%s, %.2f bits each", megabytes(saved.WeightBytes), saved.BitsPerWeight)},
	)
}

// longProgress draws the bar on a terminal, and elsewhere gives a line every few seconds, since a large model takes long.
func (a *app) longProgress() func(model.Progress) {
	if isTerminal(a.stderr) {
		return a.progress
	}
	last := time.Now()
	return func(p model.Progress) {
		if a.progress(p); p.Task != "" && p.Total > 0 && time.Since(last) > 5*time.Second {
			a.say(fmt.Sprintf("%s: %d%%", p.Task, 100*p.Done/p.Total))
			last = time.Now()
		}
	}
}
