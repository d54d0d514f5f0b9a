package tensor_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

var f32 = tensor.Format{Code: tensor.F32}

func quantized(code tensor.DType, rows, cols int, shift tensor.Shift) tensor.Format {
	return tensor.Format{Code: code, Scale: tensor.F32, Model: tensor.F32, Block: tensor.Block{Rows: rows, Cols: cols}, Shift: shift}
}

func TestValuesFollowTheFormatsEquation(t *testing.T) {
	// Rows of int4 codes {1, −2, 7}, {−8, 0, 3} and {−1, 4, 5}, in 2×2 blocks that are partial at both edges.
	q := &tensor.Tensor{
		Shape: []int{3, 3}, Format: quantized(tensor.Int4, 2, 2, tensor.ZeroPoint),
		Data:   []byte{0xE1, 0x07, 0x08, 0x03, 0x4F, 0x05},
		Scales: codec.Bytes([]float32{1, 10, 100, 257}), Zeros: codec.Bytes([]int8{0, 1, -1, 4}),
	}
	want := []float32{1, -2, 60, -8, 0, 20, 0, 500, 257}
	oracle.Must(0, bound.Compare(oracle.Must(q.Float32())(t), want, nil))(t)
	q.Format.Model, want[8] = tensor.BF16, 256
	oracle.Must(0, bound.Compare(oracle.Must(q.Float32())(t), want, nil))(t)
}

func TestCodesAreReallyPacked(t *testing.T) {
	for code := tensor.Int1; code <= tensor.Int8; code++ {
		l := oracle.Must(quantized(code, 1, 32, tensor.ZeroPoint).Layout(131, 4096))(t)
		if want := 131 * 128 * (4*code.Bits() + 4 + 1); l.Bytes() != want {
			t.Errorf("%v takes %d bytes, want %d", code, l.Bytes(), want)
		}
	}
}

func TestASliceHoldsTheSameValuesAsItsRows(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		f := quantized(tensor.Int1+tensor.DType(rng.IntN(10)), rng.IntN(5), rng.IntN(12), tensor.Symmetric)
		if f.Code.IsInt() {
			f.Shift = tensor.Shift(rng.IntN(2))
		}
		if f.Scale = tensor.F16 + tensor.DType(rng.IntN(3)); rng.IntN(5) == 0 {
			f = tensor.Format{Code: f.Scale}
		}
		whole := oracle.Must(tensor.New(f, 1+rng.IntN(3), 1+rng.IntN(4), 1+rng.IntN(20)))(t)
		for _, plane := range [][]byte{whole.Data, whole.Scales, whole.Zeros} {
			for i := range plane {
				plane[i] = byte(rng.Uint32())
			}
		}
		l, values := oracle.Must(whole.Layout())(t), oracle.Must(whole.Float32())(t)
		lo := rng.IntN(l.Rows)
		hi := lo + 1 + rng.IntN(l.Rows-lo)
		part, err := whole.ReadRows(lo, hi)
		if l.Grid.Rows > 1 && lo%l.Block.Rows != 0 {
			oracle.Refused(t, err, "inside a block")
			continue
		}
		got := oracle.Must(oracle.Must(part, err)(t).Float32())(t)
		if err := bound.Compare(got, values[lo*l.Cols:hi*l.Cols], nil); err != nil {
			t.Fatalf("rows %d to %d of %v %v: element %v", lo, hi, f, whole.Shape, err)
		}
		if &part.Data[0] != &whole.Data[lo*l.RowBytes] || cap(part.Data) != len(part.Data) {
			t.Fatal("a slice must share its own rows and be unable to grow into the next")
		}
	}
}

func TestCastIsPlain(t *testing.T) {
	x, inf := tensor.FromFloat32([]float32{1 + 3*0x1p-11, 17, 1e5, -0x1p-10}, 2, 2), float32(math.Inf(1))
	for to, want := range map[tensor.DType][]float32{
		tensor.F32:  {1 + 3*0x1p-11, 17, 1e5, -0x1p-10},
		tensor.F16:  {1 + 0x1p-9, 17, inf, -0x1p-10},
		tensor.BF16: {1, 17, 99840, -0x1p-10},
		tensor.E4M3: {1, 16, 448, 0},
		tensor.E5M2: {1, 16, inf, -0x1p-10},
	} {
		cast := oracle.Must(x.Cast(to))(t)
		if got := oracle.Must(cast.Float32())(t); !slices.Equal(got, want) || !slices.Equal(cast.Shape, x.Shape) {
			t.Errorf("%v: got %v of shape %v, want %v", to, got, cast.Shape, want)
		}
	}
}

func TestImpossibleFormatsAreRefused(t *testing.T) {
	for want, f := range map[string]tensor.Format{
		"no known code type (none)": {},
		"DType(99)":                 {Code: 99},
		"f16 codes are dense":       {Code: tensor.F16, Scale: tensor.F32},
		"int4 scales must be":       {Code: tensor.Int4, Block: tensor.Block{Rows: 1}},
		"model type":                {Code: tensor.Int4, Scale: tensor.F16},
		"negative block":            quantized(tensor.Int4, 1, -32, tensor.Symmetric),
		"unknown shift 9":           quantized(tensor.Int4, 1, 0, 9),
		"e4m3 codes have no zero":   quantized(tensor.E4M3, 1, 0, tensor.ZeroPoint),
	} {
		_, err := tensor.New(f, 2, 2)
		oracle.Refused(t, err, want)
	}
}

func second[T any](_ T, err error) error { return err }

func TestMisuseIsAnError(t *testing.T) {
	x := tensor.FromFloat32(make([]float32, 6), 2, 3)
	oracle.Refused(t, second(tensor.New(f32, 2, -1)), "axis 1", "-1")
	oracle.Refused(t, second(tensor.New(f32, 1<<32, 1<<32)), "axis 1", "impossible")
	oracle.Refused(t, second(x.Cast(tensor.Int8)), "int8", "quant")
	oracle.Refused(t, second(x.Int32()), "f32, not int32")
	for _, rows := range [][2]int{{-1, 1}, {2, 1}, {0, 3}} {
		oracle.Refused(t, second(x.ReadRows(rows[0], rows[1])), "outside a tensor of 2 rows")
	}
	for want, bad := range map[string]*tensor.Tensor{
		"nil": nil, "no known code type": {}, "[2 3] needs 24 bytes": tensor.FromFloat32(make([]float32, 5), 2, 3),
	} {
		bad.Describe()
		for _, err := range []error{second(bad.Float32()), second(bad.Int32()), second(bad.Cast(tensor.F16)), second(bad.ReadRows(0, 1))} {
			oracle.Refused(t, err, want)
		}
	}
}

func TestOffsetsSharedScalesAndTheTable(t *testing.T) {
	// Two groups of two int4 codes, in one record: the scale is 0.5 × (3, −2), and the offset −0.25 × (4, 1).
	two := &tensor.Tensor{
		Shape: []int{1, 4}, Format: tensor.Format{Code: tensor.Int4, Scale: tensor.F16, Model: tensor.F32, Block: tensor.Block{Rows: 1, Cols: 2}, Shift: tensor.Offset, Super: 8},
		Data: []byte{0x78, 0xF0}, Scales: []byte{0x00, 0x38, 3, 0xFE, 0, 0, 0, 0, 0, 0}, Zeros: []byte{0x00, 0xB4, 4, 1, 0, 0, 0, 0, 0, 0},
	}
	table := &tensor.Tensor{
		Shape: []int{1, 4}, Format: tensor.Format{Code: tensor.NL4, Scale: tensor.BF16, Model: tensor.F32, Block: tensor.Block{Rows: 1}},
		Data: []byte{0xF0, 0x87}, Scales: []byte{0x00, 0x40},
	}
	for m, want := range map[*tensor.Tensor][]float32{two: {-1, 21.5, -8.25, -7.25}, table: {-254, 226, -20, 2}} {
		part, err := m.ReadRows(0, 1)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := part.Float32(); err != nil || !slices.Equal(got, want) {
			t.Errorf("%v gave %v, %v", m.Format, got, err)
		}
	}
}
