// Package adaround quantizes a network with AdaRound (Nagel et al., 2020): each weight of a linear or convolution layer
// is rounded up or down, whichever keeps the layer's outputs closer to the float network's on calibration data.
package adaround

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/rewrite"
	"github.com/vkquant/vkquant/quant/flow"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

// Options tunes the optimization. A zero field takes its default.
type Options struct {
	// Steps is the number of Adam's steps for each layer. The default is 300.
	Steps int
	// Rate is Adam's learning rate. The default is 90 / Steps, and at most 0.3.
	Rate float64
	// Penalty weighs the term that drives each weight to one of its two codes, relative to the error of moving
	// that weight alone by one step of its grid. The default is 0.03.
	Penalty float64
	// Seed chooses the rows of a layer that has more than it needs, and their order.
	Seed uint64
	// Memory bounds the bytes of activations that are kept on the host. What does not fit is computed again.
	// The default is 2 GiB.
	Memory int64
	// Progress, if set, is called after each step with the layer's name and the steps of all layers.
	Progress func(layer string, done, total int)
}

func (o *Options) check() error {
	if o.Steps < 0 || o.Memory < 0 || !(o.Rate >= 0 && o.Penalty >= 0 && o.Rate+o.Penalty < math.MaxFloat32) {
		return fmt.Errorf("AdaRound's steps, rate, penalty and memory must be finite and not negative, not %d, %v, %v and %d", o.Steps, o.Rate, o.Penalty, o.Memory)
	}
	o.Steps, o.Penalty, o.Memory = cmp.Or(o.Steps, 300), cmp.Or(o.Penalty, 0.03), cmp.Or(o.Memory, 2<<30)
	o.Rate = cmp.Or(o.Rate, min(90/float64(o.Steps), 0.3))
	if o.Progress == nil {
		o.Progress = func(string, int, int) {}
	}
	return nil
}

// Quantize returns what [flow.Prepare], [flow.Calibrate] and [flow.Convert] make of g, but with the integer codes of
// its linear and convolution layers chosen on the batches of inputs. Scales and zero points are the same.
// Float8 weights, embedding tables and weights that several nodes share keep their nearest codes.
func Quantize(ctx context.Context, d *runtime.Device, g *graph.Graph, config flow.Config, batches []map[string]*tensor.Tensor, opts Options) (*graph.Graph, error) {
	switch err := opts.check(); {
	case err != nil:
		return nil, err
	case ctx == nil:
		return nil, errors.New("the context is nil: pass context.Background()")
	case config.Training:
		return nil, errors.New("AdaRound does not train the network: leave Config.Training false")
	case len(batches) == 0:
		return nil, errors.New("the calibration set is empty: AdaRound needs at least one batch of inputs")
	}
	prepared, err := flow.Prepare(g, config)
	if err != nil {
		return nil, err
	}
	if prepared, err = flow.Calibrate(ctx, d, prepared, batches); err != nil {
		return nil, err
	}
	converted, err := flow.Convert(prepared)
	if err != nil {
		return nil, err
	}
	float, err := rewrite.FoldBatchNorm(networkOf(g))
	if err != nil {
		return nil, err
	}
	n := networkOf(converted).Clone()
	var layers []layer
	var names []string
	for _, node := range n.Nodes {
		if l, ok := layerAt(n, networkOf(prepared), node); ok {
			layers, names = append(layers, l), append(names, node.Name)
		}
	}
	if len(layers) == 0 {
		return nil, errors.New("AdaRound has nothing to round: no linear or convolution layer gets integer weights of its own")
	}

	// A quarter of the memory goes to each network, and half to one layer's rows.
	r := rounding{
		Options: opts, device: d, batches: batches, random: rand.New(rand.NewPCG(opts.Seed, 0)),
		exact:   &track{device: d, net: float, layers: names, room: opts.Memory / 4, kept: map[int]tensors{}},
		partial: &track{device: d, net: n, layers: names, room: opts.Memory / 4, kept: map[int]tensors{}},
	}
	for i, l := range layers {
		if err := errors.Join(r.round(ctx, i, l), r.exact.turn(), r.partial.turn()); err != nil {
			return nil, nodeNamed(n, l.node).Blame(err)
		}
	}
	sealed, err := lower.Seal(n)
	return (*graph.Graph)(sealed), err
}

func networkOf(g *graph.Graph) *network.Network { return ir.NetworkOf((*ir.Sealed)(g)) }
