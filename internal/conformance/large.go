package conformance

import (
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// large outgrows 65,535 workgroups an axis and 128 MiB a binding. Its values are small integers, so results are exact.
func (s *suite) large() {
	s.add("table and tied head", func(t *trial) {
		const n, k = 151936, 1024
		w := unscaled(t, tensor.Int8, 0, n, k)
		scales, want := codec.View[float32](w.Scales), make([]float32, n)
		for r := range n {
			w.Data[r*k+r%k], scales[r] = byte(1+r%127), float32(1+r%5)
			want[r] = float32((1+r%127)*(1+r%5) + r%3)
		}
		bias := make([]float32, n)
		for r := range bias {
			bias[r] = float32(r % 3)
		}
		for _, m := range []int{1, 9} {
			b := t.bench()
			table := b.param("table", w)
			b.compile(b.Add("head", ir.Linear{Bias: true}, b.input("x", "m", filled(m*k, 1), k), table, b.param("bias", tensor.FromFloat32(bias))))
			t.expect(b.run()[(m-1)*n:], want, nil)
		}
		b := t.bench()
		b.check(b.Add("rows", ir.Embedding{}, b.param("table", w), b.indices("ids", "m", []int32{n - 1, 0, 131071, 131072, 70000})))
	})
	s.add("elements", func(t *trial) {
		const m, k = 131584, 256 // 33,685,504 elements
		b, values := t.bench(), make([]float32, m*k)
		for i := range values {
			values[i] = float32(i % 251)
		}
		x := b.input("x", "m", values, k)
		b.compile(b.Add("sum", ir.Add{}, x, x))
		for i, y := range b.run() {
			if y != 2*values[i] {
				t.failf("element %d is %v, want %v", i, y, 2*values[i])
			}
		}

		b = t.bench()
		x = b.Add("quantized", ir.Quantize{Format: dynamic(tensor.Int8, byRow)}, b.input("x", "m", values, k))
		for r := range m {
			values[r*k] = 255 // makes each row's scale 1
		}
		b.compile(b.Add("y", ir.Linear{}, x, b.param("w", unscaled(t, tensor.Int8, 1, 1, k))))
		for r, y := range b.run() {
			var want float32
			for _, v := range values[r*k:][:k] {
				want += v
			}
			if y != want {
				t.failf("row %d sums to %v, want %v", r, y, want)
			}
		}
	})
}
