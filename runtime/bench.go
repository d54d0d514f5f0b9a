package runtime

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/vkquant/vkquant/internal/hostmem"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// BenchOptions configures [Device.Bench].
type BenchOptions struct {
	// Repeats is how many runs are timed, after one to warm up. The default is 3.
	Repeats int
	// ScaleDown lets a slow or small device take fewer rows of weights, and then fewer tokens.
	ScaleDown bool
	// Progress is told how many ops are done.
	Progress func(done, total int)
}

// Benchmark is the speed of some kernels on a device.
type Benchmark struct {
	// Device, DeviceName and DeviceKind are the ID, Name and Kind of its Info.
	Device     string `json:"device"`
	DeviceName string `json:"device_name"`
	DeviceKind string `json:"device_kind"`
	// Ceilings is nil for the reference.
	Ceilings *Ceilings `json:"ceilings"`
	// OK says that every result was right.
	OK      bool          `json:"ok"`
	Kernels []KernelSpeed `json:"kernels"`
}

// KernelSpeed is the median call of one kernel.
type KernelSpeed struct {
	// Op is what ran, with its scheme resolved. ScaledFrom is the shape that was asked for, if that was scaled down.
	Op
	ScaledFrom *Op    `json:"scaled_from"`
	Kernel     string `json:"kernel"`
	Work
	// QuantizeSeconds is the kernel before it that quantizes the input, if that is a dispatch of its own.
	QuantizeSeconds float64 `json:"quantize_seconds"`
	WeightBytes     int64   `json:"weight_bytes"`
	// Failure says how the result was wrong, and is empty if it was right.
	Failure string `json:"failure,omitempty"`
}

// CoreOps lists the core kernels at the shapes of Llama-3-8B, for 1, 8, 64, 512 and 4,096 tokens.
// Weights in fp8 and int8 with float activations take one shape. With a scheme, it lists the linear and the embedding
// in that scheme alone.
func CoreOps(scheme string) (ops []Op) {
	kinds := []Op{
		{Kind: opMatMul}, {Kind: opLinear}, {Kind: opLinear, Scheme: "int8,act=int8"},
		{Kind: opLinear, Scheme: "e4m3,act=none", N: 14336, K: 4096}, {Kind: opLinear, Scheme: "int8,act=none", N: 14336, K: 4096},
		{Kind: opEmbedding, N: 128256, K: 4096},
	}
	if scheme != "" {
		kinds = []Op{{Kind: opLinear, Scheme: scheme}, {Kind: opEmbedding, Scheme: scheme, N: 128256, K: 4096}}
	}
	for _, op := range kinds {
		shapes := [][2]int{{4096, 4096}, {1024, 4096}, {14336, 4096}, {4096, 14336}}
		if op.N > 0 {
			shapes = [][2]int{{op.N, op.K}}
		}
		for _, shape := range shapes {
			for _, op.M = range []int{1, 8, 64, 512, 4096} {
				op.N, op.K = shape[0], shape[1]
				ops = append(ops, op)
			}
		}
	}
	return ops
}

const (
	// pastCaches is more than the largest GPU cache holds. A run goes through copies of its operands that add up to it.
	pastCaches = 256 << 20
	maxCopies  = 128
	// callSeconds is the most that a scaled-down call should take, and runSeconds all its copies.
	callSeconds, runSeconds = 0.1, 0.25
	leastRows               = 256
)

// Bench measures the device's ceilings, then times each op and checks its result.
func (d *Device) Bench(ctx context.Context, ops []Op, opts BenchOptions) (*Benchmark, error) {
	if len(ops) == 0 || opts.Repeats < 0 {
		return nil, fmt.Errorf("a benchmark needs at least 1 op and 1 repeat, not %d and %d", len(ops), opts.Repeats)
	}
	info := d.Info()
	for _, op := range ops {
		if _, err := newKernel(op, info); err != nil {
			return nil, err
		}
	}
	ceilings, err := d.measureCeilings(ctx)
	if err != nil {
		return nil, err
	}
	result := &Benchmark{Device: info.ID, DeviceName: info.Name, DeviceKind: info.Kind, Ceilings: ceilings, OK: true}
	b := &bencher{device: d, info: info, opts: opts, ceilings: ceilings, rates: map[Op]float64{}}
	defer b.unload()
	for i, op := range ops {
		if opts.Progress != nil {
			opts.Progress(i, len(ops))
		}
		speed, err := b.measure(ctx, op)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", op.text(), err)
		}
		result.OK, result.Kernels = result.OK && speed.Failure == "", append(result.Kernels, speed)
	}
	if opts.Progress != nil {
		opts.Progress(len(ops), len(ops))
	}
	return result, nil
}

type bencher struct {
	device   *Device
	info     Info
	opts     BenchOptions
	ceilings *Ceilings
	rates    map[Op]float64 // the operations a second of each kind and scheme, when last run

	// What is loaded serves the next op too, if only M differs.
	session *Session
	loaded  Op
	weights *tensor.Tensor
}

func (b *bencher) unload() {
	_ = b.session.Close() // a device that cannot free will fail the next load
	b.session, b.weights = nil, nil
}

// expectedSeconds guesses a call's time from the last call of its kind, or at first from the device's peak.
func (b *bencher) expectedSeconds(op Op) float64 {
	rate := 1e9
	if b.ceilings != nil {
		rate = b.ceilings.FlopsPerSecond[string(ir.FloatArithmetic)] / 16
	}
	if op.Kind == opEmbedding {
		return 0
	}
	return 2 * float64(op.M) * float64(op.N) * float64(op.K) / cmp.Or(b.rates[Op{Kind: op.Kind, Scheme: op.Scheme}], rate)
}

// scale returns the kernel for as much of an op as the device has time and room for.
func (b *bencher) scale(op Op) (*kernel, error) {
	for {
		k, err := newKernel(op, b.info)
		if err != nil {
			return nil, err
		}
		switch err = k.fits(b.info, hostmem.Available()); {
		case !b.opts.ScaleDown || err == nil && b.expectedSeconds(op) <= callSeconds:
			return k, err
		case op.N >= 2*leastRows:
			op.N /= 2
		case op.M > 64:
			op.M /= 2
		default:
			return k, err
		}
	}
}

func (b *bencher) measure(ctx context.Context, op Op) (speed KernelSpeed, err error) {
	k, err := b.scale(op)
	if err != nil {
		return speed, err
	}
	speed.Op, speed.WeightBytes = k.Op, k.weightBytes
	if k.M != op.M || k.N != op.N {
		speed.ScaledFrom = &Op{op.Kind, op.M, op.N, op.K, k.Scheme}
	}
	op.M, op.N = k.M, k.N
	if err := b.load(ctx, k); err != nil {
		return speed, err
	}
	copies := b.session.graph.Outputs
	count := min(int(pastCaches/(k.weightBytes+k.valueBytes()))+1, len(copies))
	if expected := b.expectedSeconds(op); expected > 0 {
		count = max(min(count, int(runSeconds/expected)), 1)
	}
	rng := rand.New(rand.NewPCG(2, 0))
	inputs, outputs := map[string]*tensor.Tensor{}, map[string]*tensor.Tensor{}
	for _, n := range copies[:count] {
		outputs[n.Name] = &tensor.Tensor{}
	}
	var calls []Work
	var quantizing []float64
	var last *ir.Step
	x := k.input(rng)
	for repeat := 0; repeat <= cmp.Or(b.opts.Repeats, 3); repeat++ {
		for _, n := range b.session.inputs {
			if k.Kind == opEmbedding {
				x = k.input(rng) // rows that were looked up before would be in the cache
			}
			inputs[n.Name] = x
		}
		r := &recorder{}
		if err := b.session.RunInto(b.session.observed(ctx, r.run), inputs, outputs); err != nil {
			return speed, err
		}
		run := r.runs[0]
		var span ir.Span
		var leader *ir.Step
		for i, s := range run.plan.Steps {
			// A product that shares the dispatch of its input's quantizer answers for all of that time.
			if s.Dispatches > 0 {
				span, leader = run.call.Timing.Steps[i], s
			}
			switch _, quantizes := s.Op.(ir.Quantize); {
			case repeat == 0 || s.Shares > 0:
			case quantizes:
				quantizing = append(quantizing, (span.End - span.Start).Seconds())
			default:
				bytes, flops := run.plan.Cost(s, &run.call)
				dispatch := *s
				dispatch.Dispatches = leader.Dispatches
				calls, last = append(calls, newWork(&dispatch, bytes, flops, (span.End-span.Start).Seconds(), b.ceilings)), s
			}
		}
	}
	slices.SortFunc(calls, func(a, b Work) int { return cmp.Compare(a.Seconds, b.Seconds) })
	speed.Work, speed.Kernel = calls[len(calls)/2], last.Kernel
	if slices.Sort(quantizing); quantizing != nil {
		speed.QuantizeSeconds = quantizing[len(quantizing)/2]
	}
	b.rates[Op{Kind: op.Kind, Scheme: op.Scheme}] = speed.FlopsPerSecond
	wrong, err := k.spotCheck(ctx, last, b.weights, inputs[b.session.inputs[count-1].Name], outputs[last.Name])
	if wrong != nil {
		speed.Failure = wrong.Error()
	}
	return speed, err
}

// load puts copies of the kernel on the device, each with weights of its own.
func (b *bencher) load(ctx context.Context, k *kernel) (err error) {
	shape := k.Op
	if shape.M = 0; b.session != nil && shape == b.loaded {
		return nil
	}
	b.unload()
	if b.weights, err = slab.All(ctx, k.weights); err != nil {
		return err
	}
	room := int64(pastCaches)
	if b.info.Memory > 0 {
		room = min(room, b.info.Memory/8)
	}
	var builder ir.Builder
	var results []*ir.Node
	for i := range min(int(room/k.weightBytes)+1, maxCopies) {
		suffix := fmt.Sprint(".", i)
		results = append(results, k.add(&builder, suffix, builder.Add("weight"+suffix, ir.Param{Source: b.weights}), true))
	}
	g, err := builder.Finish(results...)
	if err == nil {
		b.session, err = b.device.Load(ctx, seal(g))
	}
	b.loaded = shape
	return err
}
