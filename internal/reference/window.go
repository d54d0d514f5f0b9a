package reference

import (
	"context"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// pixels returns the shape of the window's places over images, and the pixel under each of their taps, or −1 for padding.
func pixels(w ir.Window, images []int) (places, under []int) {
	places = []int{images[0], w.Places(0, images[1]), w.Places(1, images[2])}
	eachIndex(slices.Concat(places, w.Size[:]), func(index []int) {
		row := index[1]*w.Stride[0] + index[3]*w.Dilation[0] - w.Before[0]
		col := index[2]*w.Stride[1] + index[4]*w.Dilation[1] - w.Before[1]
		if row < 0 || row >= images[1] || col < 0 || col >= images[2] {
			under = append(under, -1)
		} else {
			under = append(under, (index[0]*images[1]+row)*images[2]+col)
		}
	})
	return places, under
}

func unfold(op ir.Unfold, x *tensor.Tensor) *tensor.Tensor {
	places, under := pixels(op.Window, x.Shape)
	channels := width(x)
	out := slices.Repeat([]int32{Word(x.Format, op.Fill)}, len(under)*channels)
	for i, pixel := range under {
		if pixel >= 0 {
			copy(out[i*channels:], slab.Ints(x)[pixel*channels:][:channels])
		}
	}
	return arrayLike(x, append(places, op.Window.Taps(), channels), out)
}

func fold(op ir.Fold, x *tensor.Tensor) *tensor.Tensor {
	channels := width(x)
	shape := []int{x.Shape[0], op.Height, op.Width, channels}
	_, under := pixels(op.Window, shape)
	sums := make([]float64, ir.Count(shape))
	for i, v := range slab.Floats(x) {
		if pixel := under[i/channels]; pixel >= 0 {
			sums[pixel*channels+i%channels] += float64(v)
		}
	}
	return generate(shape, func(i int) float64 { return sums[i] })
}

func pool(op ir.Pool, x *tensor.Tensor) *tensor.Tensor {
	places, under := pixels(op.Window, x.Shape)
	channels, taps := width(x), op.Window.Taps()
	start, combine := reducer(op.Reduction)
	return generate(append(places, channels), func(i int) float64 {
		result := start
		for _, pixel := range under[i/channels*taps:][:taps] {
			if pixel >= 0 {
				result = combine(result, float64(slab.Floats(x)[pixel*channels+i%channels]))
			}
		}
		return result
	})
}

func conv(ctx context.Context, op ir.Conv, in []*tensor.Tensor, weights tensor.Source) (*tensor.Tensor, error) {
	x, err := slab.Exact(nil, in[0])
	if err != nil {
		return nil, err
	}
	_, stored := weights.Describe()
	places, under := pixels(op.Window, in[0].Shape)
	outputs, channels, taps := stored[0], width(in[0]), op.Window.Taps()
	out, run := make([]float32, ir.Count(places)*outputs), channels/op.Groups
	err = slab.ExactRows(ctx, weights, len(under)*run, func(o int, _ *tensor.Tensor, w []float64) {
		first := o / (outputs / op.Groups) * run
		for place := range len(under) / taps {
			var sum float64
			for tap, pixel := range under[place*taps:][:taps] {
				if pixel >= 0 {
					sum += dot(x[pixel*channels+first:][:run], w[tap*run:])
				}
			}
			if op.Bias {
				sum += float64(slab.Floats(in[2])[o])
			}
			out[place*outputs+o] = float32(sum)
		}
	})
	return tensor.FromFloat32(out, append(places, outputs)...), err
}
