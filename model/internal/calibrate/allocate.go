package calibrate

import (
	"context"
	"math"

	"github.com/vkquant/vkquant/internal/search"
	"github.com/vkquant/vkquant/tensor"
)

// Option is one way to store a matrix.
type Option struct {
	Format tensor.Format
	Bytes  int64
	// Loss is what it is expected to add to the KL divergence.
	Loss float64
}

// sampleWeights is about how many weights of a matrix are quantized to price each of its options.
const sampleWeights = 1 << 14

// Price sets each option's Loss, by quantizing a sample of the rows of src, drawn in proportion to how much they count.
func (s Sensitivity) Price(ctx context.Context, name string, src tensor.Source, options []Option) error {
	m, squares := machine{ctx: ctx}, s.Squares(name)
	weights := search.Weights(squares, len(squares))
	for i := range options {
		options[i].Loss = 0
	}
	for _, use := range s[name] {
		total := float64(sum(use.Rows))
		ids := draw(use.Rows, min(max(sampleWeights/len(use.Cols), 8), len(use.Rows)))
		sample := m.rows(src, ids)
		if m.err != nil || len(ids) == 0 {
			continue
		}
		each(len(options), len(sample.data)*8, func(i int) {
			format := options[i].Format
			l, _ := format.Layout(sample.rows, sample.cols)
			grids := search.Grids(format, l, sample.data, weights, search.Quick)
			loss := search.Loss(format, l, sample.data, use.Cols, grids) * total / float64(len(ids))
			if math.IsNaN(loss) { // quantizing will say why, if there is no other option
				loss = math.MaxFloat32
			}
			options[i].Loss += loss
		})
	}
	return m.err
}

// draw returns about n indices, at even steps along the running sum of weights.
func draw(weights []float32, n int) (ids []int32) {
	step := float64(sum(weights)) / float64(n)
	ahead := step / 2
	for i, w := range weights {
		for ahead -= float64(w); ahead < 0 && len(ids) < n; ahead += step {
			ids = append(ids, int32(i))
		}
	}
	return ids
}

// Allocate picks an option for each matrix, within a budget of bytes if their smallest fit it. From those, it keeps making
// the change that saves most loss for each byte.
func Allocate(matrices [][]Option, budget int64) []Option {
	chosen := make([]Option, len(matrices))
	for i, options := range matrices {
		chosen[i] = options[0]
		for _, o := range options {
			if o.Bytes < chosen[i].Bytes || o.Bytes == chosen[i].Bytes && o.Loss < chosen[i].Loss {
				chosen[i] = o
			}
		}
		budget -= chosen[i].Bytes
	}
	for {
		best, at, rate := Option{}, -1, 0.0
		for i, options := range matrices {
			for _, o := range options {
				if more := o.Bytes - chosen[i].Bytes; more > 0 && more <= budget && chosen[i].Loss-o.Loss > rate*float64(more) {
					best, at, rate = o, i, (chosen[i].Loss-o.Loss)/float64(more)
				}
			}
		}
		if at < 0 {
			return chosen
		}
		budget, chosen[at] = budget-(best.Bytes-chosen[at].Bytes), best
	}
}
