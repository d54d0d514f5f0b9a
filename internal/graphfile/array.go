package graphfile

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// arrayRecord holds the attributes that only the ops on arrays have.
type arrayRecord struct {
	With      string  `json:"with,omitempty"`
	Formula   []term  `json:"formula,omitempty"`
	Int       bool    `json:"int,omitempty"`
	Shape     []int   `json:"shape,omitempty"`
	Axes      []axis  `json:"axes,omitempty"`
	Fill      *number `json:"fill,omitempty"`
	Axis      int     `json:"axis,omitempty"`
	IDs       bool    `json:"ids,omitempty"`
	Size      int     `json:"size,omitempty"`
	Reduction string  `json:"reduction,omitempty"`
	Reduces   [2]int  `json:"reduces,omitzero"`
	Transpose [2]bool `json:"transpose,omitzero"`
	Slides    window  `json:"slides,omitzero"`
	Image     [2]int  `json:"image,omitzero"`
	Groups    int     `json:"groups,omitempty"`
	Codes     [2]int8 `json:"codes,omitzero"`
}

type term struct {
	Verb string `json:"verb"`
	// Of holds the places of earlier terms, or the number of an argument.
	Of    []int   `json:"of,omitempty"`
	Value *number `json:"value,omitempty"`
	Type  string  `json:"type,omitempty"`
}

type axis struct {
	From  int `json:"from"`
	Start int `json:"start"`
	Step  int `json:"step"`
	Size  int `json:"size"`
}

type window struct {
	Size     [2]int `json:"size"`
	Stride   [2]int `json:"stride"`
	Dilation [2]int `json:"dilation"`
	Before   [2]int `json:"before"`
	After    [2]int `json:"after"`
}

// number is an f32 as text, since JSON has no infinity or NaN.
type number float32

func (n number) MarshalText() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(n), 'g', -1, 32), nil
}

func (n *number) UnmarshalText(text []byte) error {
	value, err := strconv.ParseFloat(string(text), 32)
	*n = number(value)
	return err
}

func valueOf(n *number) float32 { return float32(*cmp.Or(n, new(number))) }

func spellTerm(t ir.Term) term {
	s := term{Verb: t.Verb.String(), Of: t.Operands()}
	switch t.Verb {
	case ir.Argument:
		s.Of = []int{t.A}
	case ir.Number:
		s.Value = new(number(t.Value))
	case ir.Rounded:
		s.Type = t.Type.String()
	}
	return s
}

// parse leaves what it does not know at zero, which the formula's own check then refuses.
func (s term) parse() ir.Term {
	var of [3]int
	copy(of[:], s.Of)
	return ir.Term{Verb: named(s.Verb, ir.Argument, ir.Choose), A: of[0], B: of[1], C: of[2], Value: valueOf(s.Value), Type: named(s.Type, tensor.E4M3, tensor.BF16)}
}

func (r *record) encodeArray(op ir.Op) {
	switch op := op.(type) {
	case ir.Assign:
		r.With = op.With
	case ir.Map:
		for _, t := range op.Formula {
			r.Formula = append(r.Formula, spellTerm(t))
		}
		r.Int = op.Int
	case ir.Reshape:
		r.Shape = op.Shape
	case ir.Rearrange:
		for _, a := range op.Axes {
			r.Axes = append(r.Axes, axis(a))
		}
		r.Fill = new(number(op.Fill))
	case ir.Concat:
		r.Axis = op.Axis
	case ir.Reduce:
		r.Reduction, r.Reduces = op.Reduction.String(), [2]int{op.Lo, op.Hi}
	case ir.Take:
		r.Axis, r.IDs = op.Axis, op.IDs
	case ir.Scatter:
		r.Axis, r.Size = op.Axis, op.Size
	case ir.MatMul:
		r.Transpose = [2]bool{op.TransposeA, op.TransposeB}
	case ir.Unfold:
		r.Slides, r.Fill = window(op.Window), new(number(op.Fill))
	case ir.Fold:
		r.Slides, r.Image = window(op.Window), [2]int{op.Height, op.Width}
	case ir.Pool:
		r.Slides, r.Reduction = window(op.Window), op.Reduction.String()
	case ir.Conv:
		r.Slides, r.Groups, r.Bias = window(op.Window), op.Groups, op.Bias
	case ir.Encode:
		r.Scale, r.Zero, r.Codes = op.Scale, op.Zero, [2]int8{op.Lo, op.Hi}
	}
}

func (r record) decodeArray() (ir.Op, error) {
	var formula ir.Formula
	for _, t := range r.Formula {
		formula = append(formula, t.parse())
	}
	var axes []ir.Axis
	for _, a := range r.Axes {
		axes = append(axes, ir.Axis(a))
	}
	w, reduction := ir.Window(r.Slides), named(r.Reduction, ir.Sum, ir.Least)
	op := map[string]ir.Op{
		"Assign":    ir.Assign{With: r.With},
		"Map":       ir.Map{Formula: formula, Int: r.Int},
		"Reshape":   ir.Reshape{Shape: r.Shape},
		"Rearrange": ir.Rearrange{Axes: axes, Fill: valueOf(r.Fill)},
		"Concat":    ir.Concat{Axis: r.Axis},
		"Reduce":    ir.Reduce{Reduction: reduction, Lo: r.Reduces[0], Hi: r.Reduces[1]},
		"Take":      ir.Take{Axis: r.Axis, IDs: r.IDs},
		"Scatter":   ir.Scatter{Axis: r.Axis, Size: r.Size},
		"MatMul":    ir.MatMul{TransposeA: r.Transpose[0], TransposeB: r.Transpose[1]},
		"Unfold":    ir.Unfold{Window: w, Fill: valueOf(r.Fill)},
		"Fold":      ir.Fold{Window: w, Height: r.Image[0], Width: r.Image[1]},
		"Pool":      ir.Pool{Window: w, Reduction: reduction},
		"Conv":      ir.Conv{Window: w, Groups: r.Groups, Bias: r.Bias},
		"Encode":    ir.Encode{Scale: r.Scale, Zero: r.Zero, Lo: r.Codes[0], Hi: r.Codes[1]},
		"Decode":    ir.Decode{},
	}[r.Op]
	if op == nil {
		return nil, fmt.Errorf("the op %q is unknown", r.Op)
	}
	return op, nil
}
