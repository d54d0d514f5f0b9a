package float8

import "math"

// leastRange keeps the scale of an all-zero block finite.
const leastRange = 1e-12

// Scale returns the multiplier that takes amax, the largest magnitude of a tensor, row or block, to Max.
// Codes are Saturate(x × scale), and 1/scale brings them back.
func (f Format) Scale(amax float32) float32 {
	return float32(float64(f.Max()) * (1 / max(float64(amax), leastRange)))
}

// PowerOfTwo rounds a scale down to a power of two, so that scaling itself loses nothing.
// As in torchao the logarithm is rounded to float32 first, so scales a few ulps below a power go up to it.
func PowerOfTwo(scale float32) float32 {
	return float32(math.Exp2(math.Floor(float64(float32(math.Log2(float64(scale)))))))
}
