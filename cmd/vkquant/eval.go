package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/vkquant/vkquant/model"
)

type evalCommand struct {
	Model  string `arg:"" help:"A Hugging Face id or a folder."`
	Text   string `placeholder:"F" help:"A file of plain text to score, in chunks of --context tokens (here 512 by default). Default, or -: standard input."`
	Chunks int    `placeholder:"N" help:"How many chunks to score. Default: all."`
	Base   string `placeholder:"MODEL" help:"The model to compare each -q with. Default: the same one, as stored."`
}

func (c *evalCommand) Run(a *app) error {
	text, err := readPlainText(a, "--text", c.Text)
	if err != nil {
		return err
	}
	ctx, stop := interruptible()
	defer stop()
	results, err := model.Evaluate(ctx, c.Model, text, model.EvalOptions{
		Options: a.options(), Schemes: a.Quant, Budgets: a.Bits, Methods: a.Method, Base: c.Base, Chunks: c.Chunks,
	})
	if len(results) == 0 {
		return err
	}
	// Rows can take hours, so a failure or Ctrl-C does not lose those that were measured.
	if a.JSON {
		return errors.Join(err, printEvalJSON(a, results))
	}
	return errors.Join(err, c.printTables(a, results))
}

func printEvalJSON(a *app, results []model.Evaluation) error {
	var list []map[string]any
	for _, r := range results {
		object := map[string]any{
			"model": r.Model.Name, "scheme": r.Model.Scheme, "device": r.Model.Device,
			"weight_bytes": r.Model.WeightBytes, "bits_per_weight": r.Model.BitsPerWeight,
			"base_model": r.Base.Name, "base_scheme": r.Base.Scheme, "base_device": r.Base.Device, "base_weight_bytes": r.Base.WeightBytes,
			"context": r.Model.Context, "chunks": r.Chunks, "scored_tokens": r.Tokens,
		}
		for key, value := range map[string]float64{
			"perplexity": r.Perplexity, "perplexity_stderr": r.PerplexityStdErr,
			"base_perplexity": r.BasePerplexity, "base_perplexity_stderr": r.BasePerplexityStdErr,
			"kl": r.KL, "kl_stderr": r.KLStdErr, "top1_agreement": r.Top1Agreement,
		} {
			if object[key] = nil; isFinite(value) {
				object[key] = value
			}
		}
		if object["method"], object["bit_budget"] = nil, nil; r.Model.Method != "" {
			object["method"] = r.Model.Method
		}
		if r.Model.BitBudget > 0 {
			object["bit_budget"] = r.Model.BitBudget
		}
		if r.Model.Device == "" { // it never loaded
			object["device"] = nil
		}
		list = append(list, object)
	}
	if len(a.Quant) > 1 || len(a.Bits) > 1 || len(a.Method) > 1 {
		return a.printJSON(list)
	}
	return a.printJSON(list[0])
}

// printTables gives the figures, and below them what each row stands for, which would make it too wide.
func (c *evalCommand) printTables(a *app, results []model.Evaluation) error {
	figures := []table.Row{{"scheme", "size", "bits", "perplexity", "change", "KL divergence", "top-1"}}
	legend := []table.Row{{"scheme", "device", "resolved"}}
	add := func(label string, info model.Info, cells ...any) {
		figures = append(figures, slices.Concat(table.Row{label, megabytes(info.WeightBytes), fmt.Sprintf("%.2f", info.BitsPerWeight)}, cells))
		legend = append(legend, table.Row{label, cmp.Or(info.Device, "-"), describeScheme(info)})
	}
	first := results[0]
	add("base", first.Base, withError("%.3f", first.BasePerplexity, first.BasePerplexityStdErr))
	if len(a.Quant) == 0 && len(a.Bits) == 0 && c.Base == "" {
		results = nil // the one result is the base's own
	}
	for _, r := range results {
		add(r.Label, r.Model, withError("%.3f", r.Perplexity, r.PerplexityStdErr), orDash("%+.2f%%", 100*(r.Perplexity/r.BasePerplexity-1)),
			withError("%.6f", r.KL, r.KLStdErr), orDash("%.2f%%", 100*r.Top1Agreement))
	}
	for _, rows := range [][]table.Row{figures, legend} {
		if err := a.printTable(rows...); err != nil {
			return err
		}
		fmt.Fprintln(a.stdout)
	}
	_, err := fmt.Fprintf(a.stdout, "tokens scored: %d; chunks: %d of %d tokens; ± is one standard error\n", first.Tokens, first.Chunks, first.Model.Context)
	return err
}

func isFinite(value float64) bool { return !math.IsNaN(value) && !math.IsInf(value, 0) }

func orDash(format string, value float64) string {
	if !isFinite(value) {
		return "-"
	}
	return fmt.Sprintf(format, value)
}

func withError(format string, value, stdErr float64) string {
	if value >= 1e6 { // a ruined model's perplexity can have dozens of digits
		format = "%.3g"
	}
	if !isFinite(stdErr) || stdErr == 0 {
		return orDash(format, value)
	}
	return orDash(format, value) + " ± " + orDash(format, stdErr)
}
