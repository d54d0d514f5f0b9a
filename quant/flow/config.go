// Package flow quantizes a whole network: [Prepare] puts fake quantizers in it, [Calibrate] or package train shows them
// data, and [Convert] replaces them with codes and scales. Each returns a new graph and leaves the old one as it was.
package flow

import (
	"cmp"
	"math"

	"github.com/vkquant/vkquant/quant"
)

// Observer is a way to find the range that a tensor's codes must cover.
type Observer string

// The observers.
const (
	// MinMax keeps the least and the greatest value that it has seen.
	MinMax Observer = "minmax"
	// MovingAverage moves a hundredth of the way to each batch's least and greatest value.
	MovingAverage Observer = "moving-average"
	// MovingAbsMax is Paddle's average of each batch's greatest magnitude. Its codes are signed and symmetric.
	MovingAbsMax Observer = "moving-absmax"
	// Histogram clips the tails of all that it has seen, as far as that lowers the squared error.
	// It is for activations, and only Calibrate moves it.
	Histogram Observer = "histogram"
	// AbsMax gives the greatest code to the greatest magnitude that weights now have. By row it is Paddle's channel-wise abs-max.
	AbsMax Observer = "absmax"
	// Dynamic takes the range afresh in each run. For activations it does so by token, and only before linear layers.
	Dynamic Observer = "dynamic"
)

// Spec says how a layer is quantized. The zero Spec gives int8 weights by output channel and affine uint8 activations.
type Spec struct {
	// Scheme is as for [quant.ParseScheme], and "int8,act=int8" if empty. A row is an output channel.
	// Without act= only weights are quantized, and "stored" leaves the layer float.
	Scheme string
	// Method chooses the weights' scales. It is [quant.MinMax] if empty. [quant.Search] is not for training.
	Method quant.Method
	// Observer is for activations, so it needs act= in the scheme. It is MinMax if empty, or MovingAverage for training.
	Observer Observer
	// WeightObserver is Dynamic if empty.
	WeightObserver Observer
	// Symmetric fixes the activations' zero point at 128, except after a fused function that is never negative.
	Symmetric bool
	// InputsOnly quantizes only what convolutions and linear layers read, as Paddle does.
	InputsOnly bool
	// Unmasked lets the gradient through where a value was clamped, as Paddle does.
	Unmasked bool
}

// Config says what to quantize. A node takes its Spec from ByName, or else from ByOp, or else from Global.
// A key or a pattern that matches no node is an error.
type Config struct {
	Global Spec
	// ByOp's keys are Conv, Linear, Embedding, Add, Mul, MatMul or the name of a pooling or shape operator.
	// Linear stands for any product with a constant matrix, and MatMul for the others.
	ByOp map[string]Spec
	// ByName's keys are nodes' names, or scopes: what comes before a dot or a slash in them. The longest that fits wins.
	ByName map[string]Spec
	// Skip leaves float each node whose name contains one of the patterns. If nil it is skip_quant, which need not match.
	Skip []string
	// Training prepares for package train: every run moves the observers and the statistics of batch norms.
	// Otherwise batch norms are folded at once, and only Calibrate moves the observers.
	Training bool
	// Milestones, if set, turns the parts of training on and off. Without it they are all on throughout.
	Milestones *Milestones
}

// Milestones are steps of training, counted from 0. The zero value has everything on throughout.
type Milestones struct {
	// Observe is the step at which observers start, and Quantize that at which fake quantization does.
	Observe, Quantize int
	// FreezeObservers and FreezeStatistics are the steps from which observers and batch norms no longer move.
	// Nil means never. Set one with new, as in Milestones{FreezeStatistics: new(500)}.
	FreezeObservers, FreezeStatistics *int
}

// stepOf gives a milestone's step, or one that never comes.
func stepOf(milestone *int) int { return *cmp.Or(milestone, new(math.MaxInt)) }
