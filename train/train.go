// Package train trains the weights of a graph on any device, in f32, mixed 16-bit precision or float8.
// The weights and the optimizer's state stay on the device, and a step is one run of one graph.
package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// Trainer holds a graph's weights on a device while they change. It may be called from several goroutines, which take turns.
// A nil or zero Trainer is closed.
type Trainer struct {
	mu      sync.Mutex
	session *runtime.Session
	plan    *plan
	scaler  *scaler // nil without loss scaling
	rate    float64
	steps   int
	lost    error // set once the device has lost the weights
}

// Result is what one batch gave, with the weights from before its step.
type Result struct {
	Loss float32
	// Outputs holds those that Options.Outputs names.
	Outputs map[string]*tensor.Tensor
	// Gradients holds each weight's, from [Trainer.Gradients] only.
	Gradients map[string]*tensor.Tensor
	// Scale is the loss scale that was used, or 1.
	Scale float32
	// Overflow says that under loss scaling the loss or a gradient was not finite, so that a step changed nothing but the scale.
	Overflow bool
}

// New returns a trainer for g, which never changes. The graph's inputs may have symbolic sizes.
func New(ctx context.Context, device *runtime.Device, g *graph.Graph, opts Options) (*Trainer, error) {
	t := &Trainer{rate: cmp.Or(opts.Rate, 0.001)}
	err := checkRate(t.rate)
	if opts.LossScaling == nil && opts.Mixed != nil && opts.Mixed.Type != tensor.BF16 {
		opts.LossScaling = &LossScaling{}
	}
	if err == nil && opts.LossScaling != nil {
		t.scaler, err = newScaler(*opts.LossScaling)
	}
	if err == nil {
		t.plan, err = newPlan(g, opts)
	}
	if err == nil {
		t.session, err = device.Load(ctx, (*graph.Graph)(ir.SealNetwork(nil, nil, t.plan.template)))
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

func checkRate(rate float64) error {
	if !within(math.MaxFloat32, rate) {
		return fmt.Errorf("the learning rate must be finite and not negative, not %v", rate)
	}
	return nil
}

// use calls work in the trainer's turn.
func (t *Trainer) use(work func() error) error {
	if t == nil {
		t = &Trainer{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.session == nil:
		return fmt.Errorf("the trainer is %w", runtime.ErrClosed)
	case t.lost != nil:
		return t.lost
	}
	err := work()
	if errors.Is(err, runtime.ErrDeviceLost) { // the session would go on from the first weights
		t.lost = fmt.Errorf("%w, and the trained weights with it: start a new trainer", runtime.ErrDeviceLost)
	}
	return err
}

// Weights returns the names of the constants that train, sorted.
func (t *Trainer) Weights() []string {
	if t == nil || t.plan == nil {
		return nil
	}
	return slices.Clone(t.plan.weights)
}

// SetRate sets the learning rate of the steps that follow.
func (t *Trainer) SetRate(rate float64) error {
	return t.use(func() error {
		err := checkRate(rate)
		if err == nil {
			t.rate = rate
		}
		return err
	})
}

// Step changes the weights once, and the state of observers and batch norms. It is done wholly or not at all,
// so cancelling ctx does not stop one that has begun.
// A NaN in an input is an error. Without loss scaling, so is a loss or gradient that is not finite.
func (t *Trainer) Step(ctx context.Context, inputs map[string]*tensor.Tensor) (r Result, err error) {
	err = t.use(func() error {
		if ctx != nil { // the session refuses nil
			if err := ctx.Err(); err != nil {
				return err
			}
			ctx = context.WithoutCancel(ctx)
		}
		if r, err = t.run(ctx, inputs, stepOutput); err != nil {
			return err
		}
		if t.scaler != nil {
			t.scaler.note(r.Overflow)
		}
		if !r.Overflow {
			t.steps++
		}
		return nil
	})
	return r, err
}

// Gradients returns the gradients that a step would use, and changes nothing.
func (t *Trainer) Gradients(ctx context.Context, inputs map[string]*tensor.Tensor) (r Result, err error) {
	err = t.use(func() error {
		r, err = t.run(ctx, inputs, finiteOutput)
		return err
	})
	return r, err
}

// run computes a batch, asking for stepOutput or finiteOutput as its verdict.
func (t *Trainer) run(ctx context.Context, given map[string]*tensor.Tensor, verdict string) (Result, error) {
	if err := t.plan.checkData(given, "a NaN", codec.IsNaN); err != nil {
		return Result{}, err
	}
	r := Result{Scale: 1, Outputs: map[string]*tensor.Tensor{}}
	if t.scaler != nil {
		r.Scale = t.scaler.scale
	}
	inputs := map[string]*tensor.Tensor{}
	maps.Copy(inputs, given)
	inputs[scaleInput] = tensor.FromFloat32([]float32{r.Scale})
	for i, factor := range t.plan.optimizer.factors(t.rate, t.steps+1) {
		inputs[factorInput(i)] = tensor.FromFloat32([]float32{float32(factor)})
	}
	loss, finite := &tensor.Tensor{}, &tensor.Tensor{}
	outputs := map[string]*tensor.Tensor{t.plan.lossNode: loss, verdict: finite}
	for _, name := range t.plan.outputs {
		r.Outputs[name] = cmp.Or(outputs[exit(name)], &tensor.Tensor{})
		outputs[exit(name)] = r.Outputs[name]
	}
	if verdict != stepOutput {
		r.Gradients = map[string]*tensor.Tensor{}
		for _, name := range t.plan.weights {
			r.Gradients[name] = &tensor.Tensor{}
			outputs[gradientOutput(name)] = r.Gradients[name]
		}
	}
	if err := t.session.RunInto(ctx, inputs, outputs); err != nil {
		return Result{}, err
	}
	r.Loss, r.Overflow = slab.Floats(loss)[0], slab.Floats(finite)[0] == 0
	if r.Overflow && t.scaler == nil {
		return Result{}, t.explain(r.Loss, given)
	}
	return r, nil
}

// explain returns the error for a batch whose loss or gradients are not finite.
func (t *Trainer) explain(loss float32, inputs map[string]*tensor.Tensor) error {
	what := fmt.Sprintf("output %s is %v", t.plan.loss, loss)
	if minmax.Finite(loss) {
		what = fmt.Sprintf("a gradient of output %s is not finite", t.plan.loss)
	}
	// An infinity is no fault by itself, since masks hold them.
	if err := t.plan.checkData(inputs, "an infinity", func(x float32) bool { return !minmax.Finite(x) }); err != nil {
		return fmt.Errorf("%s, and %w", what, err)
	}
	return fmt.Errorf("%s for the inputs %v after %d steps: lower the learning rate, or use loss scaling", what, slices.Sorted(maps.Keys(inputs)), t.steps)
}

// Graph returns a new graph with the weights and state as they are now, each in the type that it had. Training may go on.
func (t *Trainer) Graph(ctx context.Context) (g *graph.Graph, err error) {
	err = t.use(func() error {
		values, err := t.session.Variables(ctx)
		if err != nil {
			return err
		}
		n, err := t.plan.trained(values)
		if err != nil {
			return err
		}
		sealed, err := lower.Seal(n)
		g = (*graph.Graph)(sealed)
		return err
	})
	return g, err
}

// Close frees what the trainer holds on its device.
func (t *Trainer) Close() error {
	if t == nil {
		return nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	session := t.session
	t.session = nil
	return session.Close()
}
