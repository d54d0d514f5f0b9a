package gpu

import (
	"bytes"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

func grouped(code tensor.DType, group int, shift tensor.Shift, super int) tensor.Format {
	return tensor.Format{Code: code, Scale: tensor.F16, Model: tensor.F32, Block: tensor.Block{Rows: 1, Cols: group}, Shift: shift, Super: super}
}

func laidOut(t *testing.T, f tensor.Format, use ir.Use, rows, cols int) planes {
	t.Helper()
	l, err := f.Layout(rows, cols)
	check(t, err)
	return card().planesOf(f, l, use)
}

func TestPublishedFormatsStayPackedAndTakeTheFastKernels(t *testing.T) {
	const n, k = 2048, 768
	quantized := grouped(tensor.Int8, chunk, tensor.Symmetric, 0)
	for _, f := range []tensor.Format{
		grouped(tensor.Int2, 16, tensor.Offset, 16), grouped(tensor.Int3, 16, tensor.Symmetric, 16),
		grouped(tensor.Int4, 32, tensor.Offset, 8), grouped(tensor.Int5, 32, tensor.Offset, 8), grouped(tensor.Int6, 16, tensor.Symmetric, 16),
		grouped(tensor.Int4, 32, tensor.Offset, 0), grouped(tensor.Int5, 192, tensor.Offset, 0), grouped(tensor.NL4, 32, tensor.Symmetric, 0),
	} {
		w := laidOut(t, f, ir.Weights, n, k)
		if 100*w.bytes > 101*w.host.Bytes() || w.fine() {
			t.Errorf("%v takes %d bytes for %d, and fine is %v", f, w.bytes, w.host.Bytes(), w.fine())
		}
		for _, c := range []struct {
			x    tensor.Format
			m    int
			want string
		}{{quantized, 64, "gemm_int_dot"}, {ir.Float, 64, "matrix"}} {
			p := product{x: laidOut(t, c.x, ir.Plain, c.m, k), w: w, m: c.m, n: n, k: k}
			if got := card().productKernel(p).shader; got != c.want {
				t.Errorf("%d tokens of %v × %v take %s, want %s", c.m, c.x, f, got, c.want)
			}
		}
	}
}

// A kernel reads a fourth group here. Were its scale large, the staged weights would overflow and give 0 × ∞.
func TestARecordsPaddingBecomesZero(t *testing.T) {
	w, err := tensor.New(grouped(tensor.Int2, 16, tensor.Offset, 8), 1, 48)
	check(t, err)
	w.Scales, w.Zeros = []byte{10, 11, 1, 2, 3, 99, 99, 99, 99, 99}, []byte{20, 21, 4, 5, 6, 99, 99, 99, 99, 99}
	want := append([]byte{10, 11, 20, 21, 1, 4, 2, 5, 3, 6}, make([]byte, 10)...)
	if _, got := laidOut(t, w.Format, ir.Weights, 1, 48).pack(w); !bytes.Equal(got, want) {
		t.Errorf("the blocks are %v, want %v", got, want)
	}
}
