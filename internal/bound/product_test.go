package bound

import (
	"math"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// kernel imitates one way to sum a product.
type kernel struct {
	lanes   int                   // sums that run side by side
	round   func(float64) float32 // of each partial sum
	narrow  bool                  // the factors round to f16
	dropped int                   // terms at the end
}

func nearest(v float64) float32 { return float32(v) }

func half(v float64) float32 { return tensor.F16.Round(float32(v)) }

func truncated(v float64) float32 {
	return float32(math.Float64frombits(math.Float64bits(v) &^ (1<<29 - 1)))
}

func (c kernel) run(t *testing.T, x, w *tensor.Tensor) *tensor.Tensor {
	var out []float32
	factor := nearest
	if c.narrow {
		factor = func(v float64) float32 { return half(v*256) / 256 }
	}
	for a := range slices.Chunk(slab.Floats(x), width(x)) {
		for b := range slices.Chunk(oracle.Must(slab.Exact(nil, w))(t), width(x)) {
			sums, total := make([]float32, c.lanes), float32(0)
			for i := range len(a) - c.dropped {
				sums[i%c.lanes] = c.round(float64(sums[i%c.lanes]) + float64(factor(float64(a[i])))*float64(factor(b[i])))
			}
			for _, sum := range sums {
				total += sum
			}
			out = append(out, total)
		}
	}
	return tensor.FromFloat32(out, x.Shape[0], w.Shape[0])
}

var staged = ir.Staging{Type: tensor.F16, Unit: 0x1p-8}

func TestTheProductsBoundsTellRoundingFromFaults(t *testing.T) {
	for _, k := range []int{1, 96, 576, 4096, 14336} {
		x := oracle.Seeded(1, 1, 4, k)
		for _, scheme := range []string{"f32", "e4m3,group=32", "int8,group=32,scale=f32", "int2"} {
			w := oracle.Must(quant.Quantize(oracle.Seeded(2, 1, 16, k), scheme, quant.MinMax))(t)
			for name, c := range map[string]struct {
				kernel
				declared ir.Staging
				right    bool
			}{
				"in order":                {kernel{lanes: 1, round: nearest}, ir.Staging{}, true},
				"in lanes":                {kernel{lanes: 32, round: nearest}, ir.Staging{}, true},
				"staged and truncated":    {kernel{lanes: 1, round: truncated, narrow: true}, staged, true},
				"f16 sums":                {kernel{lanes: 1, round: half}, ir.Staging{}, false},
				"f16 sums in lanes":       {kernel{lanes: 16, round: half}, ir.Staging{}, false},
				"staged, with f16 sums":   {kernel{lanes: 1, round: half, narrow: true}, staged, false},
				"a dropped term":          {kernel{lanes: 1, round: nearest, dropped: 1}, ir.Staging{}, false},
				"staged, a dropped term":  {kernel{lanes: 1, round: nearest, narrow: true, dropped: 1}, staged, false},
				"staging it did not tell": {kernel{lanes: 1, round: nearest, narrow: true}, ir.Staging{}, false},
			} {
				// One group a row is staged as it is, and long sums may err as much as staging does.
				if c.narrow && (k == 1 || c.declared != staged && k > 576) {
					continue
				}
				if err := Check(ir.Linear{}, c.declared, []*tensor.Tensor{x, w}, c.run(t, x, w)); (err == nil) != c.right {
					t.Errorf("%s, K=%d, %s: got %v", scheme, k, name, err)
				}
			}
		}
	}
}

// Equal terms all round the same way, and terms that cancel late leave large partial sums.
func TestOrderlyDataRaisesNoAlarm(t *testing.T) {
	const k = 14336
	for _, value := range []float32{0.1, 0.3, 1 + 0x1p-10, 1.7} {
		x, w := slices.Repeat([]float32{value}, k), slices.Repeat([]float32{0.75}, 2*k)
		for i := range k / 2 {
			w[i] = -w[i]
		}
		in := []*tensor.Tensor{tensor.FromFloat32(x, 1, k), tensor.FromFloat32(w, 2, k)}
		oracle.Must(0, Check(ir.Linear{}, ir.Staging{}, in, kernel{lanes: 1, round: nearest}.run(t, in[0], in[1])))(t)
		oracle.Must(0, Check(ir.Linear{}, staged, in, kernel{lanes: 1, round: truncated, narrow: true}.run(t, in[0], in[1])))(t)
	}
}

func TestALargeResidualHidesNoFault(t *testing.T) {
	op, residual := ir.Linear{Residual: true}, tensor.FromFloat32([]float32{30000, 30000}, 1, 2)
	in := []*tensor.Tensor{oracle.Seeded(1, 1, 1, 1536), oracle.Seeded(2, 0x1p-5, 2, 1536), residual}
	got := oracle.Must(reference.Eval(op, in))(t)
	oracle.Must(0, Check(op, ir.Staging{}, in, got))(t)
	slab.Floats(got)[1] += 0.05
	oracle.Refused(t, Check(op, ir.Staging{}, in, got), "element 1 is")
}

// Each weight here is 3 × 0.3333 − 1, far smaller than either part.
func TestOffsetsMayBeSummedApart(t *testing.T) {
	const k, scale = 64, 0.3333
	w := oracle.Must(tensor.New(tensor.Format{Code: tensor.Int8, Scale: tensor.F32, Model: tensor.F32, Shift: tensor.Offset}, 1, k))(t)
	w.Data = slices.Repeat([]byte{128 + 3}, k)
	w.Scales, w.Zeros = tensor.FromFloat32([]float32{scale}).Data, tensor.FromFloat32([]float32{-1}).Data
	x := tensor.FromFloat32(slices.Repeat([]float32{1.75}, k), 1, k)
	check := func(staging ir.Staging, y float32) error {
		return Check(ir.Linear{}, staging, []*tensor.Tensor{x, w}, tensor.FromFloat32([]float32{y}, 1, 1))
	}
	sum, s := float32(1.75*k), float32(scale)
	apart, narrowed := float32(3*sum*s)-sum, sum*toElevenBits(float32(3*s)-1)
	oracle.Must(0, check(ir.Staging{}, apart))(t)
	oracle.Refused(t, check(ir.Staging{}, apart+0.002), "element 0 is")
	oracle.Must(0, check(staged, narrowed))(t)
	oracle.Refused(t, check(staged, apart), "element 0 is")
}

func TestStagingMayFlushOnlyWhatUnderflows(t *testing.T) {
	w := tensor.FromFloat32([]float32{0, 1}, 1, 2)
	for small, right := range map[float32]bool{0x1p-29: true, 0x1p-27: false} {
		in := []*tensor.Tensor{tensor.FromFloat32([]float32{1, small}, 1, 2), w}
		if err := Check(ir.Linear{}, staged, in, tensor.FromFloat32([]float32{0}, 1, 1)); (err == nil) != right {
			t.Errorf("flushing %v beside 1 gave %v", small, err)
		}
	}
}
