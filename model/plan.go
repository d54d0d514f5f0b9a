package model

import (
	"context"
	"fmt"

	"github.com/vkquant/vkquant/model/internal/calibrate"
	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// plan is what running a model on sample text decided about its matrices, by Weight.Name. It does not depend on the device
// or the context, so a loader makes it once.
type plan struct {
	text        [][]int
	formats     map[string]tensor.Format
	sensitivity calibrate.Sensitivity
	// codes has GPTQ's results, and is nil until there are all of them.
	codes map[string]tensor.Source
}

// calibrates reports whether the weights depend on running the model.
func (r recipe) calibrates() bool { return r.bits > 0 || r.method == quant.GPTQ || r.sample.given() }

// draftNet returns at once a graph of about the final one's size, whose weights are not to be read.
// It reports what would stop finalNet.
func (l *loader) draftNet(r recipe) (*net, error) {
	n, err := newNet(l.config, l.set, r)
	switch {
	case err != nil || !r.calibrates():
		return n, err
	case n.graph.Find(engine.Logits) == nil:
		return nil, fmt.Errorf("%s predicts no tokens, which a budget of bits, gptq and calibration need: use a scheme alone, such as int8", l.name)
	case r.bits > 0:
		if r.plan.formats, err = n.allocate(l.name, guessLoss); err != nil {
			return nil, err
		}
		return newNet(l.config, l.set, r)
	case len(n.originals) == 0:
		return nil, fmt.Errorf("gptq and calibration have nothing to work on, since the scheme quantizes no layer of %s: give one such as int4, or a budget of bits", l.name)
	}
	return n, nil
}

// finalNet returns the graph whose Params give the weights as they are to be run or saved.
func (l *loader) finalNet(ctx context.Context, r recipe) (*net, error) {
	return l.plannedNet(ctx, r, r.method == quant.GPTQ)
}

// plannedNet returns a graph with the final formats. It runs GPTQ only if asked.
func (l *loader) plannedNet(ctx context.Context, r recipe, gptq bool) (*net, error) {
	draft, err := l.draftNet(r)
	if err != nil || !r.calibrates() {
		return draft, err
	}
	measure := l.plan.sensitivity == nil && (r.bits > 0 || r.method != quant.GPTQ)
	if gptq = gptq && l.plan.codes == nil; measure || gptq {
		if err := l.calibrate(ctx, r, draft, measure, gptq); err != nil {
			return nil, err
		}
	}
	r.plan = l.plan
	return newNet(l.config, l.set, r)
}

// calibrate fills in the plan. It works on the CPU whatever the model's device, so that all get the same weights.
func (l *loader) calibrate(ctx context.Context, r recipe, draft *net, measure, gptq bool) error {
	device, err := runtime.Open(runtime.Options{Device: "cpu", Threads: l.opts.Threads})
	if err != nil {
		return err
	}
	defer device.Close()
	r.context, r.integerGroup = min(sampleLength, l.positions.Size), 0
	if err := l.checkCalibration(draft, r, l.describe(device)); err != nil {
		return err
	}
	if l.plan.text == nil {
		if l.plan.text, err = l.sampleText(ctx, r, device, draft); err != nil {
			return err
		}
	}
	if measure {
		if err := l.measure(ctx, r, device); err != nil {
			return err
		}
	}
	if !gptq {
		return nil
	}
	r.plan = l.plan
	n, err := newNet(l.config, l.set, r)
	if err != nil {
		return err
	}
	codes, err := calibrate.GPTQ(ctx, l.job(device, n, l.plan.text, "quantizing by gptq"))
	if err == nil {
		l.plan.codes = codes
	}
	return err
}

// measure finds each matrix's sensitivity, and its format if there is a budget.
func (l *loader) measure(ctx context.Context, r recipe, device *runtime.Device) error {
	n, err := newNet(l.config, l.set, r)
	if err != nil {
		return err
	}
	sensitivity, err := calibrate.Measure(ctx, l.job(device, n, r.measured(l.plan.text), "measuring sensitivity"), r.method == quant.GPTQ)
	if err == nil && r.bits > 0 {
		report, done := l.task("choosing widths"), 0
		l.plan.formats, err = n.allocate(l.name, func(name string, options []calibrate.Option) error {
			report(done, len(n.originals))
			done++
			return sensitivity.Price(ctx, name, n.originals[name], options)
		})
		report(1, 1)
	}
	if err == nil {
		l.plan.sensitivity = sensitivity
	}
	return err
}

func (l *loader) job(device *runtime.Device, n *net, text [][]int, task string) calibrate.Job {
	return calibrate.Job{Device: device, Graph: n.graph, Originals: n.originals, Text: text, Progress: l.task(task)}
}

// task returns a function that reports a task's progress, in thousandths.
func (l *loader) task(name string) func(done, total int) {
	last := int64(-1)
	return func(done, total int) {
		if now := 1000 * int64(done) / int64(max(total, 1)); now > last && l.opts.Progress != nil {
			last = now
			l.opts.Progress(Progress{Task: name, Done: now, Total: 1000})
		}
	}
}
