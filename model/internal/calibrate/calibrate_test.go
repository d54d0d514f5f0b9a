package calibrate

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

func newMachine(t *testing.T) *machine {
	device, err := runtime.Open(runtime.Options{Device: "cpu"})
	if err != nil {
		t.Fatal(err)
	}
	m := &machine{ctx: t.Context(), device: device}
	t.Cleanup(func() { device.Close() })
	return m
}

// See tools/oracles/gptq_cases.py.
func TestCodesAreThoseOfPlainGPTQ(t *testing.T) {
	f, err := safetensors.Open(testenv.Data(t, "numerics/gptq.safetensors"))
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	read := func(name string) matrix {
		stored, _ := f.Tensor(name)
		values := make([]float32, len(stored.Data))
		for i, v := range codec.View[int8](stored.Data) {
			values[i] = float32(v)
		}
		return wrap(values, stored.Shape[1])
	}
	x, w, want := read("inputs"), read("weights"), read("codes")
	scales, _ := f.Tensor("scales")
	got, err := tensor.New(tensor.Format{Code: tensor.Int4, Scale: tensor.F32, Model: tensor.F32, Block: tensor.Block{Rows: 1, Cols: 40}}, w.rows, w.cols)
	if err != nil {
		t.Fatal(err)
	}
	copy(got.Scales, scales.Data)

	m := newMachine(t)
	if m.recode(got, w, m.hessian(x, 0.05)); m.err != nil {
		t.Fatal(m.err)
	}
	codes, _, _, _ := got.Unpack()
	for i, code := range codes {
		if float32(code) != want.data[i] {
			t.Fatalf("row %d, column %d has the code %v, want %v", i/w.cols, i%w.cols, code, want.data[i])
		}
	}
}

func TestDegenerateInputsStillFactor(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for name, value := range map[string]func(token, column int) float32{
		"zeros":         func(int, int) float32 { return 0 },
		"equal columns": func(token, _ int) float32 { return float32(token) },
		"dead columns":  func(_, column int) float32 { return float32(column/90) * random.Float32() },
		"huge columns":  func(_, column int) float32 { return random.Float32() + 1e6*float32(column/98) },
	} {
		x, m := newMatrix(7, 100), newMachine(t)
		for i := range x.data {
			x.data[i] = value(i/x.cols, i%x.cols)
		}
		h := m.hessian(x, damping(x))
		if total := float64(sum(h.costs)); m.err != nil || !(total > 0) || math.IsInf(total, 0) {
			t.Errorf("%s: the costs sum to %v, with error %v", name, total, m.err)
		}
		x.data[3] = float32(math.Inf(1))
		if m.hessian(x, 0.01); m.err == nil {
			t.Errorf("%s: an infinite input gave no error", name)
		}
	}
}

func TestAllocateSpendsBytesWhereTheySaveMost(t *testing.T) {
	options := func(sensitivity float64) (list []Option) {
		for bits := 2; bits <= 8; bits++ {
			list = append(list, Option{tensor.Format{Code: tensor.DType(bits)}, int64(100 * bits), sensitivity / math.Pow(4, float64(bits))})
		}
		return list
	}
	// Each bit divides a loss by 4, so the best widths differ by log₄ of the sensitivities.
	for budget, want := range map[int64][3]int{600: {2, 2, 2}, 1299: {3, 4, 5}, 1500: {4, 5, 6}, 9999: {8, 8, 8}} {
		for i, o := range Allocate([][]Option{options(1), options(4), options(16)}, budget) {
			if o.Format.Code.Bits() != want[i] {
				t.Errorf("a budget of %d gives matrix %d %v, want %v", budget, i, o.Format.Code, want)
			}
		}
	}
}
