package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/vkquant/vkquant/internal/report"
	"github.com/vkquant/vkquant/model"
	"github.com/vkquant/vkquant/runtime"
)

type profileCommand struct {
	Model   string  `arg:"" help:"${model} ${network} ${op} Or a saved case."`
	Prefill int     `short:"p" default:"128" help:"Tokens of prompt to time, or 0 for none."`
	Decode  int     `short:"n" default:"16" help:"Tokens of decoding to time, or 0 for none."`
	All     bool    `help:"List every layer, not only the slowest."`
	Trace   *string `placeholder:"FILE" help:"Write the timeline for Perfetto or chrome://tracing."`
	Pprof   *string `placeholder:"FILE" help:"Write a profile for go tool pprof."`
	HTML    *string `placeholder:"FILE" help:"Write a report as one web page."`
	Input   *string `short:"i" xor:"size" placeholder:"IN" help:"${inputs}"`
	sizeFlag
}

func (c *profileCommand) Run(a *app) error {
	if err := a.checkOutputs([]string{c.Model, *cmp.Or(c.Input, &c.Model)}, c.Trace, c.Pprof, c.HTML); err != nil {
		return err
	}
	ctx, stop := interruptible()
	defer stop()
	of := subject{Model: c.Model}
	p, err := c.profile(ctx, a, &of)
	if err != nil {
		return err
	}
	if a.JSON {
		err = a.printJSON(struct {
			subject
			*runtime.Profile
		}{of, p})
	} else {
		err = a.printTables(c.tables(p)...)
	}
	return errors.Join(err, a.save(c.Trace, p.WriteTrace), a.save(c.Pprof, p.WritePprof), a.save(c.HTML, func(w io.Writer) error {
		return report.Profile(w, report.Subject(of), p)
	}))
}

func (c *profileCommand) profile(ctx context.Context, a *app, of *subject) (p *runtime.Profile, err error) {
	profileCase := func(d *runtime.Device, one *runtime.Case) (err error) {
		of.Scheme = one.Scheme
		p, err = d.Profile(ctx, one)
		return err
	}
	switch {
	case isNetwork(c.Model):
		err = a.withNetwork(ctx, c.Model, c.Input, c.Size, profileCase)
		return p, err
	case isCase(c.Model):
		err = a.withCase(c.Model, profileCase)
		return p, err
	}
	m, err := a.loadToTime(ctx, c.Model, c.Prefill, c.Decode)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	of.Scheme = m.Info().Scheme
	if c.Prefill > 0 {
		c.Decode = a.decodeSteps(m, c.Decode)
	}
	return m.Profile(ctx, model.ProfileOptions{Prefill: c.Prefill, Decode: c.Decode})
}

// loadToTime loads a model with the context that the tokens to be timed need.
func (a *app) loadToTime(ctx context.Context, name string, prefill, decode int) (*model.Model, error) {
	if prefill < 0 || decode < 0 || prefill == 0 && decode == 0 {
		return nil, fmt.Errorf("-p %d -n %d times nothing: neither may be negative, and one must be positive", prefill, decode)
	}
	opts := a.options()
	if opts.Context == 0 {
		opts.Context = max(prefill, decode)
	}
	if opts.Context < max(prefill, decode) {
		return nil, fmt.Errorf("-p %d -n %d does not fit --context %d: leave the context out", prefill, decode, opts.Context)
	}
	return model.Load(ctx, name, opts)
}

func (c *profileCommand) tables(p *runtime.Profile) [][]table.Row {
	tables := [][]table.Row{deviceRows(p.Device, p.DeviceName, p.DeviceKind, p.Ceilings)}
	for _, phase := range p.Phases {
		rate := fmt.Sprintf("%d dispatches", phase.Dispatches)
		if tokens := float64(phase.Tokens); tokens > 0 {
			rate = fmt.Sprintf("%d tokens, %.1f tokens/s, %.4g dispatches a token", phase.Tokens, tokens/phase.UntimedSeconds, float64(phase.Dispatches)/tokens)
		}
		tables = append(tables, []table.Row{
			{phase.Name, rate},
			{"time", fmt.Sprintf("%s = kernels %s + gaps %s + host %s",
				report.Duration(phase.WallSeconds), report.Duration(phase.KernelSeconds), report.Duration(phase.GapSeconds), report.Duration(phase.HostSeconds))},
			{"overhead", fmt.Sprintf("%+.1f%% (%s with no profiling)", 100*phase.Overhead, report.Duration(phase.UntimedSeconds))},
			{},
		})
		layers := 3
		if c.All {
			layers = len(p.Layers)
		}
		rows := profileRows("kernel", p.Kernels, phase.Name, len(p.Kernels))
		if len(p.Roles) < len(p.Layers) {
			rows = append(rows, profileRows("in all layers", p.Roles, phase.Name, max(8, layers))...)
		}
		tables = append(tables, append(rows, profileRows("slowest nodes", p.Layers, phase.Name, layers)...), statisticsRows(p.Kernels, phase.Name))
	}
	return tables
}

func profileRows(title string, all []runtime.ProfileRow, phase string, most int) []table.Row {
	rows := []table.Row{append(table.Row{title, "calls", "time", "share", "MB", "MFLOP"}, rateHeads()...)}
	for _, r := range all {
		if r.Phase == phase && len(rows) <= most {
			rows = append(rows, append(table.Row{
				printable(r.Name), r.Calls, report.Duration(r.Seconds), percent(r.Share), fmt.Sprintf("%.1f", float64(r.Bytes)/1e6), fmt.Sprintf("%.1f", float64(r.Flops)/1e6),
			}, rateCells(r.Work)...))
		}
	}
	return append(rows, table.Row{})
}

// statisticsRows picks registers, spills and occupancy from what the driver says. Each vendor has its own names for them.
func statisticsRows(kernels []runtime.ProfileRow, phase string) (rows []table.Row) {
	wanted := regexp.MustCompile(`(?i)^[sv]gprs$|register|spill|scratch|local mem|shared mem|lds|occupancy|(subgroups|waves) per`)
	for _, k := range kernels {
		var figures []string
		for _, name := range slices.Sorted(maps.Keys(k.Statistics)) {
			if wanted.MatchString(name) {
				figures = append(figures, fmt.Sprint(name, " ", k.Statistics[name]))
			}
		}
		if k.Phase == phase && figures != nil {
			rows = append(rows, table.Row{k.Name, strings.Join(figures, ", ")})
		}
	}
	if rows == nil {
		return nil
	}
	return append(rows, table.Row{})
}
