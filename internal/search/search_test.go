package search

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/minmax"
	"github.com/vkquant/vkquant/tensor"
)

const rows, cols = 64, 96

func format(bits int, shift tensor.Shift) tensor.Format {
	return tensor.Format{Code: tensor.DType(bits), Scale: tensor.F16, Model: tensor.F32, Block: tensor.Block{Rows: 1, Cols: 32}, Shift: shift}
}

func eachFormat(t *testing.T, test func(t *testing.T, f tensor.Format)) {
	for bits := 1; bits <= 8; bits++ {
		for _, shift := range []tensor.Shift{tensor.Symmetric, tensor.ZeroPoint, tensor.Offset} {
			t.Run(fmt.Sprint(format(bits, shift)), func(t *testing.T) { test(t, format(bits, shift)) })
		}
	}
}

// heavyTailed is like a layer's weights.
func heavyTailed(seed uint64, n int) []float32 {
	random, values := rand.New(rand.NewPCG(seed, 1)), make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64() * math.Exp(random.NormFloat64()/3))
	}
	return values
}

// searched quantizes values, and returns what the tensor holds with the loss that was expected of it.
func searched(t *testing.T, f tensor.Format, values, weights []float32, rounds int) (*tensor.Tensor, float64) {
	l, _ := f.Layout(len(values)/cols, cols)
	grids := Grids(f, l, values, weights, rounds)
	out, err := Encode(f, l, values, grids)
	if err != nil {
		t.Fatal(err)
	}
	return out, Loss(f, l, values, weights, grids)
}

func weightedError(t *testing.T, q *tensor.Tensor, values, weights []float32) (sum float64) {
	got, err := q.Float32()
	if err != nil {
		t.Fatal(err)
	}
	for i, v := range values {
		sum += float64(weights[i%cols]) * math.Pow(float64(got[i])-float64(v), 2)
	}
	return sum
}

func TestSearchBeatsPlainRangesAndKnowsItsLoss(t *testing.T) {
	values, equal := heavyTailed(1, rows*cols), Weights(nil, cols)
	eachFormat(t, func(t *testing.T, f tensor.Format) {
		plain := f
		plain.Shift = min(f.Shift, tensor.ZeroPoint)
		byRange, err := minmax.Rule{Format: plain}.Quantize(values, []int{rows, cols}, nil)
		if err != nil {
			t.Fatal(err)
		}
		last := 0.97 * weightedError(t, byRange, values, equal)
		for _, rounds := range []int{Quick, Thorough} {
			q, expected := searched(t, f, values, equal, rounds)
			got := weightedError(t, q, values, equal)
			if !(got <= last) || math.Abs(expected/got-1) > 1e-3 {
				t.Errorf("%d rounds give an error of %g, expected as %g, after %g", rounds, got, expected, last)
			}
			last = got
		}
	})
}

func TestSearchIsNearTheBestScale(t *testing.T) {
	values, equal, f := heavyTailed(2, rows*cols), Weights(nil, cols), format(4, tensor.Symmetric)
	var best float64
	for group := range slices.Chunk(values, 32) {
		least := math.Inf(1)
		for scale := -1.5; scale < 1.5; scale += 0.001 {
			var sum float64
			for _, v := range group {
				sum += math.Pow(float64(v)-scale*min(max(math.Round(float64(v)/scale), -8), 7), 2)
			}
			least = min(least, sum)
		}
		best += least
	}
	for rounds, slack := range map[int]float64{Quick: 1.05, Thorough: 1.02} {
		if _, loss := searched(t, f, values, equal, rounds); loss > slack*best {
			t.Errorf("%d rounds give %g, and trying every scale %g", rounds, loss, best)
		}
	}
}

func TestColumnsThatCountAreKeptCloser(t *testing.T) {
	values, squares := heavyTailed(3, rows*cols), slices.Repeat([]float32{1}, cols)
	for j := 0; j < cols; j += 16 {
		squares[j] = 100
	}
	weights, f := Weights(squares, cols), format(4, tensor.ZeroPoint)
	blind, _ := searched(t, f, values, Weights(nil, cols), Quick)
	if _, loss := searched(t, f, values, weights, Quick); loss > 0.7*weightedError(t, blind, values, weights) {
		t.Errorf("the error is %g with the weights, and %g without", loss, weightedError(t, blind, values, weights))
	}
	for _, useless := range [][]float32{make([]float32, cols), slices.Repeat([]float32{float32(math.NaN())}, cols), {1}} {
		if !slices.Equal(Weights(useless, cols), Weights(nil, cols)) {
			t.Errorf("squares of %v give %v", useless[0], Weights(useless, cols)[0])
		}
	}
}

func TestAwkwardRowsStayFiniteAndZerosExact(t *testing.T) {
	values := heavyTailed(4, 6*cols)
	for j := range cols {
		v := values[j]
		values[j], values[cols+j], values[2*cols+j], values[3*cols+j], values[4*cols+j] = 0, 0.75, -3-v*v/64, v*1e-30, v*100
	}
	eachFormat(t, func(t *testing.T, f tensor.Format) {
		q, _ := searched(t, f, values, Weights(nil, cols), Quick)
		got, _ := q.Float32()
		for row := range 6 {
			var signal, noise float64
			for i := row * cols; i < (row+1)*cols; i++ {
				signal, noise = signal+math.Pow(float64(values[i]), 2), noise+math.Pow(float64(got[i]-values[i]), 2)
			}
			if !(noise <= signal) {
				t.Errorf("row %d has an error of %g, worse than the %g of zeros", row, noise, signal)
			}
		}
	})
}

func TestEveryProcessorGivesTheSameBits(t *testing.T) {
	for n := range 70 {
		x, w := heavyTailed(uint64(n), n), heavyTailed(99, n)
		var fast probe
		copy(fast.mul[:], heavyTailed(5, lanes))
		copy(fast.add[:], []float32{0, 7, 7.5, 8, 15, -3, 40, 0.5})
		plain := fast
		fast.run(x, w, 15)
		if plain.runGo(x, w, 15); fast != plain {
			t.Fatalf("%d values give %v, want %v", n, fast, plain)
		}
		got, want := noMoments, noMoments
		got.add(x, w)
		if want.addGo(x, w); got != want {
			t.Fatalf("%d values have the moments %v, want %v", n, got, want)
		}
		x = append([]float32{0, 0.25, -0.25, float32(math.NaN()), 1e30, -1e30}, x...)
		codes, wantCodes, top := make([]int8, len(x)), make([]int8, len(x)), float32(int(2)<<(n%8)-1)
		round(codes, x, 4, top/2, top)
		if roundGo(wantCodes, x, 4, top/2, top); !slices.Equal(codes, wantCodes) {
			t.Fatalf("%d values get the codes %v, want %v", n, codes, wantCodes)
		}
	}
}

func BenchmarkSearch(b *testing.B) {
	values, f, equal := heavyTailed(1, 1024*cols), format(4, tensor.ZeroPoint), Weights(nil, cols)
	l, _ := f.Layout(1024, cols)
	b.SetBytes(int64(len(values)))
	for b.Loop() {
		if _, err := Encode(f, l, values, Grids(f, l, values, equal, Quick)); err != nil {
			b.Fatal(err)
		}
	}
}
