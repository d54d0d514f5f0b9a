package model

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/ir"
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
	codes := map[string]tensor.Source{}
	err = calibrate.GPTQ(ctx, l.job(device, n, l.plan.text, "quantizing by gptq"), func(name string, t *tensor.Tensor) (tensor.Source, error) {
		codes[name] = t
		return t, nil
	})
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

// checkCalibration refuses work that the host's memory cannot hold.
func (l *loader) checkCalibration(draft *net, r recipe, host runtime.Info) error {
	if need := draft.calibrationBytes(r); host.Memory > 0 && need > host.Memory {
		return fmt.Errorf("%w; calibrating %s takes about %s on the CPU, which has %s free: use a scheme alone, with the method search",
			errCalibrationMemory, l.name, formatBytes(need), formatBytes(host.Memory))
	}
	return nil
}

// errCalibrationMemory is an ErrOutOfMemory that no other device can cure.
var errCalibrationMemory = fmt.Errorf("%w", ErrOutOfMemory)

// calibrationBytes estimates the most that any stage of calibration holds.
func (n *net) calibrationBytes(r recipe) int64 {
	sequences, length := r.sampleShape()
	tokens, measured := int64(sequences*length), int64(r.measuredSequences()*min(length, measuredLength))
	widest := int64(max(n.inner.Size, n.hidden.Size, n.heads.Size*n.headDim.Size))
	var largest, hessian, generating, rounding int64
	for _, w := range n.weights {
		if len(w.Shape) == 2 {
			largest = max(largest, 4*int64(w.Shape[0])*int64(w.Shape[1]))
		}
	}
	if r.method == quant.GPTQ {
		hessian = 3 * 4 * widest * widest
		rounding = n.weightBytes() + hessian + tokens*int64(n.scratchPerToken())
	}
	if !r.sample.given() {
		generating = n.parameters()*int64(n.generatorCode().Bits()+1)/8 + int64(sequences)*n.cacheBytes(length)
	}
	stream := 4 * int64(2*n.layers.Size*n.hidden.Size)
	measuring := largest + hessian + measured*(stream+2*int64(n.scratchPerToken()))
	// Go's collector lets the heap grow past what is live.
	return max(generating, measuring*3/2, rounding*3/2)
}

// allocate gives each original a format, within the budget. price sets the losses of a matrix's options.
func (n *net) allocate(model string, price func(name string, options []calibrate.Option) error) (map[string]tensor.Format, error) {
	var names []string
	var matrices [][]calibrate.Option
	var fixed, least int64
	for _, w := range n.weights {
		src := n.originals[w.Name]
		if src == nil || n.named("embed=") && n.looksUp(w.Name) {
			fixed += w.Bytes
			continue
		}
		options := n.options(src)
		least += slices.MinFunc(options, func(a, b calibrate.Option) int { return cmp.Compare(a.Bytes, b.Bytes) }).Bytes
		names, matrices = append(names, w.Name), append(matrices, options)
	}
	budget := int64(n.bits * float64(n.parameters()) / 8)
	if fixed+least > budget {
		return nil, fmt.Errorf("%s cannot be made as small as %v bits a weight: the least is %.2f, with what is skipped or named in the scheme",
			model, n.bits, float64(800*(fixed+least)/n.parameters()+1)/100)
	}
	for i, name := range names {
		if err := price(name, matrices[i]); err != nil {
			return nil, err
		}
	}
	formats := map[string]tensor.Format{}
	var total float64
	for i, o := range calibrate.Allocate(matrices, budget-fixed) {
		formats[names[i]] = o.Format
		total += o.Loss
		debugf("ALLOC %s %v %.6f\n", names[i], o.Format, o.Loss)
	}
	debugf("TOTAL %v\n", total)
	return formats, nil
}

// guessLoss takes every weight to count equally.
func guessLoss(_ string, options []calibrate.Option) error {
	for i, o := range options {
		options[i].Loss = float64(options[0].Bytes) / float64(int(1)<<(2*o.Format.Code.Bits()))
	}
	return nil
}

func (n *net) looksUp(name string) bool {
	return slices.ContainsFunc(n.graph.Nodes, func(node *ir.Node) bool { return node.Op == ir.Op(ir.Embedding{}) && node.Inputs[0].Name == name })
}

// named reports whether the scheme has an option that starts with prefix.
func (r recipe) named(prefix string) bool { return strings.Contains(r.scheme.String(), ","+prefix) }

// options lists the formats that a budget may give a matrix: those with fast kernels, which agree with the scheme's options.
func (r recipe) options(src tensor.Source) (options []calibrate.Option) {
	stored, shape := src.Describe()
	groups := []string{"", "row"} // the first is for one that the scheme names
	for _, size := range []int{32, 64, 96, 128, 192, 256} {
		if size < shape[1] && shape[1]%size == 0 || size == 64 && shape[1]%32 != 0 {
			groups = append(groups, fmt.Sprint("group=", size))
		}
	}
	for bits := 2; bits <= 8; bits++ {
		for _, group := range groups {
			for _, shift := range []string{"", "sym", "asym"} {
				s, err := quant.ParseScheme(withCode(r.scheme, tensor.DType(bits)) + "," + group + "," + shift)
				if err != nil {
					continue
				}
				format := s.For(r.method).WeightFormat(stored)
				l, _ := format.Layout(shape...)
				if o := (calibrate.Option{Format: format, Bytes: int64(l.Bytes())}); !slices.Contains(options, o) {
					options = append(options, o)
				}
			}
		}
	}
	return options
}

// withCode spells a scheme with another type of weights.
func withCode(s quant.Scheme, code tensor.DType) string {
	_, options, _ := strings.Cut(s.String(), ",")
	return code.String() + "," + options
}
