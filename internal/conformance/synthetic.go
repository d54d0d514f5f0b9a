package conformance

import (
	"math/rand/v2"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/tensor"
)

// Synthetic returns a seeded matrix of any integer or NL4 format, with what no quantizer of ours would choose:
// every code, and scales and offsets that are negative or zero.
func Synthetic(f tensor.Format, rows, cols int) (*tensor.Tensor, error) {
	w, err := tensor.New(f, rows, cols)
	if err != nil {
		return nil, err
	}
	l, _ := w.Layout()
	rng, bits := seeded(rows, cols, int(f.Code)), f.Code.Bits()
	for i := range w.Data {
		if w.Data[i] = byte(rng.Uint32()); i%l.RowBytes == l.RowBytes-1 {
			w.Data[i] &= 0xFF >> (8*l.RowBytes - cols*bits)
		}
	}
	step := 1 / float32(int(1)<<bits)
	if f.Code == tensor.NL4 {
		step = 0x1p-8
	}
	if err := fillFactors(rng, w.Scales, f, step); err != nil || f.Shift == tensor.Symmetric {
		return w, err
	}
	if f.Shift == tensor.Offset {
		return w, fillFactors(rng, w.Zeros, f, -0.5)
	}
	for i := range w.Zeros {
		w.Zeros[i] = byte(rng.IntN(1<<bits) - 1<<(bits-1))
	}
	return w, nil
}

// fillFactors fills a plane of scales or offsets with values of about size.
func fillFactors(rng *rand.Rand, plane []byte, f tensor.Format, size float32) error {
	record := f.Scale.Bits()/8 + f.Super
	if f.Super > 0 {
		size /= 64 // which reaches the subnormals of f16, as real files do
	}
	values := make([]float32, len(plane)/record)
	for i := range values {
		values[i] = size * (0.125 + 2*rng.Float32()) * [...]float32{1, 1, 1, 1, 1, -1, -1, 0}[rng.IntN(8)]
	}
	cast, err := tensor.FromFloat32(values).Cast(f.Scale)
	if err != nil {
		return err
	}
	for i := range values {
		small := codec.View[int8](plane[i*record:][:record])[copy(plane[i*record:], cast.Data[i*(record-f.Super):][:record-f.Super]):]
		for g := range small {
			small[g] = [...]int8{0, -128, 127, int8(rng.Uint32())}[min(rng.IntN(16), 3)]
		}
	}
	return nil
}
