package gpu

import (
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

const (
	// longestIntegerRow is how many products of two centred int8 codes always fit an int32.
	longestIntegerRow = math.MaxInt32 / (255 * 255)
)

// product is the shape and formats of a Linear.
type product struct {
	x, w    planes
	m, n, k int
}

// integer reports whether the sums can be integers: both sides have integer codes, x has one scale a chunk,
// and w one or two.
func (p product) integer() bool {
	w := p.w.format.Code
	return p.x.format.Code.IsInt() && (w.IsInt() || w == tensor.NL4) && p.x.group()%chunk == 0 && !p.w.fine()
}

// whole reports whether an integer sum can run the length of a row.
func (p product) whole() bool {
	return p.integer() && p.x.group() == 0 && p.w.group() == 0 && p.w.format.Shift != tensor.Offset && p.k <= longestIntegerRow
}

// class names the arithmetic, for people who read a profile.
func (p product) class() string {
	switch {
	case p.integer():
		return "integer_linear"
	case p.x.format.Code.IsFloat8() && p.w.format.Code.IsFloat8():
		return "scaled_matmul"
	}
	return "linear"
}

// tiling is how a shader divides a product among workgroups.
type tiling struct {
	threads, subgroup int
	reduces           bool
	tokens, rows      int      // of one workgroup
	constants         []uint32 // from 15 on
}

// productKernel is a row of the table below.
type productKernel struct {
	shader  string
	tiers   []string // all that it needs
	applies func(*hardware, product) bool
	tile    func(*hardware, product) tiling
	sums    ir.Arithmetic
	staged  bool // it reads x as stage.comp leaves it
}

func integer(_ *hardware, p product) bool { return p.integer() }
func always(*hardware, product) bool      { return true }

// productKernels is searched in order, and ends in a row that serves everything.
var productKernels = []productKernel{
	{shader: "matrix_int", sums: ir.IntMatrixArithmetic, tiers: []string{tierMatrix, tierDot}, applies: fitsInt8Matrices, tile: tileMatrix},
	{shader: "gemm_int_dot", sums: ir.IntegerArithmetic, tiers: []string{tierDot}, applies: integer, tile: tileGEMM},
	{shader: "gemm_int", sums: ir.IntegerArithmetic, applies: integer, tile: tileGEMM},
	{shader: "matrix", sums: ir.FloatMatrixArithmetic, tiers: []string{tierMatrix}, applies: fitsF16Matrices, tile: tileMatrix, staged: true},
	{shader: "gemm", sums: ir.FloatArithmetic, applies: always, tile: tileGEMM},
}

// Grouped integers stay off the matrices, which would have to stop and rescale every 32 columns.
func fitsInt8Matrices(h *hardware, p product) bool {
	_, ok := pickFragment(&h.Adapter, h.MatrixInt8)
	return ok && h.Features.Int8 && p.whole()
}

// f32 weights ask for f32 arithmetic.
func fitsF16Matrices(_ *hardware, p product) bool {
	return p.w.format.Code != tensor.F32 && !p.w.fine()
}

func (h *hardware) productKernel(p product) productKernel {
	return productKernels[slices.IndexFunc(productKernels, func(k productKernel) bool {
		return !slices.ContainsFunc(k.tiers, func(tier string) bool { return !h.has(tier) }) && k.applies(h, p)
	})]
}

func (c *compiler) linear(plan *ir.Plan, s *ir.Step, op ir.Linear) kernel {
	shards := c.shardsOf(s.Inputs[1], ir.Weights)
	p := product{x: c.plain(s.Inputs[0]), w: shards[0].planes, m: s.Output.Layout.Rows, n: s.Output.Layout.Cols, k: s.Inputs[0].Layout.Cols}
	chosen := c.productKernel(p)
	s.Arithmetic = chosen.sums
	var staging *ir.Slot
	if chosen.staged {
		s.Staging.Type, staging = tensor.F16, plan.Reserve(s, c.stagedPlanes(p).bytes)
		for _, w := range shards {
			s.Staging.Unit = max(s.Staging.Unit, 1/w.shrink())
		}
	}
	return kernel{p.class() + "/" + chosen.shader, func() (launches []launch) {
		x := c.place(s.Inputs[0])
		if chosen.staged {
			staged := &shard{planes: c.stagedPlanes(p), memory: c.arena, offset: staging.Offset}
			launches, x = append(launches, c.stage(x, staged, rowsOf(s.Output))), staged
		}
		for _, w := range shards {
			launches = append(launches, c.multiply(s, op, chosen, p, x, w))
		}
		return launches
	}}
}

func (c *compiler) multiply(s *ir.Step, op ir.Linear, chosen productKernel, p product, x, w *shard) launch {
	bias, residual := c.unused(), c.unused()
	if op.Bias {
		bias = c.rows(s.Inputs[2]).whole()
	}
	if op.Residual {
		residual = c.rows(s.Inputs[len(s.Inputs)-1])
	}
	xCodes, xBlocks := c.operand(x)
	wCodes, wBlocks := c.operand(w)
	t := chosen.tile(&c.hardware, p)
	return launch{
		shader: chosen.shader, threads: t.threads, subgroup: t.subgroup, reduces: t.reduces, x: x.planes, w: w.planes,
		constants: append(words(flag(op.Bias), flag(op.Residual), flag(p.whole())), t.constants...),
		push:      slices.Concat(words(p.k, w.host.Rows, w.firstRow, p.n), x.push(), w.push(), floatWords(w.shrink(), 1/w.shrink())),
		views:     []view{xCodes, xBlocks, wCodes.whole(), wBlocks, bias, residual, c.rows(s.Output).written()},
		rows:      rowsOf(s.Output),
		tile:      t.tokens,
		groups:    func(rows int) int { return codec.CeilDiv(rows, t.tokens) * codec.CeilDiv(w.host.Rows, t.rows) },
		cost:      2*float64(w.host.Rows*p.k) + operationsPerByte*float64(w.bytes)/float64(min(t.tokens, p.m)),
	}
}

// stagedPlanes lays out x as f16 with an f32 scale a row, which is no format of package tensor's.
func (h *hardware) stagedPlanes(p product) planes {
	host := tensor.Layout{Rows: p.m, Cols: p.k, Block: tensor.Block{Rows: 1, Cols: p.k}, Grid: tensor.Block{Rows: p.m, Cols: 1}}
	return h.planesOf(tensor.Format{Code: tensor.F16, Scale: tensor.F32}, host, ir.Plain)
}

func (c *compiler) stage(x, staged *shard, rows extent) launch {
	xCodes, xBlocks := c.operand(x)
	codes, scales := c.operand(staged)
	return launch{
		shader: "stage", x: x.planes, push: append(words(x.host.Cols), x.push()...),
		views: []view{xCodes, xBlocks, codes.written(), scales.written()}, rows: rows,
	}.perGroup(x.host.Cols/8, c.wide())
}

func floatWords(values ...float32) []uint32 { return codec.View[uint32](codec.Bytes(values)) }

// productShaders lists the table's shaders, and the one that stages x.
func productShaders() []shader {
	list := []shader{{"stage", []string{tierMatrix}}}
	for _, k := range productKernels {
		list = append(list, shader{k.shader, k.tiers})
	}
	return list
}
