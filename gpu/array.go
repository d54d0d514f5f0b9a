package gpu

import (
	"fmt"
	"math"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

var arrayShaders = []shader{
	{"map", nil}, {"copy", nil}, {"collapse", nil}, {"take", nil}, {"scatter", nil}, {"matmul", nil}, {"slide", nil},
	{"depthwise", nil}, {"affine_encode", nil}, {"affine_decode", nil},
}

// array serves the ops of ir's array.go.
func (c *compiler) array(plan *ir.Plan, s *ir.Step) (kernel, error) {
	for _, v := range append([]*ir.Value{s.Output}, s.Inputs...) {
		if count := ir.Count(v.Shape); count > math.MaxInt32 {
			return kernel{}, fmt.Errorf("%s has %d elements, more than a GPU's indices reach", v.Name, count)
		}
	}
	switch op := s.Op.(type) {
	case ir.Map:
		return c.formula(s, op), nil
	case ir.Reshape:
		if plan.Alias(s) {
			return kernel{"view", func() []launch { return nil }}, nil
		}
		return c.duplicate(s), nil
	case ir.Assign:
		return c.duplicate(s), nil
	case ir.Rearrange:
		return c.rearrange(s, op), nil
	case ir.Concat:
		return c.concat(s, op), nil
	case ir.Reduce:
		return c.reduce(plan, s, op), nil
	case ir.Take:
		return c.take(s, op), nil
	case ir.Scatter:
		return c.scatter(plan, s, op), nil
	case ir.MatMul:
		return c.matMul(plan, s, op), nil
	case ir.Unfold:
		return c.slide(s, op.Window, slideUnfold, ir.Sum, op.Fill), nil
	case ir.Fold:
		return c.slide(s, op.Window, slideFold, ir.Sum, 0), nil
	case ir.Pool:
		return c.slide(s, op.Window, slidePool, op.Reduction, 0), nil
	case ir.Conv:
		return c.conv(plan, s, op)
	case ir.Encode:
		return c.encode(s, op), nil
	case ir.Decode:
		return c.decode(s), nil
	}
	return kernel{}, fmt.Errorf("%s has no kernel for the op %s", c.Name, ir.Kind(s.Op))
}

// fixedRows is a number of rows that no run shortens.
func fixedRows(count int) extent { return extent{count: count, size: -1, multiple: count} }

func (c *compiler) encode(s *ir.Step, op ir.Encode) kernel {
	return single("affine_encode", func() launch {
		codes, block := c.operand(c.place(s.Output))
		l := c.affine("affine_encode", s.Output, c.rows(s.Inputs[0]), codes.written(), block.written())
		l.push = append(l.push, math.Float32bits(op.Scale), uint32(op.Zero), uint32(op.Lo), uint32(op.Hi))
		return l
	})
}

func (c *compiler) decode(s *ir.Step) kernel {
	return single("affine_decode", func() launch {
		codes, block := c.operand(c.place(s.Inputs[0]))
		return c.affine("affine_decode", s.Inputs[0], c.rows(s.Output).written(), codes, block)
	})
}

func (c *compiler) affine(shader string, encoded *ir.Value, views ...view) launch {
	k := encoded.Layout.Cols
	stride := codec.RoundUp(k, chunk) / word
	return launch{shader: shader, push: words(k, stride), views: views, rows: rowsOf(encoded)}.perThread(c.device, stride)
}
