package lower_test

import (
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/tensor"
)

func TestOperatorsGiveONNXRuntimesResults(t *testing.T) {
	a := cases(t, "operators")
	for _, name := range []string{"reference", "cpu", "gpu"} {
		names := a.names()
		if name == "gpu" && !testenv.Full() {
			names = []string{"QLinearConv_1", "MatMulInteger_1.inputs", "AveragePool_5"}
		}
		t.Run(name, func(t *testing.T) {
			d := device(t, name)
			for _, name := range names {
				t.Run(name, func(t *testing.T) { check(t, d, a.read(t, name), a.runs[name], rounding) })
			}
		})
	}
}

func TestEachOperatorHasACaseAndIsDocumented(t *testing.T) {
	a, page := cases(t, "operators"), oracle.Must(os.ReadFile(filepath.Join(testenv.Root(t), "docs", "onnx.md")))(t)
	for _, op := range lower.Operators() {
		if strings.Contains(op, ".") {
			continue
		}
		if a.runs[op+"_0"] == nil && op != "Constant" {
			t.Errorf("tools/oracles/onnx_operators.py has no case for %s", op)
		}
		if !regexp.MustCompile(`\b` + op + `\b`).Match(page) {
			t.Errorf("docs/onnx.md does not list %s", op)
		}
	}
}

func TestInputsThatDecideShapesMayChangeBetweenRuns(t *testing.T) {
	n := &network.Network{
		Opset:   21,
		Inputs:  []network.Port{{Name: "x", Elem: network.F32, Shape: []network.Dim{{Size: 4}}}, {Name: "end", Elem: network.Int64, Shape: []network.Dim{{Size: 1}}}},
		Outputs: []network.Port{{Name: "y"}},
		Nodes: []*network.Node{
			{Name: "start", Op: "Neg", Inputs: []string{"end"}, Outputs: []string{"start"}},
			{Name: "cut", Op: "Slice", Inputs: []string{"x", "start", "end"}, Outputs: []string{"y"}},
		},
	}
	cut := func(end int32, want ...float32) run {
		return run{arrays{"x": tensor.FromFloat32([]float32{1, 2, 3, 4}), "end": tensor.FromInt32([]int32{end})}, arrays{"y": tensor.FromFloat32(want)}}
	}
	check(t, device(t, "cpu"), n, []run{cut(3, 2, 3), cut(-1, 2, 3), cut(4, 1, 2, 3, 4), cut(3, 2, 3)}, 0)
}

func TestWhatCannotBeDoneNamesItsNode(t *testing.T) {
	a := cases(t, "operators")
	set := func(name string, value any) func(*network.Network) {
		return func(n *network.Network) { n.Nodes[0].Attrs[name] = value }
	}
	operand := func(c *network.Constant) func(*network.Network) {
		return func(n *network.Network) { n.Constants["x1"] = c }
	}
	for _, c := range []struct {
		name   string
		change func(*network.Network)
		want   string
	}{
		{"Relu_0", func(n *network.Network) { n.Nodes[0].Op = "LSTM" }, "the operator is not supported"},
		{"Relu_0", set("slope", 1), "the attribute slope is not supported"},
		{"Relu_0", func(n *network.Network) { n.Nodes[0].Outputs = []string{"y0", "y1"} }, "output 1 (y1) is not supported"},
		{"Conv_0", set("group", 3), "does not fit weights of [2 4 3 2] in 3 groups"},
		{"Conv_0", set("strides", "two"), "the attribute strides must be"},
		{"Conv_1", set("dilations", []int{9, 9}), "too small for a window"},
		{"Cast_0", set("to", 8), "string"},
		{"Gather_0", operand(network.Integers(network.Int64, []int{3})), "the index 3 is outside an axis of 3"},
		{"Reshape_0", operand(network.Integers(network.Int64, []int{5, -1}, 2)), "[2 3 4] cannot become [5 -1]"},
		{"Expand_0", operand(network.Integers(network.Int64, []int{1 << 20, 3, 1 << 20}, 3)), "too large"},
		{"QuantizeLinear_1", set("axis", 0), "do not fit [3 5 2] on axis 0"},
		{"DequantizeLinear_3", set("block_size", 4), "with a block size of 4"},
	} {
		n := a.read(t, c.name)
		c.change(n)
		_, err := lower.Seal(n)
		oracle.Refused(t, err, "node y0 ("+n.Nodes[0].Op+")", c.want)
	}
}

// spoil changes an attribute, an operand or the opset of a network of one node.
func spoil(r *rand.Rand, n *network.Network, donor *network.Node) {
	node := n.Nodes[0]
	odd := func() int {
		if r.IntN(6) == 0 {
			return []int{math.MinInt64, math.MaxInt64, math.MaxInt32, -1 << 40, 1 << 32}[r.IntN(5)]
		}
		return r.IntN(9) - 3
	}
	list := func(length int, next func() int) (values []int) {
		for range length {
			values = append(values, next())
		}
		return values
	}
	shape, elem := list(r.IntN(6), func() int { return (r.IntN(12) + 2) / 3 }), []network.Elem{network.F32, network.Int64, network.Uint8, network.Bool}[r.IntN(4)]
	switch choice := r.IntN(8); {
	case choice == 0:
		maps.Copy(node.Attrs, donor.Attrs)
	case choice == 1:
		n.Opset = 10 + r.IntN(15)
	case choice == 2 && len(node.Inputs) > 0:
		node.Inputs = slices.Insert(slices.Delete(node.Inputs, len(node.Inputs)-1, len(node.Inputs)), r.IntN(len(node.Inputs)), []string{"", "x0"}[:r.IntN(3)]...)
	case choice == 3 && !slices.Contains(shape, 0):
		n.Inputs[0].Shape = nil
		for _, size := range shape {
			n.Inputs[0].Shape = append(n.Inputs[0].Shape, network.Dim{Size: size})
		}
	case choice < 6 && len(node.Attrs) > 0:
		name := slices.Sorted(maps.Keys(node.Attrs))[r.IntN(len(node.Attrs))]
		switch old := node.Attrs[name].(type) {
		case []int:
			node.Attrs[name] = list(max(len(old)+r.IntN(5)/4-r.IntN(5)/4, 0), odd)
		case float32:
			node.Attrs[name] = float32(odd()) / float32(odd())
		default:
			node.Attrs[name] = odd()
		}
	case len(node.Inputs) > 0:
		at := r.IntN(len(node.Inputs))
		if old := n.Constants[node.Inputs[at]]; old != nil && r.IntN(3) > 0 {
			if elem = old.Elem; r.IntN(2) == 0 {
				shape = old.Shape
			}
		}
		c := network.Integers(network.Int64, list(ir.Count(shape), odd), shape...)
		if values, _ := c.Float32(); elem.IsFloat() {
			c = network.Floats(values, shape...)
		} else {
			c = network.Integers(elem, c.Ints(), shape...)
		}
		node.Inputs[at] = "odd" + string(rune('0'+at))
		n.Constants[node.Inputs[at]] = c
	}
}

func TestSpoiledNodesRunOrAreRefused(t *testing.T) {
	a, d, r := cases(t, "operators"), device(t, "reference"), rand.New(rand.NewPCG(8, 1))
	var originals []*network.Network
	for _, name := range a.names() {
		if !strings.HasSuffix(name, ".inputs") {
			originals = append(originals, a.read(t, name))
		}
	}
	trials, ran := 5000, 0
	if testenv.Full() {
		trials = 200000
	}
	for trial := range trials {
		n := originals[trial%len(originals)].Clone()
		for range 1 + r.IntN(3) {
			spoil(r, n, originals[r.IntN(len(originals))].Nodes[0])
		}
		func() {
			defer func() {
				if p := recover(); p != nil {
					t.Errorf("%+v on %v: %v", n.Nodes[0], n.Inputs, p)
				}
			}()
			template, inputs := lower.Template(n), tensors{}
			for _, in := range template.Inputs {
				inputs[in.Name] = oracle.Must(tensor.New(in.Type.Format, in.Type.Sizes()...))(t)
			}
			g, err := template.Lower(shapesOf(inputs))
			if err != nil {
				if !strings.HasPrefix(err.Error(), "output y") {
					oracle.Refused(t, err, "node y0")
				}
			} else if !slices.ContainsFunc(g.Nodes, func(n *ir.Node) bool { return ir.Count(n.Type.Sizes()) > 1<<14 }) {
				oracle.Must(d.Run(t.Context(), (*graph.Graph)(ir.Seal(g)), inputs))(t)
				ran++
			}
		}()
	}
	if ran < trials/5 || ran > trials*4/5 {
		t.Errorf("%d of %d ran, so one kind is hardly tried", ran, trials)
	}
}
