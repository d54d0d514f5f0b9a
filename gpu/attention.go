package gpu

import (
	"fmt"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

var attentionShaders = []shader{
	{"attention_matrix", []string{tierMatrix}}, {"attention_tiled", nil}, {"attention", nil}, {"merge", nil}, {"store", nil},
}

// mergeThreads and mergeBatch are the THREADS and BATCH of merge.comp.
const mergeThreads, mergeBatch = 128, 4

func (c *compiler) attention(plan *ir.Plan, s *ir.Step, op ir.Attention) kernel {
	w := attentionWork{Attention: op, code: s.Inputs[1].Format.Code, tokens: s.Output.Layout.Rows, context: s.Inputs[3].Shape[0] * ir.PageSize}
	if op.Window > 0 {
		w.context = min(w.context, op.Window)
	}
	work := fmt.Sprintf("attention heads=%d/%d dim=%d %v tokens=%d context=%d", op.Heads, op.KVHeads, op.HeadDim, w.code, w.tokens, w.context)
	v := pick(c.device, s, work, c.attentionVariants(w))
	if v.shader == "attention_matrix" {
		s.Arithmetic, s.Staging.Type = ir.FloatMatrixArithmetic, tensor.F16
	}
	stretchBytes := op.Heads * v.splits * (op.HeadDim + 4) * word
	var stretches *ir.Slot
	if v.splits > 1 {
		stretches = plan.Reserve(s, w.tokens*stretchBytes)
	}
	return kernel{v.shader, func() []launch {
		attend := c.attend(s, w, v)
		if v.splits == 1 {
			return []launch{attend}
		}
		partial := c.scratch(stretches).by(stretchBytes)
		attend.views[len(attend.views)-1] = partial.written()
		return []launch{attend, c.merge(s, op, partial, v.splits)}
	}}
}

func (c *compiler) attend(s *ir.Step, w attentionWork, v attentionVariant) launch {
	in, tile := s.Inputs, codec.CeilDiv(v.rows, w.group())
	return launch{
		shader: v.shader, threads: v.threads, subgroup: v.subgroup, constants: v.specialized(w),
		push: append(words(v.splits, w.Window), floatWords(w.Scale)...),
		views: []view{
			c.rows(in[0]), c.rows(in[1]).whole(), c.rows(in[2]).whole(),
			c.rows(in[3]).whole(), c.rows(in[4]).by(word), c.rows(in[5]).by(word), c.rows(s.Output).written(),
		},
		rows:   rowsOf(s.Output),
		groups: func(tokens int) int { return v.groups(w, tokens) * v.splits },
		cost:   float64(w.context) * float64(4*w.Heads*w.HeadDim+2*operationsPerByte*in[1].Layout.RowBytes/tile),
	}
}

func (c *compiler) merge(s *ir.Step, op ir.Attention, partial view, splits int) launch {
	lanes := 1
	if splits > mergeBatch {
		lanes = maxSplits / mergeBatch
	}
	return launch{
		shader: "merge", threads: mergeThreads, constants: words(lanes), push: words(op.Heads, op.HeadDim/4, splits),
		views: []view{partial, c.rows(s.Output).written()}, rows: rowsOf(s.Output),
		groups: func(tokens int) int { return codec.CeilDiv(tokens*op.Heads*op.HeadDim/4*lanes, mergeThreads) },
	}
}

func (c *compiler) store(s *ir.Step) kernel {
	return single("store", func() launch {
		pool, x := s.Inputs[0], s.Inputs[1]
		return launch{
			shader: "store", constants: words(int(pool.Format.Code)), push: words(x.Layout.Cols / 4),
			views: []view{c.rows(x), c.rows(s.Inputs[2]).by(word), c.rows(pool).whole().written()}, rows: rowsOf(x),
		}.perThread(c.device, x.Layout.Cols/4)
	})
}
