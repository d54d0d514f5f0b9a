package conformance

import (
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// faults replays what has gone wrong in other runtimes. Products run as a matrix-vector and as a GEMM.
func (s *suite) faults() {
	for _, m := range []int{2, 17} {
		s.add(fmt.Sprint("accumulator/", m), func(t *trial) { accumulator(t, m) })
		s.add(fmt.Sprint("staging/", m), func(t *trial) { staging(t, m) })
		s.add(fmt.Sprint("zero scale/", m), func(t *trial) { zeroScale(t, m) })
		s.add(fmt.Sprint("integer extremes/", m), func(t *trial) { integerExtremes(t, m) })
		s.add(fmt.Sprint("beyond int32/", m), func(t *trial) { beyondInt32(t, m) })
		s.add(fmt.Sprint("every float8 code/", m), func(t *trial) { everyCode(t, m) })
		s.add(fmt.Sprint("NaN input/", m), func(t *trial) { nanInput(t, m) })
		s.add(fmt.Sprint("infinite input/", m), func(t *trial) { infiniteInput(t, m) })
	}
	s.add("small terms", func(t *trial) { smallTerms(t, tensor.E4M3) })
	s.add("shared input", sharedInput)
	s.add("saturation", saturation)
	s.add("tanh", tanh)
	s.add("batch dependence", s.batchDependence)
	s.add("race", s.race)
	int4 := symmetric(tensor.Int4, byGroup(32))
	s.product(product{x: dynamic(tensor.Int8, byRow), w: int4, m: 256, n: 128, k: 128})
	s.product(product{x: ir.Float, w: int4, m: 150, n: 16, k: 1024})
	s.product(product{x: ir.Float, w: symmetric(tensor.E4M3, byRow), m: 512, n: 576, k: 576})
}

// unscaled returns rows of one code, with a scale of 1.
func unscaled(t *trial, code tensor.DType, value byte, rows, cols int) *tensor.Tensor {
	w := must(tensor.New(symmetric(code, byRow), rows, cols))(t)
	w.Data, w.Scales = slices.Repeat([]byte{value}, len(w.Data)), codec.Bytes(filled(rows, 1))
	return w
}

func expectAll(t *trial, got []float32, want float32, within float64) {
	t.expect(got, filled(len(got), want), func(int) float64 { return within * math.Abs(float64(want)) })
}

const e4m3One = 0x38

func accumulator(t *trial, m int) {
	longSum(t, m, unscaled(t, tensor.E4M3, e4m3One, 3, 4096))
	longSum(t, m, unscaled(t, tensor.Int8, 1, 3, 4096))
	subgroupSum(t, m)
}

// longSum would overflow an f16 accumulator. The weights are rows of 4,096 ones.
func longSum(t *trial, m int, w *tensor.Tensor) {
	b := t.bench()
	expectAll(t, b.check(b.Add("y", ir.Linear{}, b.input("x", "m", filled(m*4096, 32), 4096), b.param("w", w))), 131072, 0)
}

// Float8Cases are the scaled products that float8 matrices take, on short rows and long.
func Float8Cases() []Case {
	s := &suite{}
	s.group("float8", func() {
		for _, code := range []tensor.DType{tensor.E4M3, tensor.E5M2} {
			for _, k := range []int{288, 4096} {
				s.product(product{x: symmetric(code, byRow), w: symmetric(code, byRow), m: 33, n: 70, k: k, constant: true})
			}
			s.add(fmt.Sprint("small terms/", code), func(t *trial) { smallTerms(t, code) })
		}
	})
	return s.cases
}

// smallTerms would lose what follows a large term in a sum with fewer bits than f32, as some float8 matrix units have.
// Every row is 256 and then eighths, so every partial sum fits f32 and any order gives the same.
func smallTerms(t *trial, code tensor.DType) {
	const m, n, k = 33, 70, 4096
	large, eighth := byte(0x78), byte(0x20)
	if code == tensor.E5M2 {
		large, eighth = 0x5C, 0x30
	}
	rows := func(count int) *tensor.Tensor {
		all := unscaled(t, code, eighth, count, k)
		for r := range count {
			all.Data[r*k] = large
		}
		return all
	}
	b := t.bench()
	expectAll(t, b.check(b.Add("y", ir.Linear{}, b.param("x", rows(m)), b.param("w", rows(n)))), 65536+(k-1)/64.0, 0)
}

// sharedInput would go wrong if what a kernel keeps of x for the next product were overwritten, or used for another x.
func sharedInput(t *trial) {
	const m, k = 20, 64
	b, rng := t.bench(), seeded(m)
	linear := func(name string, x *ir.Node) *ir.Node {
		return b.Add(name, ir.Linear{}, x, b.packed(name+".weight", symmetric(tensor.E4M3, byRow), normal(rng, k, k), k))
	}
	x := b.input("x", "m", normal(rng, m, k), k)
	b.check(linear("third", linear("second", linear("first", x))), linear("again", x))
}

// subgroupSum would drop or repeat terms if a kernel trusted an advertised subgroup size that is not the real one.
func subgroupSum(t *trial, m int) {
	b, ramp := t.bench(), make([]float32, m*1000)
	for i := range ramp {
		ramp[i] = float32(i%1000 + 1)
	}
	expectAll(t, b.check(b.Add("y", ir.Linear{}, b.input("x", "m", ramp, 1000), b.param("w", unscaled(t, tensor.Int8, 1, 3, 1000)))), 500500, 0)
}

// overflowingStage has an input beyond f16.
func overflowingStage(t *trial, m int) {
	b, x := t.bench(), make([]float32, m*64)
	for r := range m {
		x[r*64+r] = 1e5
	}
	got := b.check(b.Add("y", ir.Linear{}, b.input("x", "m", x, 64), b.param("w", unscaled(t, tensor.E4M3, 0x08, 3, 64))))
	if b.staged {
		expectAll(t, got, 1562.5, 0x1p-11)
	} else {
		expectAll(t, got, 1562.5, 0)
	}
}

func staging(t *trial, m int) {
	overflowingStage(t, m)
	for _, block := range []tensor.Block{byRow, byGroup(32)} {
		b := t.bench()
		x := b.activation(dynamic(tensor.Int8, block), filled(m*32, 3000), 32)
		expectAll(t, b.check(b.Add("y", ir.Linear{}, x, b.param("w", unscaled(t, tensor.Int8, 1, 3, 32)))), 96000, 0x1p-20)
	}
}

func zeroScale(t *trial, m int) {
	const n, k = 136, 256
	int4 := format(tensor.Int4, byGroup(32), tensor.ZeroPoint, tensor.BF16, tensor.BF16)
	for _, f := range [][2]tensor.Format{
		{ir.Float, int4},
		{dynamic(tensor.Int8, byGroup(32)), int4},
		{dynamic(tensor.Int8, byRow), symmetric(tensor.Int8, byRow)},
		{dynamic(tensor.E4M3, byGroup(128)), symmetric(tensor.E4M3, tensor.Block{Rows: 128, Cols: 128})},
	} {
		b, rng := t.bench(), seeded(m)
		x, w := normal(rng, m, k), normal(rng, n, k)
		clear(x[k : 2*k])
		clear(w[130*k : 131*k])
		for r := range 128 {
			clear(w[r*k:][:128])
		}
		got := b.check(b.Add("y", ir.Linear{}, b.activation(f[0], x, k), b.packed("w", f[1], w, k)))
		for i, y := range got {
			if zero := i/n == 1 || i%n == 130; zero && y != 0 {
				t.failf("%v: element %d is %v, want 0", f, i, y)
			}
		}
	}
}

// integerExtremes would saturate a 16-bit sum of two products.
func integerExtremes(t *trial, m int) {
	b := t.bench()
	x := b.activation(dynamic(tensor.Int8, byRow), filled(m*64, 255), 64)
	expectAll(t, b.check(b.Add("y", ir.Linear{}, x, b.param("w", unscaled(t, tensor.Int8, 127, 3, 64)))), 2072640, 0)

	b = t.bench()
	x = b.param("x", unscaled(t, tensor.Int8, 0x80, m, 64))
	expectAll(t, b.check(b.Add("y", ir.Linear{}, x, b.param("w", unscaled(t, tensor.Int8, 0x80, 3, 64)))), 1048576, 0)

	b = t.bench()
	x = b.activation(dynamic(tensor.Int8, byGroup(32)), filled(m*64, -127), 64)
	expectAll(t, b.check(b.Add("y", ir.Linear{}, x, b.param("w", unscaled(t, tensor.Int8, 0x80, 3, 64)))), 1040384, 0)
}

// beyondInt32 would overflow an integer sum that ran the length of a row.
func beyondInt32(t *trial, m int) {
	const long = 1 << 17
	b := t.bench()
	x := b.activation(dynamic(tensor.Int8, byRow), filled(m*long, 255), long)
	expectAll(t, b.check(b.Add("y", ir.Linear{}, x, b.param("w", unscaled(t, tensor.Int8, 0x80, 1, long)))), -255*128*long, 0)
}

// everyCode decodes all 256 codes through a lookup and through a product.
func everyCode(t *trial, m int) {
	for _, code := range []tensor.DType{tensor.E4M3, tensor.E5M2} {
		b, w, ids := t.bench(), unscaled(t, code, 0, 256, 32), make([]int32, 256)
		for i := range ids {
			ids[i], w.Data[i*32+i%32] = int32(i), byte(i)
		}
		table := b.param("w", w)
		y := b.Add("y", ir.Linear{}, b.input("x", "m", filled(m*32, 1), 32), table)
		got := b.check(y, b.Add("rows", ir.Embedding{}, table, b.indices("ids", "i", ids)))
		want := must((&tensor.Tensor{Shape: []int{256}, Format: tensor.Format{Code: code}, Data: iota256()}).Float32())(t)
		t.expect(got[:256], want, func(int) float64 { return 0 })
	}
}

func iota256() []byte {
	all := make([]byte, 256)
	for i := range all {
		all[i] = byte(i)
	}
	return all
}

// nanInput checks that a NaN poisons its own token and no other.
func nanInput(t *trial, m int) {
	for _, f := range activations[:4] {
		b, rng := t.bench(), seeded(m)
		x := normal(rng, m, 64)
		x[64+40] = float32(math.NaN())
		got := b.check(b.Add("y", ir.Linear{}, b.activation(f, x, 64), b.packed("w", symmetric(tensor.Int8, byRow), normal(rng, 3, 64), 64)))
		for i, y := range got {
			if math.IsNaN(float64(y)) != (i/3 == 1) {
				t.failf("%v: element %d is %v", f, i, y)
			}
		}
	}
}

func infiniteInput(t *trial, m int) {
	b, x := t.bench(), filled(m*64, 1)
	x[0] = float32(math.Inf(1))
	got := b.check(b.Add("y", ir.Linear{}, b.input("x", "m", x, 64), b.param("w", unscaled(t, tensor.Int8, 1, 1, 64))))
	t.expect(got[:2], []float32{x[0], 64}, nil)
}

// saturation pins the device's own float8 encoder at its ties: a largest value of 448 makes the scale 1.
func saturation(t *trial) {
	b, x := t.bench(), []float32{448, -448, 17, 19, 0x1p-10, 0x3p-10}
	identity := unscaled(t, tensor.E4M3, 0, len(x), len(x))
	for i := range x {
		identity.Data[i*len(x)+i] = e4m3One
	}
	got := b.check(b.Add("y", ir.Linear{}, b.activation(dynamic(tensor.E4M3, byRow), x, len(x)), b.param("w", identity)))
	t.expect(got, []float32{448, -448, 16, 20, 0, 0x1p-8}, nil)
}

func tanh(t *trial) {
	x := []float32{-13.24, 20.625, 1e4, -1e4, 0, 1e15, -1e15, 89, -89}
	for op, want := range map[ir.Activate][]float32{
		{Function: ir.GELU}:             {0, 20.625, 1e4, 0, 0, 1e15, 0, 89, 0},
		{Function: ir.SiLU}:             {-2.3543e-5, 20.625, 1e4, 0, 0, 1e15, 0, 89, 0},
		{Function: ir.SoftCap, Cap: .5}: {-.5, .5, .5, -.5, 0, .5, -.5, .5, -.5},
	} {
		b := t.bench()
		got := b.check(b.Add("y", op, b.input("x", "m", x, len(x))))
		t.expect(got, want, func(i int) float64 { return 1e-6 * max(1, math.Abs(float64(want[i]))) })
	}
}

// batchDependence runs 33 tokens whole, in sevens and singly. Each way is within bounds; on the CPU the bits agree too.
func (s *suite) batchDependence(t *trial) {
	const m, n, k = 33, 40, 416
	int4 := format(tensor.Int4, byGroup(32), tensor.ZeroPoint, tensor.BF16, tensor.BF16)
	formats := [][2]tensor.Format{{ir.Float, symmetric(tensor.E4M3, byRow)}, {dynamic(tensor.Int8, byGroup(32)), int4}}
	if s.BatchInvariant {
		formats = nil
		for _, x := range activations[:4] {
			for _, code := range codes {
				formats = append(formats, [2]tensor.Format{x, symmetric(code, byRow)}, [2]tensor.Format{x, format(code, byGroup(32), tensor.ZeroPoint, tensor.BF16, tensor.BF16)})
			}
		}
	}
	x, w := normal(seeded(1), m, k), normal(seeded(2), n, k)
	for _, f := range formats {
		var whole []float32
		for _, batch := range []int{m, 7, 1} {
			b := t.bench()
			b.compile(b.Add("y", ir.Linear{}, b.activation(f[0], x[:batch*k], k), b.packed("w", f[1], w, k)))
			got := b.verify()
			for part := range slices.Chunk(x[batch*k:], batch*k) {
				b.inputs["x"], b.sizes["m"] = codec.Bytes(part), len(part)/k
				got = append(got, b.run()...)
			}
			if whole == nil {
				whole = got
			} else if err := bound.Compare(got, whole, nil); err != nil && s.BatchInvariant {
				t.failf("%v in batches of %d: element %v", f, batch, err)
			}
		}
	}
}

func (s *suite) race(t *trial) {
	const m, k = 1500, 384
	b, repeats := t.bench(), 2
	if s.Full {
		repeats = 10
	}
	b.compile(b.Add("y", ir.Linear{}, b.input("x", "m", normal(seeded(1), m, k), k), b.packed("w", symmetric(tensor.E4M3, byRow), normal(seeded(2), k, k), k)))
	first := b.run()
	for range repeats {
		t.expect(b.run(), first, nil)
	}
}
