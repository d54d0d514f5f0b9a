package gpu

import (
	"slices"

	"github.com/vkquant/vkquant/float8"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

var rowShaders = []shader{
	{"norm_subgroup", []string{tierSubgroup}}, {"norm", nil},
	{"elementwise", nil}, {"embedding", nil}, {"permute", nil}, {"quantize", nil}, {"rope", nil},
}

// embedding also serves Gather, whose table is a dense value.
func (c *compiler) embedding(s *ir.Step) kernel {
	return kernel{"embedding", func() (launches []launch) {
		k := s.Output.Layout.Cols
		for _, table := range c.shardsOf(s.Inputs[0], ir.UseOf(s.Op, 0)) {
			codes, blocks := c.operand(table)
			launches = append(launches, launch{
				shader: "embedding", w: table.planes, constants: words(int(table.format.Model)),
				push:  append(words(k, table.firstRow, table.host.Rows), table.push()...),
				views: []view{codes.whole(), blocks, c.rows(s.Inputs[1]).by(word), c.rows(s.Output).written()},
				rows:  rowsOf(s.Output),
			}.perThread(c.device, codec.CeilDiv(k, 4)))
		}
		return launches
	}}
}

// The PHASE of quantize.comp.
const (
	rangesAndCodes = iota
	rangesOnly
	codesOnly
)

func (c *compiler) quantize(plan *ir.Plan, s *ir.Step, op ir.Quantize) kernel {
	// maxTeams is as in quantize.comp. A block of more than partElements is worth a second dispatch.
	const maxTeams, partElements, maxParts = 32, 32 << 10, 512
	threads, block, grid := c.wide(), s.Output.Layout.Block, s.Output.Layout.Grid
	pooled := grid.Rows*grid.Cols == 1 && block.Rows > 1 && block.Rows*block.Cols*word > largestBinding(&c.Adapter)
	if pooled {
		block.Rows = c.rowsAtOnce(launch{rows: rowsOf(s.Output), views: []view{{rowBytes: block.Cols * word}, {rowBytes: c.plain(s.Output).codeStride}}})
		grid.Rows = codec.CeilDiv(s.Output.Layout.Rows, block.Rows)
	}
	team, parts := threadsFor(block.Rows*block.Cols/4, 256/maxTeams, threads), min(codec.CeilDiv(block.Rows*block.Cols, partElements), maxParts)
	if block.Rows == 1 {
		parts = 1
	}
	if pooled { // a team must then be a whole workgroup
		team, parts = threads, max(parts, 2)
	}
	slot := plan.Reserve(s, 2*word*max(parts*grid.Rows*grid.Cols*flag(parts > 1), 1))
	return kernel{"quantize", func() []launch {
		x, y := c.place(s.Inputs[0]), c.place(s.Output)
		y.host.Block = block
		xCodes, xBlocks := c.operand(x)
		codes, blocks := c.operand(y)
		phase := func(phase int) launch {
			return launch{
				shader: "quantize", threads: threads, x: x.planes, w: y.planes, constants: words(team, flag(op.Scale != 0), phase, flag(op.PowerOfTwo), flag(pooled)),
				push:  slices.Concat(words(x.host.Cols), x.push(), y.push(), words(parts), ruleWords(op)),
				views: []view{xCodes, xBlocks, codes.written(), blocks.written(), c.scratch(slot).written()},
				rows:  rowsOf(s.Output), step: block.Rows,
				groups: func(rows int) int {
					return codec.CeilDiv(codec.CeilDiv(rows, block.Rows)*grid.Cols*parts*team, threads)
				},
			}
		}
		if parts > 1 {
			return []launch{phase(rangesOnly), phase(codesOnly)}
		}
		return []launch{phase(rangesAndCodes)}
	}}
}

// ruleWords returns the push constants of shaders/rule.glsl.
func ruleWords(op ir.Quantize) []uint32 {
	format := float8.E4M3
	if op.Format.Code == tensor.E5M2 {
		format = float8.E5M2
	}
	return floatWords(format.Scale(0), op.Scale, 1/op.Scale, float32(op.Zero))
}

func (c *compiler) permute(s *ir.Step) kernel {
	return single("permute", func() launch {
		k := s.Output.Layout.Cols
		return launch{
			shader: "permute", push: words(k),
			views: []view{c.rows(s.Inputs[0]), c.rows(s.Inputs[1]).whole(), c.rows(s.Output).written()},
			rows:  rowsOf(s.Output),
		}.perThread(c.device, k)
	})
}

// norm takes each run as long as the weight for a row.
func (c *compiler) norm(s *ir.Step, epsilon float32) kernel {
	shader := c.reducing("norm")
	return single(shader, func() launch {
		k, centred, bias := s.Inputs[1].Layout.Cols, len(s.Inputs) == 3, c.unused()
		if centred {
			bias = c.rows(s.Inputs[2]).whole()
		}
		return launch{
			shader: shader, reduces: true, constants: words(flag(centred)), push: append(words(k), floatWords(epsilon)...),
			views: []view{c.rows(s.Inputs[0]).by(k * word), c.rows(s.Inputs[1]).whole(), bias, c.rows(s.Output).by(k * word).written()},
			rows:  extentOf(s.Output, k),
		}.perGroup(k/4, c.wide())
	})
}

func (c *compiler) rope(s *ir.Step) kernel {
	return single("rope", func() launch {
		k := s.Output.Layout.Cols
		return launch{
			shader: "rope", push: words(k, s.Inputs[1].Layout.Cols),
			views: []view{c.rows(s.Inputs[0]), c.rows(s.Inputs[1]), c.rows(s.Output).written()},
			rows:  rowsOf(s.Output),
		}.perThread(c.device, k/2)
	})
}

// How elementwise.comp joins its second operand. With 0 there is none.
const (
	combineAdd = iota + 1
	combineMultiply
)

func (c *compiler) elementwise(s *ir.Step, act ir.Activate, combine int) kernel {
	return single("elementwise", func() launch {
		other := c.unused()
		if combine != 0 {
			other = c.rows(s.Inputs[1]).by(word)
		}
		return launch{
			shader: "elementwise", constants: words(int(act.Function), combine), push: floatWords(act.Cap),
			views: []view{c.rows(s.Inputs[0]).by(word), other, c.rows(s.Output).by(word).written()},
			rows:  extentOf(s.Output, 1),
		}.perThread(c.device, 1)
	})
}
