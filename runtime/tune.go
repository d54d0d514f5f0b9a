package runtime

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/tune"
	"github.com/vkquant/vkquant/tensor"
)

// TunePhase is some work to tune for. Its functions are called once, and make their runs with the context given.
type TunePhase struct {
	// Prepare, if not nil, makes runs that only set up state. Their results are checked, and nothing is timed.
	Prepare func(context.Context) error
	// Run makes the runs to tune for. Each is repeated many times, but changes the session's variables once.
	Run func(context.Context) error
}

// Tuning is what [Session.Tune] found. docs/tuning.md explains it.
type Tuning struct {
	// Device, DeviceName and DeviceKind are the ID, Name and Kind of its Info.
	Device     string `json:"device"`
	DeviceName string `json:"device_name"`
	DeviceKind string `json:"device_kind"`
	// OK says that no variant gave a wrong result, and Complete that every phase was tuned.
	OK       bool         `json:"ok"`
	Complete bool         `json:"complete"`
	Shapes   []TunedShape `json:"shapes"`
}

// TunedShape is one kernel's work at one shape. Its names may change between releases.
type TunedShape struct {
	Name string `json:"name"`
	// Node is the first that does the work.
	Node string `json:"node"`
	// Winner is the variant to use, or "" if none was found right. The first of Variants is the default.
	Winner   string         `json:"winner"`
	Variants []TunedVariant `json:"variants"`
}

// TunedVariant is one way to do a kernel's work.
type TunedVariant struct {
	Name string `json:"name"`
	// Seconds is the time of one call, or 0 if it was not timed.
	Seconds float64 `json:"seconds,omitempty"`
	// Wrong says how its result was out of bounds, and Skipped why it did not compile.
	Wrong   string `json:"wrong,omitempty"`
	Skipped string `json:"skipped,omitempty"`
}

// Tune times and checks the kernel variants of the runs that the phases make on this session, and keeps the winners in
// the user's cache folder, for every later session on this GPU. Other devices have nothing to tune, and run no phase.
//
// If ctx ends, the result is what was found until then, and that is kept too.
func (s *Session) Tune(ctx context.Context, phases []TunePhase) (*Tuning, error) {
	if len(phases) == 0 || slices.ContainsFunc(phases, func(p TunePhase) bool { return p.Run == nil }) {
		return nil, errors.New("tuning needs at least one phase, each with something to run")
	}
	if ctx == nil {
		return nil, errNilContext
	}
	// Remembering nothing finds a folder that cannot be written, before the long work.
	var tunable bool
	err := s.use(context.WithoutCancel(ctx), func() error {
		device, ok := s.device.inner.(ir.Tunable)
		if tunable = ok; !ok {
			return nil
		}
		return device.Remember(nil)
	})
	if err != nil {
		return nil, err
	}
	var t tune.Tuner
	for i := 0; tunable && i < len(phases) && err == nil; i++ {
		if phases[i].Prepare != nil {
			err = phases[i].Prepare(s.observed(ctx, s.tuning(&t, false)))
		}
		if err == nil {
			err = phases[i].Run(s.observed(ctx, s.tuning(&t, true)))
		}
	}
	result := newTuning(s.device.Info(), t.Results(), err == nil)
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) || errors.Is(err, tune.ErrNoVariant) && !result.OK {
		err = nil
	}
	s = s.lock()
	defer s.device.mu.Unlock()
	if s.stale = s.stale || tunable; err != nil {
		return nil, err
	}
	return result, nil
}

// TuneOp is [Session.Tune] for an op as [Device.Bench] runs it, on copies that no cache holds. It stops after budget,
// which counts from when those are loaded.
func (d *Device) TuneOp(ctx context.Context, op Op, budget time.Duration) (*Tuning, error) {
	if ctx == nil {
		return nil, errNilContext
	}
	b := &bencher{device: d, info: d.Info()}
	defer b.unload()
	k, err := b.scale(op)
	if err == nil {
		err = b.load(ctx, k)
	}
	if err != nil {
		return nil, err
	}
	x, copies := k.input(rand.New(rand.NewPCG(2, 0))), b.session.graph.Outputs
	inputs, outputs := map[string]*tensor.Tensor{}, map[string]*tensor.Tensor{}
	for i, n := range copies[:min(int(pastCaches/(k.weightBytes+k.valueBytes()))+1, len(copies))] {
		inputs[b.session.inputs[i].Name], outputs[n.Name] = x, &tensor.Tensor{}
	}
	ctx, cancel := context.WithTimeout(ctx, budget)
	defer cancel()
	return b.session.Tune(ctx, []TunePhase{{Run: func(ctx context.Context) error { return b.session.RunInto(ctx, inputs, outputs) }}})
}

// tuning returns an observer that makes each run through the tuner, and remembers what that has found so far.
func (s *Session) tuning(t *tune.Tuner, timed bool) observer {
	return func(ctx context.Context, p *program, inputs map[string]*tensor.Tensor) error {
		device, ok := s.device.inner.(ir.Tunable)
		if !ok {
			return errors.New("the GPU was replaced by the CPU during tuning")
		}
		g, assigns := withoutAssigns(p.graph)
		compile := func(pick ir.Picker) (ir.Program, error) {
			device.Force(pick)
			defer device.Force(nil)
			trial, err := s.compile(ctx, g, inputs)
			if err != nil {
				return nil, err
			}
			return trial.Program, nil
		}
		if err := s.dropPrograms(1); err != nil { // the trials need their room
			return err
		}
		err := t.Run(ctx, compile, &p.call, timed)
		if err == nil && assigns {
			err = p.Run(ctx, &p.call)
		}
		var choices []ir.Choice
		for _, r := range t.Results() {
			choices = append(choices, r.Choice)
		}
		return cmp.Or(device.Remember(choices), err)
	}
}

// withoutAssigns returns a graph with g's results that changes no variable, so that its runs bear repeating.
func withoutAssigns(g *ir.Graph) (_ *ir.Graph, hadAny bool) {
	out, copies := &ir.Graph{}, map[*ir.Node]*ir.Node{}
	for _, n := range g.Nodes {
		c := *n
		c.Inputs = nil
		for _, in := range n.Inputs {
			c.Inputs = append(c.Inputs, copies[in])
		}
		if _, assigns := n.Op.(ir.Assign); assigns {
			c.Op, c.Inputs, hadAny = ir.Reshape{Shape: n.Type.Sizes()}, c.Inputs[1:], true
		}
		copies[n], out.Nodes = &c, append(out.Nodes, &c)
	}
	for _, n := range g.Outputs {
		out.Outputs = append(out.Outputs, copies[n])
	}
	return out, hadAny
}

func newTuning(info Info, results []tune.Result, complete bool) *Tuning {
	t := &Tuning{Device: info.ID, DeviceName: info.Name, DeviceKind: info.Kind, OK: true, Complete: complete, Shapes: []TunedShape{}}
	for _, r := range results {
		shape := TunedShape{Name: r.Work, Node: r.Node, Winner: r.Variant}
		for _, v := range r.Variants {
			shape.Variants, t.OK = append(shape.Variants, TunedVariant(v)), t.OK && v.Wrong == ""
		}
		t.Shapes = append(t.Shapes, shape)
	}
	return t
}

// ResetTuning forgets all that [Session.Tune] found for this GPU, and its cached pipelines. Programs that are already
// compiled stay as they are. On other devices it does nothing.
func (d *Device) ResetTuning() error {
	d = d.lock()
	defer d.mu.Unlock()
	if err := d.connect(); err != nil {
		return err
	}
	if device, ok := d.inner.(ir.Tunable); ok {
		return device.Forget()
	}
	return nil
}
