package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/vkquant/vkquant/internal/report"
	"github.com/vkquant/vkquant/model"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/runtime"
)

type tuneCommand struct {
	Model  string        `arg:"" optional:"" help:"${model} Default: ${default_model}. ${network} ${op}"`
	Budget time.Duration `default:"5m" help:"Stop this long after the model has loaded, and keep what was found."`
	Reset  bool          `help:"First forget the device's tuning and cached pipelines. With no model, do only that."`
	All    bool          `help:"List every variant, not only the winners."`
	Input  *string       `short:"i" xor:"size" placeholder:"IN" help:"${inputs}"`
	sizeFlag
}

// tuneReport is the JSON. Its model is empty if none was loaded.
type tuneReport struct {
	subject
	*runtime.Tuning
}

func (c *tuneCommand) Run(a *app) error {
	if c.Budget <= 0 {
		return fmt.Errorf("--budget must be positive, such as 90s, not %v", c.Budget)
	}
	ctx, stop := interruptible()
	defer stop()
	var of subject
	device, done, err := c.prepare(ctx, a, &of)
	if err != nil {
		return err
	}
	if done != "" {
		if a.say(done); !a.JSON {
			return nil
		}
		return a.printJSON(tuneReport{Tuning: &runtime.Tuning{
			Device: device.ID, DeviceName: device.Name, DeviceKind: device.Kind, OK: true, Complete: true, Shapes: []runtime.TunedShape{},
		}})
	}
	if device.Kind == "software" {
		a.say(device.ID + " is a software driver: the checks hold, but its timings mean nothing for a GPU")
	}
	var t *runtime.Tuning
	switch {
	case isOp(c.Model):
		t, err = c.tuneOp(ctx, a)
	case isNetwork(c.Model):
		of = subject{c.Model, a.networkScheme()}
		t, err = c.tuneNetwork(ctx, a)
	default:
		t, err = c.tuneModel(ctx, a, device.ID, &of)
	}
	if err != nil {
		return err
	}
	if a.JSON {
		err = a.printJSON(tuneReport{of, t})
	} else {
		err = a.printTables(c.tables(t)...)
	}
	if !t.Complete && t.OK {
		a.say("stopped before all shapes were tuned: what was found is kept, and a larger --budget goes further")
	}
	switch {
	case err != nil:
		return err
	case !t.OK:
		return errDiffers
	}
	return ctx.Err()
}

func (c *tuneCommand) tuneModel(ctx context.Context, a *app, device string, of *subject) (*runtime.Tuning, error) {
	opts := a.options()
	opts.Device = device // auto would move a model that is too large to the CPU
	m, err := model.Load(ctx, c.Model, opts)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	*of = subject{m.Info().Name, m.Info().Scheme}
	ctx, cancel := context.WithTimeout(ctx, c.Budget)
	defer cancel()
	return m.Tune(ctx)
}

func (c *tuneCommand) tuneNetwork(ctx context.Context, a *app) (t *runtime.Tuning, err error) {
	err = a.withNetwork(ctx, c.Model, c.Input, c.Size, func(d *runtime.Device, one *runtime.Case) error {
		s, run, err := loadNetwork(ctx, d, one)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, c.Budget)
		defer cancel()
		t, err = s.Tune(ctx, []runtime.TunePhase{{Run: run}})
		return err
	})
	return t, err
}

func (c *tuneCommand) tuneOp(ctx context.Context, a *app) (*runtime.Tuning, error) {
	op, err := a.parseOp(c.Model)
	if err != nil {
		return nil, err
	}
	d, err := a.open()
	if err != nil {
		return nil, err
	}
	defer d.Close()
	return d.TuneOp(ctx, op, c.Budget)
}

// prepare chooses the device, checks the arguments, and resets the device if asked. If that is all there is to do, done
// says so.
func (c *tuneCommand) prepare(ctx context.Context, a *app, of *subject) (info runtime.Info, done string, err error) {
	d, err := runtime.Open(runtime.Options{Device: a.Device, Threads: a.Threads, Tier: a.Tier, ShaderDir: a.ShaderDir})
	if err != nil {
		return info, "", err
	}
	defer d.Close()
	info = d.Info()
	onGPU := strings.HasPrefix(info.ID, "gpu")
	switch {
	case isOp(c.Model):
		*of, err = c.checkOp(a, d)
	case c.Model == "" && a.scheme() != "":
		_, err = quant.ParseScheme(a.scheme())
	case c.Model == "" || onGPU && !c.Reset: // loading it is the next thing
	case isNetwork(c.Model):
		_, err = a.openNetwork(ctx, c.Model)
	default:
		_, err = model.Describe(ctx, c.Model, a.options())
	}
	switch {
	case err != nil:
	case !onGPU:
		done = c.nothingToDo(a, d)
	case c.Reset:
		if err = d.ResetTuning(); c.Model == "" {
			done = fmt.Sprintf("forgot the tuning and cached pipelines of %s (%s)", info.ID, info.Name)
		}
	}
	return info, done, err
}

func (c *tuneCommand) checkOp(a *app, d *runtime.Device) (subject, error) {
	op, err := a.parseOp(c.Model)
	if err != nil {
		return subject{}, err
	}
	one, err := d.OpCase(op)
	if err != nil {
		return subject{}, err
	}
	return subject{c.Model, one.Scheme}, nil
}

// nothingToDo explains a device that is not a GPU.
func (c *tuneCommand) nothingToDo(a *app, d *runtime.Device) string {
	verb := "tune"
	if c.Reset {
		verb = "reset"
	}
	text := fmt.Sprintf("nothing to %s: only a GPU's kernels have variants, and the device is %s (%s)", verb, d.Info().ID, d.Reason())
	if a.Device == "" || a.Device == "auto" {
		all, _ := runtime.Devices(runtime.Options{}) // only for the hint
		if slices.ContainsFunc(all, func(i runtime.Info) bool { return i.Kind == "software" }) {
			text += fmt.Sprintf("; to %s a software driver, pass -d gpu", verb)
		}
	}
	return text
}

func (c *tuneCommand) tables(t *runtime.Tuning) [][]table.Row {
	rows, faults, changed := []table.Row{{"default", "time", "winner", "time", "gain", "shape"}}, []table.Row{}, 0
	for _, s := range t.Shapes {
		first := s.Variants[0]
		row := table.Row{first.Name, variantTime(first), "none", "", "", s.Name}
		var others []table.Row
		for i, v := range s.Variants {
			switch {
			case v.Name == s.Winner && i == 0:
				row[2] = "the default"
			case v.Name == s.Winner:
				row[2], row[3], row[4], changed = v.Name, variantTime(v), variantGain(first, v), changed+1
			case c.All && i > 0:
				others = append(others, table.Row{"", "", "  " + v.Name, variantTime(v), variantGain(first, v)})
			}
			if v.Wrong != "" {
				faults = append(faults, table.Row{printable(fmt.Sprintf("WRONG: %s for %s: %s", v.Name, s.Name, v.Wrong))})
			} else if v.Skipped != "" {
				faults = append(faults, table.Row{printable(fmt.Sprintf("skipped: %s for %s: %s", v.Name, s.Name, v.Skipped))})
			}
		}
		rows = append(append(rows, row), others...)
	}
	if len(t.Shapes) == 0 {
		rows = nil
	}
	summary := fmt.Sprintf("%d shapes were tuned, and %d of them left their default", len(t.Shapes), changed)
	if !t.OK {
		summary += ". Some variants are wrong on this driver: please report this, with the output of tune --json"
	}
	return [][]table.Row{deviceRows(t.Device, t.DeviceName, t.DeviceKind, nil), rows, append(faults, table.Row{}, table.Row{summary})}
}

func variantTime(v runtime.TunedVariant) string {
	switch {
	case v.Wrong != "":
		return "WRONG"
	case v.Skipped != "":
		return "skipped"
	case v.Seconds == 0:
		return "untimed"
	}
	return report.Duration(v.Seconds)
}

func variantGain(first, v runtime.TunedVariant) string {
	if first.Seconds == 0 || v.Seconds == 0 {
		return ""
	}
	return percent(1 - v.Seconds/first.Seconds)
}
