// Package fake defines the nodes of a prepared network, and their arithmetic on the host. Package lower has it for devices.
package fake

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// TrainBatchNorm is a BatchNormalization that uses each batch's statistics, and moves its mutable mean and variance
// toward them. If its sixth input counts the steps, it acts as a plain one from the step in its attribute freeze.
const TrainBatchNorm = "vkquant.TrainBatchNorm"

// FreezeNorms turns each TrainBatchNorm into a plain BatchNormalization.
func FreezeNorms(n *network.Network) {
	for _, node := range n.Nodes {
		if node.Op == TrainBatchNorm {
			node.Op, node.Inputs = "BatchNormalization", node.Inputs[:min(len(node.Inputs), 5)]
			delete(node.Attrs, "freeze")
		}
	}
}

// The inputs of a network.FakeQuantize, of which only X is always there.
const (
	X = iota
	// StateA and StateB are an observer's, with one number for each block. See Start.
	StateA
	StateB
	// Step counts the runs, for milestones.
	Step
	// Gamma and Variance are those of the batch norm that will be folded into the weights X.
	Gamma
	Variance
	Inputs
)

// Peak is the output that gives each block's greatest magnitude in this run. Outputs StateA and StateB give the new state.
const Peak = 3

// The observers, as package flow names them.
const (
	MinMax        = "minmax"
	MovingAverage = "moving-average"
	MovingAbsMax  = "moving-absmax"
	Histogram     = "histogram"
	AbsMax        = "absmax"
	Dynamic       = "dynamic"
)

// Quantizer holds the attributes of a network.FakeQuantize.
type Quantizer struct {
	// Format's rows are output channels, or tokens.
	Format   tensor.Format
	Observer string
	// Weights says that X is a layer's weights, whose output channels lie along Axis.
	Weights bool
	Axis    int
	// Static says that the layer's activations have fixed scales. All its scales then have PT2E's floor,
	// which leaves other runtimes room for an int32 bias.
	Static bool
	// Search says that the scales of Weights are searched for.
	Search bool
	// Training says that Weights may change, and Frozen that runs leave the state as it is.
	Training, Frozen bool
	Unmasked         bool
	// Milestones, if there is a Step, are the steps that start observing, start quantizing and stop observing.
	Milestones []int
	// Epsilon goes with Variance.
	Epsilon float32
}

func (q *Quantizer) flags() map[string]*bool {
	return map[string]*bool{
		"weights": &q.Weights, "static": &q.Static, "search": &q.Search, "training": &q.Training, "frozen": &q.Frozen, "unmasked": &q.Unmasked,
	}
}

// Attrs returns what Read reads. Saved programs hold it.
func (q Quantizer) Attrs() network.Attrs {
	attrs := network.Attrs{"format": q.Format.String(), "model": q.Format.Model.String(), "observer": q.Observer}
	for name, set := range q.flags() {
		if *set {
			attrs[name] = 1
		}
	}
	if q.Axis != 0 {
		attrs["axis"] = q.Axis
	}
	if q.Milestones != nil {
		attrs["milestones"] = slices.Clone(q.Milestones)
	}
	if q.Epsilon != 0 {
		attrs["epsilon"] = q.Epsilon
	}
	return attrs
}

// Read returns a node's quantizer.
func Read(node *network.Node) (Quantizer, error) {
	q := Quantizer{
		Observer: network.Attr(node, "observer", ""), Axis: network.Attr(node, "axis", 0),
		Milestones: network.Attr[[]int](node, "milestones", nil), Epsilon: network.Attr[float32](node, "epsilon", 0),
	}
	for name, set := range q.flags() {
		*set = network.Attr(node, name, 0) != 0
	}
	scheme, badScheme := quant.ParseScheme(network.Attr(node, "format", ""))
	model, badModel := quant.ParseScheme(network.Attr(node, "model", ""))
	if err := cmp.Or(badScheme, badModel); err != nil {
		return q, err
	}
	q.Format = scheme.WeightFormat(model.WeightFormat(tensor.Format{}))
	if len(q.Attrs()) != len(node.Attrs) || node.Input(X) == "" || len(node.Outputs) == 0 || q.Axis != 0 && q.Axis != 1 ||
		q.Observes() != (node.Input(StateA) != "" && node.Input(StateB) != "") || (node.Input(Step) != "") != (len(q.Milestones) == 3) {
		return q, errors.New("its attributes and inputs are not those of a fake quantizer")
	}
	return q, q.Validate()
}

// Validate reports a format and an observer that do not go together.
func (q Quantizer) Validate() error {
	known, what := []string{MinMax, MovingAverage, MovingAbsMax, Histogram, Dynamic}, "activations"
	if q.Weights {
		known, what = []string{Dynamic, AbsMax, MinMax, MovingAverage, MovingAbsMax}, "weights"
	}
	switch f := q.Format; {
	case !slices.Contains(known, q.Observer):
		return fmt.Errorf("%s have no observer %q: use one of %v", what, q.Observer, known)
	case !f.Quantized() || f.Block.Rows > 1 || f.Shift == tensor.Offset:
		return fmt.Errorf("a network's %s cannot be %v: use integers or float8 by tensor, row or group, without offsets", what, f)
	case q.IsAbsMax() && (f.Shift != tensor.Symmetric || f.Code == tensor.Int1):
		return fmt.Errorf("the observer %s needs sym and 2 bits or more, not %v", q.Observer, f)
	case q.Observer == Histogram && f.Code != tensor.Int8:
		return fmt.Errorf("the observer %s is for int8, not %v", q.Observer, f.Code)
	case q.Search && (q.Training || q.Observer != Dynamic):
		return fmt.Errorf("the method %s goes with neither training nor a weight observer", quant.Search)
	}
	return nil
}

// Observes reports whether the quantizer has a state.
func (q Quantizer) Observes() bool { return q.Observer != Dynamic && q.Observer != AbsMax }

// IsAbsMax reports whether the scales follow Paddle's rule.
func (q Quantizer) IsAbsMax() bool { return q.Observer == AbsMax || q.Observer == MovingAbsMax }

// Start returns the state of a block that has seen nothing. A state is the least and the greatest value,
// or for MovingAbsMax a decaying sum and the count that decays with it.
func (q Quantizer) Start() (a, b float32) {
	if q.Observer == MovingAbsMax {
		return 1, 1
	}
	return 1, -1
}

// Range returns the range that a block's state stands for, and false if it has seen nothing.
func (q Quantizer) Range(a, b float32) (minmax.Range, bool) {
	if q.Observer == MovingAbsMax {
		return minmax.Range{Lo: -a / b, Hi: a / b}, b > 1
	}
	return minmax.Range{Lo: min(a, 0), Hi: max(b, 0)}, a <= b
}

// Rule returns how ranges become scales.
func (q Quantizer) Rule() minmax.Rule {
	if !q.Weights && !q.Static {
		return minmax.Activations(q.Format)
	}
	r := minmax.Rule{Format: q.Format, AbsMax: q.IsAbsMax()}
	if q.Static {
		r.Floor = 0x1p-23
	}
	return r
}
