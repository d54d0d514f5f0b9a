package quant_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

// whole quantizes in one piece, with none of the package's slicing.
func whole(t *testing.T, src *tensor.Tensor, f tensor.Format) []float32 {
	if f == src.Format {
		return oracle.Must(src.Float32())(t)
	}
	if !f.Quantized() {
		return oracle.Must(oracle.Must(src.Cast(f.Code))(t).Float32())(t)
	}
	q := oracle.Must(minmax.Rule{Format: f}.Quantize(oracle.Must(src.Float32())(t), src.Shape, nil))(t)
	return oracle.Must(q.Float32())(t)
}

func TestLazyReadsEqualAWholeRead(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for i := range 400 {
		rows, cols := 1+rng.IntN(12), 1+rng.IntN(70)
		if i%40 == 0 {
			rows, cols = 1100, 1001 // several pieces, and several goroutines in each
		}
		src := oracle.Must(quant.Quantize(oracle.Seeded(uint64(i), 1, rows, cols), pick(rng, "f32", "bf16", "fp8,block=5"), quant.MinMax))(t)
		scheme := strings.Join(someScheme(rng), ",")
		if i == 0 {
			scheme = "int4,tensor"
		}
		f := parse(t, scheme).ForMethod(quant.MinMax).WeightFormat(src.Format)
		want, lazy := whole(t, src, f), oracle.Must(quant.Lazy(src, f, quant.MinMax))(t)
		lo := rng.IntN(rows)
		if f.Block.Rows > 0 && f.Block.Rows < rows {
			lo -= lo % f.Block.Rows
		}
		hi := lo + rng.IntN(rows-lo+1)
		part := oracle.Must(oracle.Must(lazy.ReadRows(lo, hi))(t).Float32())(t)
		if err := bound.Compare(part, want[lo*cols:hi*cols], nil); err != nil {
			t.Fatalf("rows %d to %d of %v %v as %v: element %v", lo, hi, src.Format, src.Shape, f, err)
		}
		all := oracle.Must(oracle.Must(quant.Quantize(src, scheme, quant.MinMax))(t).Float32())(t)
		if err := bound.Compare(all, want, nil); err != nil {
			t.Fatalf("%v %v as %v: element %v", src.Format, src.Shape, f, err)
		}
	}
}

type counting struct {
	*tensor.Tensor
	rows atomic.Int64
}

func (c *counting) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	c.rows.Add(int64(hi - lo))
	return c.Tensor.ReadRows(lo, hi)
}

func TestLazyReadsOnlyWhatItNeeds(t *testing.T) {
	for scheme, want := range map[string]int64{"int4": 6, "f16": 6, "fp8,block=10": 20, "fp8,tensor": 106} {
		src := &counting{Tensor: oracle.Seeded(1, 1, 100, 64)}
		lazy := oracle.Must(quant.Lazy(src, parse(t, scheme).WeightFormat(src.Format), quant.MinMax))(t)
		oracle.Must(lazy.ReadRows(10, 13))(t)
		oracle.Must(lazy.ReadRows(50, 53))(t)
		if got := src.rows.Load(); got != want {
			t.Errorf("%s read %d rows, want %d", scheme, got, want)
		}
	}
}

// torchao has no partial groups, so this checks them against what rounding to the nearest code guarantees.
func TestIntegerErrorIsHalfAStepAtAnyWidth(t *testing.T) {
	for bits := 1; bits <= 8; bits++ {
		for _, options := range []string{"group=32,asym", "group=7,sym", "block=3,asym", "tensor,sym"} {
			src := oracle.Seeded(uint64(bits), 1, 5, 45)
			q := oracle.Must(quant.Quantize(src, fmt.Sprintf("int%d,%s", bits, options), quant.MinMax))(t)
			l := oracle.Must(q.Layout())(t)
			_, scales, _, err := q.Unpack()
			oracle.Must(0, err)(t)
			limit := func(i int) float64 {
				const roundings = 4 * 255 * 0x1p-24
				return (0.5 + roundings) * float64(scales[i/l.Cols/l.Block.Rows*l.Grid.Cols+i%l.Cols/l.Block.Cols])
			}
			if err := bound.Compare(oracle.Must(q.Float32())(t), oracle.Floats(src), limit); err != nil {
				t.Errorf("%v: element %v", q.Format, err)
			}
		}
	}
}

func TestShapesSurvive(t *testing.T) {
	for _, shape := range [][]int{{7}, {2, 3, 40}, {0, 8}, {8, 0}} {
		for _, scheme := range []string{"int3", "fp8,tensor", "int8,block=2", "f16"} {
			q := oracle.Must(quant.Quantize(oracle.Seeded(1, 1, shape...), scheme, quant.MinMax))(t)
			if _, err := q.Layout(); err != nil || !slices.Equal(q.Shape, shape) {
				t.Errorf("%s of %v has shape %v and error %v", scheme, shape, q.Shape, err)
			}
		}
	}
}

func second[T any](_ T, err error) error { return err }

func TestBadWeightsAreLocated(t *testing.T) {
	for _, scheme := range []string{"int4", "int8,tensor", "fp8,block=128", "bf16"} {
		for _, bad := range []float64{math.NaN(), math.Inf(-1)} {
			src := oracle.Seeded(1, 1, 300, 400)
			oracle.Floats(src)[290*400+17] = float32(bad)
			oracle.Refused(t, second(quant.Quantize(src, scheme, quant.MinMax)), fmt.Sprint("row 290, column 17 is ", bad))
		}
	}
	huge := tensor.FromFloat32([]float32{1, 1e9}, 1, 2)
	oracle.Refused(t, second(quant.Quantize(huge, "f16", quant.MinMax)), "row 0, column 1", "f16")
	oracle.Refused(t, second(quant.Quantize(huge, "int4,scale=f16", quant.MinMax)), "too large", "scale=f32")
	oracle.Refused(t, second(quant.Quantize(huge, "fp8,scale=f16", quant.MinMax)), "too large", "scale=f32")
}

func TestMisuseIsAnError(t *testing.T) {
	x := oracle.Seeded(1, 1, 8, 8)
	for want, src := range map[string]tensor.Source{
		"nil": nil, "is nil": (*tensor.Tensor)(nil), "no known code": &tensor.Tensor{}, "needs 16 bytes": tensor.FromFloat32(nil, 2, 2),
	} {
		oracle.Refused(t, second(quant.Quantize(src, "int4", quant.MinMax)), want)
		oracle.Refused(t, second(quant.Lazy(src, bf16, quant.MinMax)), want)
	}
	oracle.Refused(t, second(quant.Quantize(x, "int4", "best")), `"best"`, "minmax")
	oracle.Refused(t, second(quant.Quantize(x, "itn4", quant.MinMax)), `"itn4"`)
	oracle.Refused(t, second(quant.Lazy(x, tensor.Format{}, quant.MinMax)), "no known code")
	oracle.Refused(t, second(quant.Lazy(x, tensor.Format{Code: tensor.Int4}, quant.MinMax)), "need a scale type")
	lazy := oracle.Must(quant.Lazy(x, parse(t, "fp8,block=4").WeightFormat(x.Format), quant.MinMax))(t)
	for _, rows := range [][2]int{{-4, 0}, {4, 0}, {0, 9}, {1, 2}} {
		oracle.Refused(t, second(lazy.ReadRows(rows[0], rows[1])), "cannot read rows")
	}
}
