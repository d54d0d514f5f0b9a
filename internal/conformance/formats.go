package conformance

import (
	"fmt"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

var (
	byTensor = tensor.Block{}
	byRow    = tensor.Block{Rows: 1}

	codes = []tensor.DType{
		tensor.Int1, tensor.Int2, tensor.Int3, tensor.Int4, tensor.Int5, tensor.Int6, tensor.Int7, tensor.Int8,
		tensor.E4M3, tensor.E5M2, tensor.F16, tensor.BF16, tensor.F32,
	}
	blocks      = []tensor.Block{byTensor, byRow, byGroup(32), byGroup(128), byGroup(16), byGroup(7), {Rows: 32, Cols: 32}}
	floatTypes  = []tensor.DType{tensor.F32, tensor.F16, tensor.BF16}
	activations = []tensor.Format{
		ir.Float,
		dynamic(tensor.Int8, byRow),
		dynamic(tensor.Int8, byGroup(32)),
		dynamic(tensor.E4M3, byRow),
		dynamic(tensor.E5M2, tensor.Block{Rows: 32, Cols: 64}),
	}
)

func byGroup(n int) tensor.Block { return tensor.Block{Rows: 1, Cols: n} }

// format drops the options that a code does not have.
func format(code tensor.DType, block tensor.Block, shift tensor.Shift, scale, model tensor.DType) tensor.Format {
	if code.IsFloat() {
		return tensor.Format{Code: code}
	}
	if code.IsFloat8() {
		shift = tensor.Symmetric
	}
	return tensor.Format{Code: code, Block: block, Shift: shift, Scale: scale, Model: model}
}

func symmetric(code tensor.DType, block tensor.Block) tensor.Format {
	return format(code, block, tensor.Symmetric, tensor.F32, tensor.F32)
}

func dynamic(code tensor.DType, block tensor.Block) tensor.Format {
	f := symmetric(code, block)
	if code.IsInt() && block == byRow {
		f.Shift = tensor.ZeroPoint
	}
	return f
}

// activation declares x, quantized on the device unless the format is dense.
func (b *bench) activation(f tensor.Format, values []float32, cols int) *ir.Node {
	x := b.input("x", "m", values, cols)
	if f.Quantized() {
		return b.Add("x.quantized", ir.Quantize{Format: f}, x)
	}
	return x
}

// product is one Linear.
type product struct {
	x, w           tensor.Format
	m, n, k        int
	bias, residual bool
	// constant quantizes x on the host, which allows formats that no Quantize node makes.
	constant bool
	// synthetic draws w's planes at random, which allows formats that minmax cannot make.
	synthetic bool
	spare     int
}

func (s *suite) product(p product) {
	s.add(fmt.Sprintf("%v×%v/%dx%dx%d", p.x, p.w, p.m, p.n, p.k), func(t *trial) {
		b, rng := t.bench(), seeded(p.m, p.n, p.k)
		b.spare = p.spare
		var x *ir.Node
		if p.constant {
			x = b.packed("x", p.x, normal(rng, p.m, p.k), p.k)
		} else {
			x = b.activation(p.x, normal(rng, p.m, p.k), p.k)
		}
		in := []*ir.Node{x}
		if p.synthetic {
			in = append(in, b.param("w", must(Synthetic(p.w, p.n, p.k))(t)))
		} else {
			in = append(in, b.packed("w", p.w, normal(rng, p.n, p.k), p.k))
		}
		if p.bias {
			in = append(in, b.param("bias", tensor.FromFloat32(normal(rng, 1, p.n))))
		}
		y := b.Add("y", ir.Linear{Bias: p.bias}, in...)
		if p.residual {
			y = b.Add("sum", ir.Add{}, b.input("residual", "m", normal(rng, p.m, p.n), p.n), y)
		}
		b.check(y)
	})
}

// Product is a case of one Linear, with a bias and a residual.
func Product(x, w tensor.Format, m, n, k int) Case {
	s := &suite{}
	s.product(product{x: x, w: w, m: m, n: n, k: k, bias: true, residual: true})
	return s.cases[0]
}

func (s *suite) linear() {
	// Matrix-vector kernels serve the first list and GEMMs the second.
	ms := [2][]int{{1, 2, 5}, {31, 33, 65}}
	ns, ks := []int{1, 31, 33, 65, 136}, []int{1, 33, 64, 160, 288, 576}
	for _, c := range s.choices(4, len(codes), len(blocks), len(activations), 2, 2, 3, 3, len(ns), len(ks), 2, 2, 2) {
		s.product(product{
			w: format(codes[c[0]], blocks[c[1]], tensor.Shift(c[4]), floatTypes[c[5]], tensor.BF16), x: activations[c[2]],
			m: ms[c[3]][c[6]], n: ns[c[7]], k: ks[c[8]], bias: c[9] == 1, residual: c[10] == 1, spare: 3 * c[11],
		})
	}
	// The scaled matmul and the integer linear, on operands that both arrive quantized.
	eights := [][2]tensor.DType{
		{tensor.E4M3, tensor.E4M3}, {tensor.E4M3, tensor.E5M2}, {tensor.E5M2, tensor.E4M3}, {tensor.E5M2, tensor.E5M2}, {tensor.Int8, tensor.Int8},
	}
	scalings := []tensor.Block{byTensor, byRow, {Rows: 128, Cols: 128}, byGroup(24)}
	for _, c := range s.choices(4, len(eights), len(scalings), len(scalings), 2, 3, 2, 2) {
		s.product(product{
			x: format(eights[c[0]][0], scalings[c[1]], tensor.Shift(c[5]), floatTypes[c[4]], tensor.F32),
			w: symmetric(eights[c[0]][1], scalings[c[2]]),
			m: []int{3, 130}[c[3]], n: 132, k: 200, bias: c[6] == 1, constant: true,
		})
	}
}

// defaults covers the formats of the bare schemes, on long rows.
func (s *suite) defaults() {
	int4 := format(tensor.Int4, byGroup(32), tensor.ZeroPoint, tensor.BF16, tensor.BF16)
	for _, m := range []int{1, 19} {
		for _, p := range []product{
			{x: ir.Float, w: int4},
			{x: ir.Float, w: symmetric(tensor.E4M3, byRow)},
			{x: ir.Float, w: tensor.Format{Code: tensor.BF16}},
			{x: dynamic(tensor.Int8, byGroup(32)), w: int4},
			{x: dynamic(tensor.Int8, byGroup(32)), w: symmetric(tensor.Int8, byRow)},
			{x: dynamic(tensor.Int8, byRow), w: format(tensor.Int8, byRow, tensor.ZeroPoint, tensor.F32, tensor.F32)},
		} {
			p.m, p.n, p.k = m, 48, 2304
			s.product(p)
		}
	}
	s.product(product{x: dynamic(tensor.E4M3, byRow), w: symmetric(tensor.E4M3, byRow), m: 19, n: 48, k: 2304, bias: true, residual: true, spare: 3})
	// Enough tiles that a GPU picks its largest.
	s.product(product{x: dynamic(tensor.Int8, byRow), w: symmetric(tensor.Int4, byRow), m: 257, n: 1537, k: 64, bias: true})
	s.product(product{x: ir.Float, w: int4, m: 257, n: 1537, k: 64, residual: true})
}

// embedding also reads each table as a tied head, from the same buffer.
func (s *suite) embedding() {
	widths := []int{5, 128, 200}
	for _, c := range s.choices(3, len(codes), 3, 3, len(blocks), 2, len(widths)) {
		f, k := format(codes[c[0]], blocks[c[3]], tensor.Shift(c[4]), floatTypes[c[1]], floatTypes[c[2]]), widths[c[5]]
		s.table(f, k, c...)
	}
}

func (s *suite) table(f tensor.Format, k int, seed ...int) {
	s.add(fmt.Sprintf("%v,model=%v/%d", f, f.Model, k), func(t *trial) {
		b, values := t.bench(), normal(seeded(seed...), 70, k)
		for i := range k {
			values[3*k+i] *= 0x1p-11 // reaches the subnormals of f16
		}
		b.tied(b.packed("table", f, values, k), values[:k])
	})
}

// tied checks a table of 70 rows as an embedding, and as a head for the token x.
func (b *bench) tied(table *ir.Node, x []float32) {
	rows := b.Add("rows", ir.Embedding{}, table, b.indices("ids", "m", []int32{69, 0, 3, 33, 33}))
	b.check(rows, b.Add("head", ir.Linear{}, b.input("x", "t", x, len(x)), table))
	if len(b.buffers) != 1 {
		b.t.failf("a tied table took %d buffers", len(b.buffers))
	}
}

func (s *suite) quantize() {
	formats := append([]tensor.Format{
		symmetric(tensor.Int8, byRow), dynamic(tensor.Int8, byGroup(128)),
		dynamic(tensor.E4M3, byTensor), dynamic(tensor.E4M3, byGroup(128)), dynamic(tensor.E5M2, byRow),
	}, activations[1:]...)
	widths := []int{3, 96, 1001}
	for _, c := range s.choices(2, len(formats), len(widths)) {
		s.quantizer(formats[c[0]], widths[c[1]], c...)
	}
}

func (s *suite) quantizer(f tensor.Format, k int, seed ...int) {
	s.add(fmt.Sprintf("%v/%d", f, k), func(t *trial) {
		b, rng := t.bench(), seeded(seed...)
		values := normal(rng, 40, k)
		for i := range k {
			values[i] = 0
			values[k+i] = 1 + rng.Float32()
			values[2*k+i] = -7
			values[3*k+i] *= 1e-15
			values[4*k+i] *= 1e20
			values[5*k+i] = float32(127-i%255) - 0.5*float32(min(i, 1)) // ties, at a scale of 1
		}
		b.spare = 5
		x := b.activation(f, values, k).Inputs[0]
		b.check(b.Add("unused", ir.Add{}, x, x))
	})
}
