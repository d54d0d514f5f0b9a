package adaround

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

const (
	// blockRows is how many rows a program takes at once.
	blockRows = 512
	// A fit to n rows of k inputs owes about k/n of its gain to chance, so rows beyond these add only time.
	rowsPerInput, enoughRows = 48, 1 << 15
)

// rounding takes the float network and the quantized one through the layers, whose codes it replaces in the second.
type rounding struct {
	Options
	device         *runtime.Device
	batches        []tensors
	random         *rand.Rand
	exact, partial *track
}

func (r *rounding) round(ctx context.Context, index int, l layer) error {
	var product *ir.Node
	readings := make([]reading, len(r.batches))
	for i, batch := range r.batches {
		products, err := r.exact.products(batch)
		if err != nil {
			return fmt.Errorf("calibration batch %d: %w", i, err)
		}
		if product = products[index]; product == nil {
			r.Progress(l.node, (index+1)*r.Steps, len(r.exact.layers)*r.Steps)
			return nil
		}
		readings[i] = readingOf(product)
	}
	weights, err := weightsOf(ctx, product)
	if err != nil {
		return err
	}
	g, err := l.grid(ctx, r.partial.net)
	if err != nil {
		return err
	}
	o, power, err := r.observe(ctx, index, weights, readings)
	if err != nil {
		return err
	}
	codes, err := r.optimize(ctx, o, g, weights, power, func(t int) { r.Progress(l.node, index*r.Steps+t+1, len(r.exact.layers)*r.Steps) })
	if err == nil {
		r.partial.net.Constants[l.constant] = g.constant(codes)
	}
	return err
}

// weightsOf returns a product's weights as [groups, outputs, inputs].
func weightsOf(ctx context.Context, product *ir.Node) (block, error) {
	t, err := slab.Whole(ctx, product.Inputs[1].Op.(ir.Param).Source)
	if err != nil {
		return block{}, err
	}
	values, err := t.Float32()
	groups, shape := 1, product.Inputs[1].Type.Sizes()
	if conv, ok := product.Op.(ir.Conv); ok {
		groups = conv.Groups
	}
	return block{tensor.FromFloat32(values, groups, shape[0]/groups, shape[1])}, err
}

// objective returns moments unless they would not fit, and how many of the layer's rows it is to see.
func (r *rounding) objective(s sides, available int) (objective, int) {
	rows := min(available, max(rowsPerInput*s.inputs, enoughRows))
	held := int(min(int64(rows), max(r.Memory/2/int64(4*s.groups*(s.inputs+s.outputs)), blockRows)))
	if s.inputs <= blockRows || int64(4*s.groups*s.inputs*s.inputs) <= r.Memory/8 { // host and device have two copies each
		return &moments{sides: s, rows: rows}, rows
	}
	return newSamples(s, held, min(held, blockRows), r.random), held
}

// observe runs both networks up to a layer. It returns the layer's objective, and the mean square of each of its inputs.
func (r *rounding) observe(ctx context.Context, index int, weights block, readings []reading) (o objective, power []float64, err error) {
	s, available := sides{weights.Shape[0], weights.Shape[1], weights.Shape[2]}, 0
	for _, reading := range readings {
		available += reading.rows()
	}
	o, rows := r.objective(s, available)
	in, err := newIntake(ctx, r.device, o, weights, r.random, rows, available, min(rows, blockRows))
	if err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, in.session.Close()) }()
	for i, batch := range r.batches {
		var inputs [2]*tensor.Tensor
		for side, t := range []*track{r.partial, r.exact} {
			if inputs[side], err = t.input(ctx, index, i, batch); err != nil {
				return nil, nil, err
			}
			if minmax.FirstNotFinite(block{inputs[side]}.values()) >= 0 {
				return nil, nil, fmt.Errorf("its input has a NaN or an infinity for calibration batch %d", i)
			}
		}
		if err := in.add(ctx, readings[i], inputs[0], inputs[1]); err != nil {
			return nil, nil, err
		}
	}
	err = o.finish(ctx, in.session)
	if m, ok := o.(*moments); ok && err == nil {
		m.damp(float32(s.inputs) / float32(rows))
	}
	return o, in.power, err
}

// choose returns the two codes about each weight, of which the lower is given as down, and the terms of the loss.
func choose(g grid, weights block, power []float64, penalty float64) (c choices, down []float32) {
	groups, outputs, inputs := weights.Shape[0], weights.Shape[1], weights.Shape[2]
	for _, b := range []*block{&c.down, &c.step, &c.start, &c.penalty} {
		*b = newBlock(groups, outputs, inputs)
	}
	down = make([]float32, len(g.codes))
	// cost is the error of moving one weight by one step. Dividing by its mean makes Adam's ε negligible at any scale.
	cost := func(i int) float64 {
		return float64(g.scale[i]) * float64(g.scale[i]) * power[i/inputs/outputs*inputs+i%inputs]
	}
	var mean float64
	for i := range down {
		mean += cost(i) / float64(len(down))
	}
	mean = max(mean, 1e-30)
	c.unit = float32(1 / mean)
	for i, w := range weights.values() {
		t := (w - g.origin[i]) / g.scale[i]
		if !minmax.Finite(t) {
			t = g.codes[i]
		}
		floor := float32(math.Floor(float64(t)))
		down[i] = min(max(floor, g.least), g.greatest)
		c.down.values()[i], c.step.values()[i] = g.value(i, down[i])-w, (min(max(floor+1, g.least), g.greatest)-down[i])*g.scale[i]
		c.start.values()[i], c.penalty.values()[i] = t-floor, float32(penalty*cost(i)/mean)
	}
	return c, down
}

// optimize returns the layer's codes. An output keeps its nearest ones if the descent finds none better.
func (r *rounding) optimize(ctx context.Context, o objective, g grid, weights block, power []float64, stepped func(int)) (codes []float32, err error) {
	c, codes := choose(g, weights, power, r.Penalty)
	d, err := newDescent(ctx, r.device, o, c)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.session.Close()) }()
	for t := range r.Steps {
		if err := d.step(ctx, t, r.Steps, r.Rate); err != nil {
			return nil, err
		}
		stepped(t)
	}
	variables, err := d.session.Variables(ctx)
	if err != nil {
		return nil, err
	}
	up := make([]bool, len(codes))
	for i, v := range (block{variables["V"]}).values() {
		up[i] = v >= 0
	}
	if m, ok := o.(*moments); ok {
		if err := m.polish(ctx, c, up); err != nil {
			return nil, err
		}
	}
	for i, step := range c.step.values() {
		if up[i] && step != 0 {
			codes[i]++
		}
	}
	var losses [2][]float64
	for side, codes := range [][]float32{codes, g.codes} {
		delta := newBlock(weights.Shape[0], weights.Shape[1], weights.Shape[2])
		for i, w := range weights.values() {
			delta.values()[i] = g.value(i, codes[i]) - w
		}
		if losses[side], err = d.errors(ctx, delta); err != nil {
			return nil, err
		}
	}
	for output, loss := range losses[0] {
		if inputs := weights.Shape[2]; !(loss < losses[1][output]) {
			copy(codes[output*inputs:][:inputs], g.codes[output*inputs:])
		}
	}
	return codes, nil
}
