package bound

import (
	"math"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// leastNormalF16 is the size below which a driver may round an f16 coarsely, or flush it.
const leastNormalF16 = 0x1p-14

// factor is one row of an operand, as the kernel multiplies it.
type factor struct {
	values []float64
	// sizes, if set, holds the magnitudes that the kernel may sum in place of those of the values.
	sizes []float64
	// lost sums the magnitudes that staging may flush, and peak is the greatest of all. Both are 0 without staging.
	lost, peak float64
}

func stageInput(x *tensor.Tensor, r int, staging ir.Staging) (factor, error) {
	packed, err := slab.Row(x, r)
	if err != nil {
		return factor{}, err
	}
	values, err := slab.Exact(nil, packed)
	if err != nil {
		return factor{}, err
	}
	return stageRow(packed, values, staging), nil
}

// stageRow narrows values from packed by their own size.
func stageRow(packed *tensor.Tensor, values []float64, staging ir.Staging) factor {
	if staging.Type != tensor.F16 {
		return factor{values: values}
	}
	_, exponent := math.Frexp(float64(float32(largest(values))))
	return stage(packed, values, math.Ldexp(1, max(exponent-15, -126)))
}

func stageWeights(packed *tensor.Tensor, values []float64, staging ir.Staging) factor {
	f := factor{values: values}
	if packed.Format.Shift == tensor.Offset {
		l, _ := packed.Layout()
		codes, scales, offsets, _ := packed.Unpack()
		f.sizes = make([]float64, len(values))
		for i, code := range codes {
			scale, offset := scales[i/l.Block.Cols], offsets[i/l.Block.Cols]
			// A kernel may sum scale × Σ code·x and offset × Σ x apart, so their cancelling narrows no bound.
			if f.sizes[i] = float64(code)*abs(scale) + abs(offset); staging.Type == tensor.F16 {
				values[i] = float64(float32(code*scale) + offset)
			}
		}
	}
	switch {
	case staging.Type != tensor.F16:
		return f
	case staging.Unit == 0:
		return stageRow(packed, values, staging)
	}
	return stage(packed, values, float64(staging.Unit))
}

// stage narrows a row in place, by the rule of ir.Staging. Values that must be rescaled are divided by scale.
func stage(packed *tensor.Tensor, values []float64, scale float64) factor {
	f := factor{values: values, peak: largest(values)}
	l, _ := packed.Layout()
	asItIs := l.Grid.Cols == 1 && packed.Format.Shift != tensor.Offset || packed.Format.Code == tensor.F16
	switch {
	case packed.Format.Code == tensor.F16:
		scale = 1
	case asItIs && packed.Format.Code == tensor.E5M2:
		_, scales, _, _ := packed.Unpack()
		scale = abs(scales[0])
	case asItIs:
		return f // no other code is below f16's normal range
	}
	for i, v := range values {
		switch size := math.Abs(v); {
		case size < leastNormalF16*scale:
			f.lost += size
		case !asItIs && size <= math.MaxFloat32:
			values[i] = float64(toElevenBits(float32(v/scale))) * scale
		}
	}
	return f
}

// toElevenBits rounds as f16 does, ties to even, but at any exponent.
func toElevenBits(v float32) float32 {
	fraction, exponent := math.Frexp(float64(v))
	return float32(math.Ldexp(math.RoundToEven(fraction*(1<<11)), exponent-11))
}
