package train

import (
	"cmp"
	"fmt"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/tensor"
)

// Options says what to train and how. The zero value trains every weight in f32 with AdamW.
//
// A pattern is a glob that must match a run of a name's parts, which dots or slashes divide. So "layers.1" matches
// layers.1.mlp.up but not layers.10.mlp.up. One that matches nothing is an error.
type Options struct {
	// Loss names the output to minimize, which is one number. The default is the only output, or else "loss".
	Loss string
	// Criterion, if set, gives the loss for a graph that has none, such as an opened one. Those of its inputs that have the
	// names of the graph's outputs read them, and each step supplies the rest. Its own constants do not train.
	Criterion *graph.Graph
	// Outputs names other outputs for each [Result] to hold.
	Outputs []string
	// Optimizer is an [SGD] or an [AdamW].
	Optimizer Optimizer
	// Rate is the learning rate until [Trainer.SetRate] changes it. The default is 0.001.
	Rate float64
	// Weights has patterns for the constants that train. By default those are the floats other than scalars, masks,
	// scales and statistics.
	Weights []string
	// Freeze has patterns for weights that do not train after all.
	Freeze []string
	// FreezeStatistics makes batch norms use their stored statistics, in place of each batch's, and leave them alone.
	FreezeStatistics bool
	// Mixed, if set, computes in 16 bits from f32 master weights.
	Mixed *Mixed
	// LossScaling, if set, keeps small gradients from vanishing in f16, and skips the steps that overflow.
	// It is on by default with Mixed in f16.
	LossScaling *LossScaling
	// Float8, if set, runs the products of linear layers in float8.
	Float8 *Float8
}

// Mixed says which nodes have their operands, results and gradients rounded to 16 bits. By default the products do:
// Conv, Gemm, MatMul and Linear. An entry of a list is an operator, or a pattern for the names of nodes.
type Mixed struct {
	// Type is F16, the default, or BF16.
	Type tensor.DType
	// Allow adds nodes, and Deny, which wins, keeps nodes as they are.
	Allow, Deny []string
}

// LossScaling multiplies the loss by a scale before the backward pass, and divides the gradients by it after.
// The scale doubles after a run of finite steps, and shrinks by 0.8, to no less than 1, after a run of skipped ones.
type LossScaling struct {
	// Initial is the first scale. The default is 32768.
	Initial float32
	// GrowAfter and ShrinkAfter are the lengths of those runs. The defaults are 1000 and 2.
	GrowAfter, ShrinkAfter int
}

// scaler is the state of loss scaling.
type scaler struct {
	LossScaling
	scale           float32
	finite, skipped int
}

func newScaler(s LossScaling) (*scaler, error) {
	s = LossScaling{cmp.Or(s.Initial, 32768), cmp.Or(s.GrowAfter, 1000), cmp.Or(s.ShrinkAfter, 2)}
	if !(s.Initial >= 1 && minmax.Finite(s.Initial)) || s.GrowAfter < 0 || s.ShrinkAfter < 0 {
		return nil, fmt.Errorf("loss scaling needs a finite scale of at least 1 and positive counts, not %+v", s)
	}
	return &scaler{LossScaling: s, scale: s.Initial}, nil
}

func (s *scaler) note(skipped bool) {
	if skipped {
		if s.finite, s.skipped = 0, s.skipped+1; s.skipped == s.ShrinkAfter {
			s.scale, s.skipped = max(s.scale*0.8, 1), 0
		}
		return
	}
	if s.finite, s.skipped = s.finite+1, 0; s.finite == s.GrowAfter {
		if s.finite = 0; minmax.Finite(2 * s.scale) {
			s.scale *= 2
		}
	}
}
