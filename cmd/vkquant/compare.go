package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/vkquant/vkquant/internal/report"
	"github.com/vkquant/vkquant/model"
	"github.com/vkquant/vkquant/runtime"
)

type compareCommand struct {
	Model    string  `arg:"" help:"${model} ${network} ${op} Or a file from --save-case."`
	Prompt   *string `short:"p" placeholder:"TEXT" xor:"prompt" help:"The prompt, with no chat template. Default: a short sentence."`
	Input    *string `short:"i" placeholder:"IN" xor:"prompt,size" help:"A safetensors file with input_ids [1,T], in place of a prompt. ${inputs}"`
	Decode   int     `short:"n" default:"2" help:"Decode steps after the prompt."`
	Against  string  `default:"reference" help:"Where drift is measured from: reference, or cpu, which is faster."`
	All      bool    `help:"List every node, not only the worst."`
	HTML     *string `placeholder:"FILE" help:"Write a report as one web page."`
	SaveCase *string `placeholder:"FILE" help:"If a kernel fails, write it and its inputs to a small file that compare replays."`
	sizeFlag
}

func (c *compareCommand) Run(a *app) error {
	a.Device, c.Against = cmp.Or(a.Device, "gpu"), strings.ToLower(strings.TrimSpace(c.Against))
	switch {
	case c.Against != "reference" && c.Against != "cpu":
		return fmt.Errorf("--against is reference or cpu, not %q", c.Against)
	case c.Decode < 0:
		return fmt.Errorf("-n must not be %d", c.Decode)
	}
	if err := a.checkOutputs([]string{c.Model, *cmp.Or(c.Input, &c.Model)}, c.HTML, c.SaveCase); err != nil {
		return err
	}
	ctx, stop := interruptible()
	defer stop()
	of := subject{Model: c.Model}
	result, err := c.compare(ctx, a, &of)
	if err != nil {
		return err
	}
	if a.JSON {
		asJSON := struct {
			subject
			*runtime.Comparison
			FirstFailure *string `json:"first_failure"`
		}{subject: of, Comparison: result}
		if !result.OK {
			asJSON.FirstFailure = &result.FirstFailure
		}
		err = a.printJSON(asJSON)
	} else {
		err = a.printTables(c.verdict(result), c.nodeRows(result))
	}
	err = errors.Join(err, c.saveCase(ctx, a, result), a.save(c.HTML, func(w io.Writer) error {
		return report.Comparison(w, report.Subject(of), result)
	}))
	if err == nil && !result.OK {
		return errDiffers
	}
	return err
}

func (c *compareCommand) compare(ctx context.Context, a *app, of *subject) (result *runtime.Comparison, err error) {
	compareCase := func(d *runtime.Device, one *runtime.Case) (err error) {
		of.Scheme = one.Scheme
		result, err = d.Compare(ctx, one, runtime.CompareOptions{Against: c.Against, Progress: a.steps("comparing")})
		return err
	}
	switch {
	case isNetwork(c.Model):
		err = a.withNetwork(ctx, c.Model, c.Input, c.Size, compareCase)
		return result, err
	case isCase(c.Model) && (c.Prompt != nil || c.Input != nil):
		return nil, fmt.Errorf("%s has its own inputs: leave out -p and -i", c.Model)
	case isCase(c.Model):
		err = a.withCase(c.Model, compareCase)
		return result, err
	}
	opts := model.CompareOptions{Decode: c.Decode, Against: c.Against}
	if c.Input != nil {
		if opts.Tokens, err = readInputs(*c.Input); err != nil {
			return nil, err
		}
	}
	if c.Prompt != nil && *c.Prompt == "" {
		return nil, errors.New("the prompt is empty")
	}
	m, err := model.Load(ctx, c.Model, a.options())
	if err != nil {
		return nil, err
	}
	defer m.Close()
	if of.Scheme = m.Info().Scheme; c.Prompt != nil {
		tokenizer, err := m.Tokenizer()
		if err != nil {
			return nil, err
		}
		opts.Tokens = append([]int{}, tokenizer.Encode(*c.Prompt)...)
	}
	opts.Decode = a.decodeSteps(m, opts.Decode)
	return m.Compare(ctx, opts)
}

func (c *compareCommand) saveCase(ctx context.Context, a *app, result *runtime.Comparison) error {
	switch {
	case c.SaveCase == nil:
		return nil
	case result.Case == nil:
		a.say("no one kernel failed, so " + *c.SaveCase + " was not written")
		return nil
	}
	err := result.Case.Save(ctx, *c.SaveCase)
	if err == nil {
		a.say(fmt.Sprintf("wrote %s: replay it with vkquant compare %[1]s", *c.SaveCase))
	}
	return err
}

func (c *compareCommand) verdict(r *runtime.Comparison) (rows []table.Row) {
	say := func(format string, args ...any) {
		rows = append(rows, table.Row{printable(fmt.Sprintf(format, args...))})
	}
	find := func(match func(runtime.NodeComparison) bool) (n runtime.NodeComparison, ok bool) {
		if i := slices.IndexFunc(r.Nodes, match); i >= 0 {
			return r.Nodes[i], true
		}
		return n, false
	}
	if first, ok := find(func(n runtime.NodeComparison) bool { return n.Name == r.FirstFailure }); ok {
		say("FAIL: %d of %d nodes out of bounds on %s (%s)", failures(r), len(r.Nodes), r.Device, r.DeviceName)
		say("first failure: %s, in kernel %s", first.Name, first.Kernel)
		say("  %s", first.Failure)
		say("Try a lower --tier or --no-fuse to avoid it, and --save-case to report it.")
	} else {
		say("PASS: %d of %[1]d nodes within bounds on %s (%s)", len(r.Nodes), r.Device, r.DeviceName)
	}
	if n, ok := find(func(n runtime.NodeComparison) bool { return n.NaNs+n.Infs > 0 }); ok {
		cause := ""
		if r.OK {
			cause = "; the reference agrees, so the cause is the model or the scheme"
		}
		say("first NaN or infinity: %s (%d NaN, %d infinite)%s", n.Name, n.NaNs, n.Infs, cause)
	}
	for _, n := range slices.Backward(r.Nodes) {
		if n.Op != "ArgMax" && n.Op != "Assign" {
			say("at %s: drift from the %s %s, quantization %s", n.Name, r.Against, figure("%.1f dB", n.DriftSQNR), figure("%.1f dB", n.QuantizationSQNR))
			break
		}
	}
	return append(rows, table.Row{})
}

func failures(r *runtime.Comparison) int {
	return len(slices.DeleteFunc(slices.Clone(r.Nodes), func(n runtime.NodeComparison) bool { return n.OK }))
}

// nodeRows lists the nodes that failed or have the most error of their own, and then those that quantization hurts most.
func (c *compareCommand) nodeRows(r *runtime.Comparison) (rows []table.Row) {
	const few = 5
	add := func(title string, nodes []runtime.NodeComparison) {
		rows = append(rows, table.Row{title, "kernel", "own dB", "max abs", "max ULP", "of bound", "NaN", "Inf", "bits", "drift dB", "quant dB", ""})
		for _, n := range nodes {
			rows = append(rows, table.Row{
				printable(n.Name), n.Kernel, figure("%.1f", n.OwnSQNR), figure("%.2g", n.MaxAbsError), figure("%.3g", n.MaxULPError),
				fmt.Sprintf("%.3g", n.BoundShare), n.NaNs, n.Infs, map[bool]string{true: "equal", false: "differ"}[n.BitExact],
				figure("%.1f", n.DriftSQNR), figure("%.1f", n.QuantizationSQNR), map[bool]string{false: "FAIL"}[n.OK],
			})
		}
	}
	if c.All || len(r.Nodes) <= few {
		add("node", r.Nodes)
		return rows
	}
	nodes := slices.Clone(r.Nodes)
	slices.SortStableFunc(nodes, func(a, b runtime.NodeComparison) int {
		rank := map[bool]int{true: 1}
		unknown := new(math.Inf(1))
		return cmp.Or(rank[a.OK]-rank[b.OK], cmp.Compare(*cmp.Or(a.OwnSQNR, unknown), *cmp.Or(b.OwnSQNR, unknown)))
	})
	add("worst own error", nodes[:few])
	nodes = slices.DeleteFunc(nodes, func(n runtime.NodeComparison) bool { return n.QuantizationSQNR == nil })
	slices.SortStableFunc(nodes, func(a, b runtime.NodeComparison) int { return cmp.Compare(*a.QuantizationSQNR, *b.QuantizationSQNR) })
	if len(nodes) > 0 {
		rows = append(rows, table.Row{})
		add("worst quantization error", nodes[:min(few, len(nodes))])
	}
	return rows
}
