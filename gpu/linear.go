package gpu

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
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
	sharded bool // an operand is in several pieces
	// computed says that w is no Param, so that the host does not know its range, and conv that x is patches of images.
	computed, conv bool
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

// productKernel is a row of the table below.
type productKernel struct {
	shader  string
	conv    string   // the shader for a convolution, if it has one
	tiers   []string // all that it needs
	applies func(product) bool
	// shapes returns the cooperative matrices that it multiplies, and is nil if it has none.
	shapes func(*driver.Adapter) []driver.MatrixShape
	sums   ir.Arithmetic
	// factors is the type of a float matrix's. With f16, it reads x as stage.comp leaves it.
	factors tensor.DType
	// factorBytes is the size of an element in shared memory, and rate a usual core's multiply-adds a cycle.
	factorBytes, rate int
}

// productKernels is in order of preference, and ends in a row that serves everything. Grouped integers stay off the
// int8 matrices, which would have to stop and rescale every 32 columns.
var productKernels = []productKernel{
	float8Kernel(tensor.E4M3, func(a *driver.Adapter) []driver.MatrixShape { return a.MatrixE4M3 }),
	float8Kernel(tensor.E5M2, func(a *driver.Adapter) []driver.MatrixShape { return a.MatrixE5M2 }),
	{
		shader: "matrix_int", conv: "matrix_conv_int", tiers: []string{tierMatrix, tierDot}, applies: product.whole, sums: ir.IntMatrixArithmetic,
		shapes: func(a *driver.Adapter) []driver.MatrixShape { return a.MatrixInt8 }, factorBytes: 1, rate: 2048,
	},
	{
		shader: "matrix", tiers: []string{tierMatrix}, applies: product.narrows, sums: ir.FloatMatrixArithmetic, factors: tensor.F16,
		shapes: func(a *driver.Adapter) []driver.MatrixShape { return a.MatrixF16 }, factorBytes: 2, rate: 1024,
	},
	{
		shader: "gemm_int_dot", conv: "gemm_conv_int_dot", tiers: []string{tierDot}, applies: product.integer,
		sums: ir.IntegerArithmetic, factorBytes: 1, rate: 192,
	},
	{shader: "gemm_int", conv: "gemm_conv_int", applies: product.integer, sums: ir.IntegerArithmetic, factorBytes: 1, rate: 32},
	{shader: "gemm", conv: "gemm_conv", applies: func(product) bool { return true }, sums: ir.FloatArithmetic, factorBytes: 4, rate: 64},
}

func float8Kernel(code tensor.DType, shapes func(*driver.Adapter) []driver.MatrixShape) productKernel {
	return productKernel{
		shader: "matrix_" + code.String(), tiers: []string{tierFloat8, tierMatrix}, shapes: shapes,
		sums: ir.FloatMatrixArithmetic, factors: code, factorBytes: 1, rate: 2048,
		applies: func(p product) bool {
			return p.x.format.Code == code && p.w.format.Code == code && p.x.group() == 0 && p.w.group() == 0
		},
	}
}

// narrows reports whether the operands may become f16. f32 weights ask for f32 arithmetic, and whole rows for exact sums.
// Grouped weights need a known range.
func (p product) narrows() bool {
	return p.w.format.Code != tensor.F32 && !p.w.fine() && !p.whole() && (!p.computed || p.w.group() == 0)
}

// offers reports whether the device has all that a kernel needs.
func (h *hardware) offers(k *productKernel) bool {
	return h.runs(shader{k.shader, k.tiers}) && (k.shapes == nil || len(usableFragments(&h.Adapter, k.shapes(&h.Adapter))) > 0)
}

// productKernels lists those that can run a product, the best first. Integers keep their exact sums unless a tuner
// finds f16 matrices faster.
func (h *hardware) productKernels(p product) (kernels []*productKernel) {
	for i := range productKernels {
		// gemm_int is gemm_int_dot without the instruction.
		if k := &productKernels[i]; h.offers(k) && k.applies(p) && (!p.conv || k.conv != "") && (k.shader != "gemm_int" || !h.has(tierDot)) {
			kernels = append(kernels, k)
		}
	}
	if i := slices.IndexFunc(kernels, func(k *productKernel) bool { return k.shapes == nil }); i > 0 && (h.DoubtfulMatrices || p.integer() && !p.whole() && h.has(tierDot)) {
		return []*productKernel{kernels[i], kernels[0]}
	}
	return kernels
}

func (c *compiler) linear(plan *ir.Plan, s *ir.Step, op ir.Linear) kernel {
	var shards []*shard
	computed := s.Use(1) != ir.Weights
	if computed {
		shards = c.cut(c.plain(s.Inputs[1]))
	} else {
		shards = shardsOfWeights(s)
	}
	p := product{
		x: c.plain(s.Inputs[0]), w: shards[0].planes, sharded: len(shards) > 1, computed: computed,
		m: s.Output.Layout.Rows, n: s.Output.Layout.Cols, k: s.Inputs[0].Layout.Cols,
	}
	t := pick(c.device, s, fmt.Sprintf("gemm %v × %v %dx%dx%d", p.x.format, p.w.format, p.m, p.n, p.k), c.productVariants(p))
	s.Arithmetic, s.Staging.Type = t.sums, t.factors
	class := p.class()
	if p.integer() && t.sums != ir.IntegerArithmetic && t.sums != ir.IntMatrixArithmetic {
		class = "linear"
	}
	var staging, parts *ir.Slot
	stages := false
	if t.factors == tensor.F16 {
		staging, stages = c.stagingSlot(plan, s, p)
		for _, w := range shards {
			s.Staging.Unit = max(s.Staging.Unit, 1/w.shrink())
		}
	}
	if t.splits > 1 {
		parts = plan.Reserve(s, p.m*t.splits*p.n*word)
	}
	return kernel{class + "/" + t.shader, func() (launches []launch) {
		x := c.place(s.Inputs[0])
		if staging != nil {
			staged := &shard{planes: c.stagedPlanes(p), memory: c.arena, offset: staging.Offset}
			if stages {
				launches = append(launches, c.stage(x, staged, rowsOf(s.Output)))
			}
			x = staged
		}
		// f32 and float8 lie in the arena just as weights do.
		for _, w := range c.shardsOf(s.Inputs[1], s.Use(1)) {
			launches = append(launches, c.multiply(s, op, t, p, x, w, parts)...)
		}
		return launches
	}}
}

// stagingSlot returns where x lies as f16, and whether this step must put it there: an earlier product may have.
func (c *compiler) stagingSlot(plan *ir.Plan, s *ir.Step, p product) (slot *ir.Slot, stages bool) {
	for _, earlier := range plan.Steps[:slices.Index(plan.Steps, s)] {
		if _, ok := earlier.Op.(ir.Linear); ok && earlier.Staging.Type == tensor.F16 && earlier.Inputs[0] == s.Inputs[0] && s.Inputs[0].Buffer == nil {
			earlier.Scratch[0].Keep(s)
			return earlier.Scratch[0], false
		}
	}
	return plan.Reserve(s, c.stagedPlanes(p).bytes), true
}

// The bindings of shaders/product.glsl that a split product changes, as indices of a launch's views.
const xView, yView = 0, 6

func (c *compiler) multiply(s *ir.Step, op ir.Linear, t tiling, p product, x, w *shard, parts *ir.Slot) []launch {
	bias, residual := c.unused(), c.unused()
	if op.Bias {
		bias = c.rows(s.Inputs[2]).whole()
	}
	if op.Residual {
		residual = c.rows(s.Inputs[len(s.Inputs)-1])
	}
	xCodes, xBlocks := c.operand(x)
	wCodes, wBlocks := c.operand(w)
	whole := p.whole() && t.factorBytes == 1
	l := launch{
		shader: t.shader, threads: t.threads(), x: x.planes, w: w.planes,
		constants: t.constants(op.Bias && parts == nil, op.Residual && parts == nil, whole, (w.host.Rows|w.firstRow|p.n)%4 == 0),
		push: slices.Concat(words(p.k, w.host.Rows, w.firstRow, p.n), x.push(), w.push(),
			floatWords(w.shrink(), 1/w.shrink()), words(t.splits, t.stretch(p.k))),
		views:  []view{xCodes, xBlocks, wCodes.whole(), wBlocks, bias, residual, c.rows(s.Output).written()},
		rows:   rowsOf(s.Output),
		tile:   t.tokens,
		groups: func(rows int) int { return t.tiles(rows, w.host.Rows) * t.splits },
		cost:   2*float64(w.host.Rows*p.k) + operationsPerByte*float64(w.bytes)/float64(min(t.tokens, p.m)),
	}
	if t.shapes != nil {
		l.subgroup = t.lanes
	}
	if parts == nil {
		return []launch{l}
	}
	join := launch{
		shader: "join", constants: words(flag(op.Bias), flag(op.Residual), flag(whole)), push: l.push, views: slices.Clone(l.views), rows: l.rows,
	}.perThread(c.device, p.n)
	if whole { // only then does it read scales, so other formats share a pipeline
		join.x, join.w = l.x, l.w
	}
	join.views[xView] = c.scratch(parts).by(t.splits * p.n * word)
	l.views[yView] = join.views[xView].written()
	return []launch{l, join}
}

// constants returns the shader's from 12 on.
func (t tiling) constants(bias, residual, whole, aligned bool) []uint32 {
	common := words(flag(bias), flag(residual), flag(whole), t.tokens, t.rows, t.slice)
	if f := t.fragment; f.M > 0 {
		return append(common, words(f.M, f.N, f.K, t.down, t.across, t.lanes, t.stages, flag(aligned))...)
	}
	return append(common, uint32(t.down))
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

// productShaders lists the table's shaders, and those that come before and after them.
func productShaders() []shader {
	list := []shader{{"stage", []string{tierMatrix}}, {"join", nil}}
	for _, k := range productKernels {
		if list = append(list, shader{k.shader, k.tiers}); k.conv != "" {
			list = append(list, shader{k.conv, k.tiers})
		}
	}
	return list
}
