package lower_test

import (
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/oracle"
)

func TestSealReplaysOnlyWhatHoldsAtEverySize(t *testing.T) {
	for name, c := range map[string]struct {
		op     string
		inputs []string
		one    bool
	}{
		"a sum of rows":                  {"Add", []string{"x", "x"}, true},
		"a product with weights":         {"MatMul", []string{"x", "square"}, true},
		"rows that fit the trial size":   {"Add", []string{"x", "square"}, false},
		"two symbols":                    {"Add", []string{"x", "other"}, false},
		"a slice that keeps a few whole": {"Slice", []string{"x", "zero", "hundred"}, false},
	} {
		rows := func(name, symbol string) network.Port {
			return network.Port{Name: name, Elem: network.F32, Shape: []network.Dim{{Symbol: symbol}, {Size: 2}}}
		}
		sealed := oracle.Must(lower.Seal(&network.Network{
			Opset: 13, Inputs: []network.Port{rows("x", "n"), rows("other", "m")}, Outputs: []network.Port{{Name: "y", Elem: network.F32}},
			Constants: map[string]*network.Constant{
				"square": network.Floats([]float32{1, 2, 3, 4}, 2, 2),
				"zero":   network.Integers(network.Int64, []int{0}, 1), "hundred": network.Integers(network.Int64, []int{100}, 1),
			},
			Nodes: []*network.Node{
				{Name: "first", Op: c.op, Inputs: c.inputs, Outputs: []string{"first"}},
				{Name: "y", Op: "Mul", Inputs: []string{"first", "first"}, Outputs: []string{"y"}},
			},
		}))(t)
		if one := ir.Unseal(sealed) != nil; one != c.one || one == (ir.TemplateOf(sealed) != nil) {
			t.Errorf("%s: one graph is %v, want %v", name, one, c.one)
		}
	}
}
