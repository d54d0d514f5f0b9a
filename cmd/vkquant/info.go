package main

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/vkquant/vkquant/model"
)

type infoCommand struct {
	Model string `arg:"" help:"${model} ${network}"`
}

func (c *infoCommand) Run(a *app) error {
	ctx, stop := interruptible()
	defer stop()
	if isNetwork(c.Model) {
		return c.network(ctx, a)
	}
	info, err := model.Describe(ctx, c.Model, a.options())
	if err != nil {
		return err
	}
	if a.JSON {
		return a.printJSON(info)
	}
	err = a.printTable(
		table.Row{"model", info.Name},
		table.Row{"family", fmt.Sprintf("%s: %d layers, %d wide, %d heads (%d for keys and values), %d tokens",
			info.Family, info.Layers, info.Width, info.Heads, info.KVHeads, info.Vocabulary)},
		table.Row{"scheme", describeScheme(info)},
		table.Row{"parameters", info.Parameters},
		table.Row{"weights", fmt.Sprintf("%s, %.2f bits each", megabytes(info.WeightBytes), info.BitsPerWeight)},
		table.Row{"KV cache", fmt.Sprintf("%s for a context of %d (the model allows %d)", megabytes(info.CacheBytes), info.Context, info.MaxContext)},
		table.Row{"memory needed", megabytes(info.MemoryBytes)},
		table.Row{},
	)
	if err != nil {
		return err
	}
	return a.printTable(weightRows(info.Weights)...)
}

func describeScheme(info model.Info) string {
	if info.BitBudget > 0 {
		return "mixed, mostly " + info.Scheme
	}
	return info.Scheme
}

// weightRows gives one row to the tensors that differ only in their layer.
func weightRows(weights []model.Weight) []table.Row {
	type kind struct{ name, shape, format string }
	var kinds []kind
	groups, layer := map[kind][]model.Weight{}, regexp.MustCompile(`^layers\.\d+`)
	for _, w := range weights {
		k := kind{layer.ReplaceAllString(w.Name, "layers.*"), fmt.Sprint(w.Shape), w.Format}
		if !slices.Contains(kinds, k) {
			kinds = append(kinds, k)
		}
		groups[k] = append(groups[k], w)
	}
	rows := []table.Row{{"tensor", "count", "shape", "format", "size"}}
	for _, k := range kinds {
		first, count := groups[k][0], len(groups[k])
		if count == 1 {
			k.name = first.Name
		}
		rows = append(rows, table.Row{printable(k.name), count, k.shape, k.format, megabytes(int64(count) * first.Bytes)})
	}
	return rows
}
