package gpu

import (
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// fewTokens is the most that the matrix-vector kernels take. Beyond it arithmetic, not memory, is the bound.
const fewTokens = 8

var matvecShaders = []shader{
	{"matvec_int_dot", []string{tierDot, tierSubgroup}},
	{"matvec_int_subgroup", []string{tierSubgroup}},
	{"matvec_int", nil},
	{"matvec_subgroup", []string{tierSubgroup}},
	{"matvec", nil},
}

func (c *compiler) matvec(s *ir.Step, op ir.Linear) kernel {
	shards := c.shardsOf(s.Inputs[1], ir.Weights)
	p := product{x: c.plain(s.Inputs[0]), w: shards[0].planes, m: s.Output.Layout.Rows, n: s.Output.Layout.Cols, k: s.Inputs[0].Layout.Cols}
	list := matvecShaders[3:]
	if p.integer() {
		list, s.Arithmetic = matvecShaders, ir.IntegerArithmetic
	}
	name := list[slices.IndexFunc(list, c.runs)].name
	rows, run := 4, chunk
	if p.m > 2 {
		rows = 2
	}
	switch bits := p.w.format.Code.Bits(); {
	case p.integer():
	case p.w.fine():
		run = 4
	case bits >= 8:
		run = max(128/bits, 8)
	}
	threads := threadsFor(p.k/run/2, min(max(c.Subgroup.Size, 32), 128), 128)
	return kernel{p.class() + "/" + name, func() (launches []launch) {
		x, bias, residual := c.place(s.Inputs[0]), c.unused(), c.unused()
		if op.Bias {
			bias = c.rows(s.Inputs[2]).whole()
		}
		if op.Residual {
			residual = c.rows(s.Inputs[len(s.Inputs)-1])
		}
		xCodes, xBlocks := c.operand(x)
		for _, w := range shards {
			wCodes, wBlocks := c.operand(w)
			launches = append(launches, launch{
				shader: name, threads: threads, reduces: true, x: x.planes, w: w.planes,
				constants: words(flag(op.Bias), flag(op.Residual), flag(p.whole()), rows, p.m, run),
				push:      slices.Concat(words(p.k, w.host.Rows, w.firstRow, p.n), x.push(), w.push()),
				views:     []view{xCodes, xBlocks, wCodes.whole(), wBlocks, bias, residual, c.rows(s.Output).written()},
				rows:      rowsOf(s.Output), tile: p.m,
				groups: func(int) int { return codec.CeilDiv(w.host.Rows, rows) },
				cost:   2*float64(w.host.Rows*p.k) + operationsPerByte*float64(w.bytes)/float64(p.m),
			})
		}
		return launches
	}}
}

// activationGroup is ir.Info's field of that name.
func (h *hardware) activationGroup() int { return 0 }
