package gpu

import (
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

const (
	// attentionThreads is the TILE of attention.comp, and covers the quads of the widest head.
	attentionThreads = ir.MaxHeadDim / 4
	// sharedHeads is the most query heads in a workgroup; their sums must stay in registers.
	sharedHeads = 8
	// busyGroups is about how many small workgroups keep a large card busy.
	busyGroups = 1024
	maxSplits  = 32
)

var attentionShaders = []shader{{"attention_subgroup", []string{tierSubgroup}}, {"attention", nil}, {"merge", nil}, {"store", nil}}

func (c *compiler) attention(plan *ir.Plan, s *ir.Step, op ir.Attention) kernel {
	heads := min(op.Heads/op.KVHeads, sharedHeads)
	for op.Heads/op.KVHeads%heads != 0 {
		heads--
	}
	tokens, context := s.Output.Layout.Rows, s.Inputs[3].Shape[0]*ir.PageSize
	if op.Window > 0 {
		context = min(context, op.Window)
	}
	// A few tokens cannot fill the card, so their contexts are split and merged afterwards.
	splits := max(min(busyGroups/(tokens*op.Heads/heads), codec.CeilDiv(context, attentionThreads), maxSplits), 1)
	stretchBytes := op.Heads * splits * (op.HeadDim + 4) * word
	var stretches *ir.Slot
	if splits > 1 {
		stretches = plan.Reserve(s, tokens*stretchBytes)
	}
	shader := c.reducing("attention")
	return kernel{shader, func() []launch {
		in, out := s.Inputs, c.rows(s.Output).written()
		attend := launch{
			shader: shader, reduces: true, threads: attentionThreads,
			constants: words(int(in[1].Format.Code), op.HeadDim, heads, ir.PageSize),
			push:      append(words(op.Heads, op.KVHeads, splits, op.Window), floatWords(op.Scale)...),
			views: []view{
				c.rows(in[0]), c.rows(in[1]).whole(), c.rows(in[2]).whole(),
				c.rows(in[3]).whole(), c.rows(in[4]).by(word), c.rows(in[5]).by(word), out,
			},
			rows:   rowsOf(s.Output),
			groups: func(rows int) int { return rows * op.Heads / heads * splits },
			cost:   float64(context) * float64(4*op.Heads*op.HeadDim+2*operationsPerByte*in[1].Layout.RowBytes),
		}
		if splits == 1 {
			return []launch{attend}
		}
		partial := c.scratch(stretches).by(stretchBytes)
		attend.views[len(attend.views)-1] = partial.written()
		return []launch{attend, launch{
			shader: "merge", push: words(op.Heads, op.HeadDim/4, splits), views: []view{partial, out}, rows: attend.rows,
		}.perThread(c.device, op.Heads*op.HeadDim/4)}
	}}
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
