package graphfile

import (
	"errors"
	"fmt"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// record is a node as it is stored. It spells everything out, so that the graph's own types are free to change.
type record struct {
	Name   string   `json:"name"`
	Op     string   `json:"op"`
	Inputs []string `json:"inputs,omitempty"`
	Value  *stored  `json:"value,omitempty"`
	// Symbols names the axes of an input, with "" for a fixed one.
	Symbols []string `json:"symbols,omitempty"`

	Format   Format  `json:"format,omitzero"`
	Zero     int8    `json:"zero,omitempty"`
	Cols     int     `json:"cols,omitempty"`
	Bias     bool    `json:"bias,omitempty"`
	Residual bool    `json:"residual,omitempty"`
	Epsilon  float32 `json:"epsilon,omitempty"`
	Heads    int     `json:"heads,omitempty"`
	KVHeads  int     `json:"kv_heads,omitempty"`
	HeadDim  int     `json:"head_dim,omitempty"`
	Window   int     `json:"window,omitempty"`
	Scale    float32 `json:"scale,omitempty"`
	Function string  `json:"function,omitempty"`
	Cap      float32 `json:"cap,omitempty"`
	Gated    bool    `json:"gated,omitempty"`

	PowerOfTwo bool `json:"power_of_two,omitempty"`
	arrayRecord
}

// stored describes the tensor that the file holds for a node.
type stored struct {
	Format Format `json:"format"`
	Shape  []int  `json:"shape"`
}

// Format is a tensor.Format as files spell it.
type Format struct {
	Code      string `json:"code"`
	Scale     string `json:"scale,omitempty"`
	Model     string `json:"model,omitempty"`
	Block     [2]int `json:"block,omitzero"`
	ZeroPoint bool   `json:"zero_point,omitempty"`
	Offset    bool   `json:"offset,omitempty"`
	Super     int    `json:"super,omitempty"`
}

// Spell returns f as files spell it.
func Spell(f tensor.Format) Format {
	s := Format{Code: f.Code.String()}
	if f.Quantized() {
		s.Scale, s.Model, s.Block, s.ZeroPoint = f.Scale.String(), f.Model.String(), [2]int{f.Block.Rows, f.Block.Cols}, f.Shift == tensor.ZeroPoint
		s.Offset, s.Super = f.Shift == tensor.Offset, f.Super
	}
	return s
}

// Parse leaves what it does not know at zero, which the format's own check then refuses.
func (s Format) Parse() tensor.Format {
	dtype := func(name string) tensor.DType { return named(name, tensor.Int1, tensor.NL4) }
	f := tensor.Format{Code: dtype(s.Code), Scale: dtype(s.Scale), Model: dtype(s.Model), Block: tensor.Block{Rows: s.Block[0], Cols: s.Block[1]}}
	if f.Super = s.Super; s.ZeroPoint {
		f.Shift = tensor.ZeroPoint
	} else if s.Offset {
		f.Shift = tensor.Offset
	}
	return f
}

// named returns the constant from first to last that prints as name, or 0.
func named[T interface {
	~uint8
	String() string
}](name string, first, last T) T {
	for c := first; c <= last; c++ {
		if c.String() == name {
			return c
		}
	}
	return 0
}

func encode(n *ir.Node) record {
	r := record{Name: n.Name, Op: ir.Kind(n.Op)}
	for _, in := range n.Inputs {
		r.Inputs = append(r.Inputs, in.Name)
	}
	switch op := n.Op.(type) {
	case ir.Input:
		for _, d := range op.Type.Shape {
			r.Symbols = append(r.Symbols, d.Symbol)
		}
	case ir.State:
		r.Format, r.Cols = Spell(n.Type.Format), op.Cols
	case ir.Quantize:
		r.Format, r.Scale, r.Zero, r.PowerOfTwo = Spell(op.Format), op.Scale, op.Zero, op.PowerOfTwo
	case ir.Linear:
		r.Bias, r.Residual = op.Bias, op.Residual
	case ir.RMSNorm:
		r.Epsilon = op.Epsilon
	case ir.LayerNorm:
		r.Epsilon = op.Epsilon
	case ir.Attention:
		r.Heads, r.KVHeads, r.HeadDim, r.Window, r.Scale = op.Heads, op.KVHeads, op.HeadDim, op.Window, op.Scale
	case ir.Activate:
		r.Function, r.Cap, r.Gated = op.Function.String(), op.Cap, op.Gated
	default:
		r.encodeArray(op)
	}
	return r
}

func (r record) decode(value *tensor.Tensor) (ir.Op, error) {
	if value == nil && (r.Op == "Input" || r.Op == "Param" || r.Op == "Variable") {
		return nil, errors.New("it has no value")
	}
	if r.Op == "Input" {
		if len(r.Symbols) != len(value.Shape) {
			return nil, fmt.Errorf("its axes %q do not fit the shape %v", r.Symbols, value.Shape)
		}
		t := ir.Type{Format: value.Format, Shape: ir.Fixed(value.Shape...)}
		for axis, symbol := range r.Symbols {
			if symbol != "" {
				t.Shape[axis] = ir.Dim{Symbol: symbol}
			}
		}
		return ir.Input{Type: t}, nil
	}
	op := map[string]ir.Op{
		"Param":     ir.Param{Source: value},
		"State":     ir.State{Code: r.Format.Parse().Code, Cols: r.Cols, Initial: value},
		"Embedding": ir.Embedding{},
		"Gather":    ir.Gather{},
		"Quantize":  ir.Quantize{Format: r.Format.Parse(), Scale: r.Scale, Zero: r.Zero, PowerOfTwo: r.PowerOfTwo},
		"Variable":  ir.Variable{Initial: value},
		"Permute":   ir.Permute{},
		"Linear":    ir.Linear{Bias: r.Bias, Residual: r.Residual},
		"RMSNorm":   ir.RMSNorm{Epsilon: r.Epsilon},
		"LayerNorm": ir.LayerNorm{Epsilon: r.Epsilon},
		"RoPE":      ir.RoPE{},
		"Store":     ir.Store{},
		"Attention": ir.Attention{Heads: r.Heads, KVHeads: r.KVHeads, HeadDim: r.HeadDim, Window: r.Window, Scale: r.Scale},
		"Add":       ir.Add{},
		"Mul":       ir.Mul{},
		"Activate":  ir.Activate{Function: named(r.Function, ir.SiLU, ir.Times), Cap: r.Cap, Gated: r.Gated},
		"ArgMax":    ir.ArgMax{},
		"Sample":    ir.Sample{},
	}[r.Op]
	if op == nil {
		return r.decodeArray()
	}
	return op, nil
}
