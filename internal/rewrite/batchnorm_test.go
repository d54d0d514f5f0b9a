package rewrite_test

import (
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/rewrite"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

func seeded(seed uint64, shape ...int) *network.Constant {
	return network.Floats(oracle.Floats(oracle.Seeded(seed, 1, shape...)), shape...)
}

// normed returns a Gemm of three rows and three channels, and its norm.
func normed() *network.Network {
	return &network.Network{
		Opset:   15,
		Inputs:  []network.Port{{Name: "x", Elem: network.F32, Shape: []network.Dim{{Size: 3}, {Size: 3}}}},
		Outputs: []network.Port{{Name: "y"}},
		Constants: map[string]*network.Constant{
			"w": seeded(1, 3, 3), "b": seeded(2, 3), "scale": seeded(3, 3), "shift": seeded(4, 3), "mean": seeded(5, 3),
			"variance": network.Floats([]float32{0.5, 0, 2}, 3),
		},
		Nodes: []*network.Node{
			{Name: "layer", Op: "Gemm", Inputs: []string{"x", "w", "b"}, Outputs: []string{"sums"}, Attrs: network.Attrs{}},
			{Name: "norm", Op: "BatchNormalization", Inputs: []string{"sums", "scale", "shift", "mean", "variance"}, Outputs: []string{"y"},
				Attrs: network.Attrs{"epsilon": float32(0.1)}},
		},
	}
}

func TestFoldBatchNorm(t *testing.T) {
	d := oracle.Must(runtime.Open(runtime.Options{Device: "reference"}))(t)
	defer d.Close()
	results := func(n *network.Network) map[string]*tensor.Tensor {
		g := (*graph.Graph)(oracle.Must(lower.Seal(n))(t))
		return oracle.Must(d.Run(t.Context(), g, map[string]*tensor.Tensor{"x": oracle.Seeded(6, 1, 3, 3)}))(t)
	}
	reads := func(name string) func(*network.Network) {
		return func(n *network.Network) {
			n.Nodes = append(n.Nodes, &network.Node{Name: "other", Op: "Add", Inputs: []string{"x", name}, Outputs: []string{"layer.weight"}})
			n.Outputs = append(n.Outputs, network.Port{Name: "layer.weight"})
		}
	}
	for name, c := range map[string]struct {
		change func(*network.Network)
		folds  bool
	}{
		"plain": {func(*network.Network) {}, true},
		"scaled, transposed": {func(n *network.Network) {
			n.Nodes[0].Attrs = network.Attrs{"transB": 1, "alpha": float32(2), "beta": float32(3)}
		}, true},
		"no bias":            {func(n *network.Network) { n.Nodes[0].Inputs = []string{"x", "w"} }, true},
		"one bias":           {func(n *network.Network) { n.Constants["b"] = network.Floats([]float32{2}) }, true},
		"shared weights":     {reads("w"), true},
		"shared bias":        {reads("b"), true},
		"a bias for rows":    {func(n *network.Network) { n.Constants["b"] = seeded(2, 3, 1) }, false},
		"sums that are read": {reads("sums"), false},
		"sums as an output":  {func(n *network.Network) { n.Outputs = append(n.Outputs, network.Port{Name: "sums"}) }, false},
		"weights from input": {func(n *network.Network) { n.Nodes[0].Inputs[1] = "x" }, false},
		"mutable weights":    {func(n *network.Network) { n.Constants["w"].Mutable = true }, false},
		"training":           {func(n *network.Network) { n.Nodes[1].Attrs["training_mode"] = 1 }, false},
	} {
		n, before := normed(), normed()
		c.change(n)
		c.change(before)
		folded := oracle.Must(rewrite.FoldBatchNorm(n))(t)
		if !reflect.DeepEqual(n, before) {
			t.Errorf("%s: the original changed", name)
		}
		if stays := slices.ContainsFunc(folded.Nodes, func(node *network.Node) bool { return node.Name == "norm" }); stays == c.folds {
			t.Errorf("%s: the norm stays: %v", name, stays)
		}
		got := results(folded)
		for output, want := range results(n) {
			if !slices.EqualFunc(oracle.Floats(got[output]), oracle.Floats(want), func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-5 }) {
				t.Errorf("%s: %s is %v, want %v", name, output, oracle.Floats(got[output]), oracle.Floats(want))
			}
		}
	}
}
