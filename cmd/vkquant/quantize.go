package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/vkquant/vkquant/model"
)

type quantizeCommand struct {
	Model  string `arg:"" help:"A Hugging Face id, or a folder of safetensors files."`
	Output string `short:"o" required:"" placeholder:"DIR" help:"The folder to write: a new or empty one, or an earlier output to replace."`
}

func (c *quantizeCommand) Run(a *app) error {
	ctx, stop := interruptible()
	defer stop()
	opts := a.options()
	if !isTerminal(a.stderr) {
		opts.Progress = a.loggedProgress()
	}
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

// loggedProgress stands in for the bar with a line every few seconds, since a large model takes long.
func (a *app) loggedProgress() func(model.Progress) {
	last := time.Now()
	return func(p model.Progress) {
		if a.progress(p); p.Task != "" && p.Total > 0 && time.Since(last) > 5*time.Second {
			a.say(fmt.Sprintf("%s: %d%%", p.Task, 100*p.Done/p.Total))
			last = time.Now()
		}
	}
}
