package ir

import (
	"math"
	"testing"

	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

// net is a builder with shorthands.
type net struct{ Builder }

// rows declares an f32 matrix of m rows.
func (b *net) rows(name string, cols int) *Node {
	return b.Add(name, Input{Type{Float, []Dim{{Symbol: "m"}, {Size: cols}}}})
}

func (b *net) ids(name, symbol string) *Node {
	return b.Add(name, Input{Type{Index, []Dim{{Symbol: symbol}}}})
}

func (b *net) param(name string, shape ...int) *Node {
	return b.Add(name, Param{oracle.Seeded(1, 1, shape...)})
}

func (b *net) pool(name string, cols int) *Node {
	return b.Add(name, State{Code: tensor.F16, Cols: cols})
}

func (b *net) attend(op Attention, q, keys, values *Node) *Node {
	return b.Add("y", op, q, keys, values, b.ids("pages", "p"), b.ids("firsts", "m"), b.ids("lengths", "m"))
}

func dynamic(code tensor.DType, rows, cols int) Quantize {
	return Quantize{tensor.Format{Code: code, Scale: tensor.F32, Model: tensor.F32, Block: tensor.Block{Rows: rows, Cols: cols}}}
}

func TestTheVerifierNamesTheNodeAndTheFault(t *testing.T) {
	heads := func(op Attention, width int) func(*net, *Node) *Node {
		return func(b *net, x *Node) *Node { return b.attend(op, x, b.pool("k", 8), b.pool("v", width)) }
	}
	unary := func(op Op) func(*net, *Node) *Node {
		return func(b *net, x *Node) *Node { return b.Add("y", op, x) }
	}
	for want, build := range map[string]func(b *net, x *Node) *Node{
		"node y (Linear): x [m 32] and w [4 8] must have the same last axis": func(b *net, x *Node) *Node {
			return b.Add("y", Linear{}, x, b.param("w", 4, 8))
		},
		"node y (Linear): bias must have shape [4], not [5]": func(b *net, x *Node) *Node {
			return b.Add("y", Linear{Bias: true}, x, b.param("w", 4, 32), b.param("bias", 5))
		},
		"node y (Linear): x must be a parameter matrix": func(b *net, x *Node) *Node { return b.Add("y", Linear{}, x, x) },
		"node y (Embedding): best must be an int32 input": func(b *net, x *Node) *Node {
			return b.Add("y", Embedding{}, b.param("table", 4, 8), b.Add("best", ArgMax{}, x))
		},
		"node y (RMSNorm): epsilon must not be NaN": func(b *net, x *Node) *Node {
			return b.Add("y", RMSNorm{float32(math.NaN())}, x, b.param("w", 32))
		},
		"node y (RMSNorm): w must have shape [32], not [31]": func(b *net, x *Node) *Node {
			return b.Add("y", RMSNorm{}, x, b.param("w", 31))
		},
		"node y (ArgMax): the last axis of free [2 n] must have a fixed size": func(b *net, _ *Node) *Node {
			return b.Add("y", ArgMax{}, b.Add("free", Input{Type{Float, []Dim{{Size: 2}, {Symbol: "n"}}}}))
		},
		"node y reads pool after it was overwritten": func(b *net, x *Node) *Node {
			pool := b.pool("pool", 32)
			b.Add("store", Store{}, pool, x, b.ids("slots", "m"))
			return b.attend(Attention{Heads: 1, KVHeads: 1, HeadDim: 32}, x, pool, pool)
		},
		"node y (RoPE): rows of 32 do not divide":      func(b *net, x *Node) *Node { return b.Add("y", RoPE{}, x, b.rows("angles", 6)) },
		"node y (Mul): z must have shape [m 32]":       func(b *net, x *Node) *Node { return b.Add("y", Mul{}, x, b.rows("z", 8)) },
		"node y reads far, which is not an earlier":    func(b *net, x *Node) *Node { return b.Add("y", Add{}, x, new(net).rows("far", 32)) },
		"node y (Add) has an input that is not a node": func(b *net, x *Node) *Node { return b.Add("y", Add{}, x, nil) },
		`two nodes are named "x"`:                      func(b *net, x *Node) *Node { return b.Add("x", Add{}, x, x) },
		"node z (Input): each axis of [m 0]":           func(b *net, _ *Node) *Node { return b.rows("z", 0) },
		"node pool (State): needs a multiple of 4":     func(b *net, _ *Node) *Node { return b.pool("pool", 6) },
		"output x must be a computed":                  func(_ *net, x *Node) *Node { return x },
		"output 0 is not a node":                       func(*net, *Node) *Node { return nil },

		"output y must be a computed":                  unary(dynamic(tensor.E4M3, 1, 0)),
		"node y (Quantize): makes int8, e4m3 or e5m2":  unary(dynamic(tensor.Int4, 1, 0)),
		"a multiple of 32 columns, not group=16":       unary(dynamic(tensor.E4M3, 1, 16)),
		"node y (Quantize): makes int8 by row":         unary(dynamic(tensor.Int8, 0, 0)),
		"node y (Add): takes 2 inputs, not 1":          unary(Add{}),
		"node y (Activate): function 3 with cap 0":     unary(Activate{Function: SoftCap}),
		"node y (Param): has no tensor":                unary(Param{}),
		"every node needs a name and an op":            unary(nil),
		"4 heads do not share 3 KV heads":              heads(Attention{Heads: 4, KVHeads: 3, HeadDim: 8}, 8),
		"a multiple of 4 wide, up to 256, not 6":       heads(Attention{Heads: 4, KVHeads: 1, HeadDim: 6}, 8),
		"the window must not be -1":                    heads(Attention{Heads: 4, KVHeads: 1, HeadDim: 8, Window: -1}, 8),
		"values (f16 [* 16]) must have one type":       heads(Attention{Heads: 4, KVHeads: 1, HeadDim: 8}, 16),
		"node y (Attention): x must have shape [m 16]": heads(Attention{Heads: 2, KVHeads: 1, HeadDim: 8}, 8),
	} {
		var b net
		_, err := b.Finish(build(&b, b.rows("x", 32)))
		oracle.Refused(t, err, want)
	}
}

func TestVerifyCatchesAFaultyRewrite(t *testing.T) {
	var b net
	x := b.rows("x", 4)
	y := b.Add("y", Add{}, x, x)
	oracle.Refused(t, Verify(&Graph{Nodes: []*Node{y, x}}), "node y reads x, which is not an earlier node")
	oracle.Refused(t, Verify(&Graph{Nodes: []*Node{x, y}, Outputs: []*Node{y, y}}), "output y is listed twice")
	y.Type.Format = Index
	oracle.Refused(t, Verify(&Graph{Nodes: []*Node{x, y}}), "node y is marked int32 [m 4] but gives f32 [m 4]")
}
