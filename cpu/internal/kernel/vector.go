package kernel

import (
	"math"
	"slices"
)

func add(dst, x, y []float32) {
	for i := range dst {
		dst[i] = x[i] + y[i]
	}
}

func mul(dst, x, y []float32) {
	for i := range dst {
		dst[i] = x[i] * y[i]
	}
}

func scale(dst, x []float32, a float32) {
	for i := range dst {
		dst[i] = x[i] * a
	}
}

func blend(dst, x, y []float32, a, b float32) {
	for i := range dst {
		dst[i] = float32(x[i]*a) + float32(y[i]*b)
	}
}

func silu(dst, x []float32, _ float32) {
	for i := range dst {
		v := float64(x[i])
		dst[i] = float32(v / (1 + math.Exp(-v)))
	}
}

// gelu uses (1 + tanh u) / 2 = 1 / (1 + exp(−2u)), which does not cancel for negative u.
func gelu(dst, x []float32, _ float32) {
	for i := range dst {
		v := float64(x[i])
		dst[i] = float32(v / (1 + math.Exp(-2*math.Sqrt(2/math.Pi)*(v+0.044715*v*v*v))))
	}
}

func exactGELU(dst, x []float32, _ float32) {
	for i := range dst {
		v := float64(x[i])
		dst[i] = float32(v * math.Erfc(-v/math.Sqrt2) / 2)
	}
}

func softCap(dst, x []float32, limit float32) {
	for i := range dst {
		dst[i] = float32(float64(limit) * math.Tanh(float64(x[i])/float64(limit)))
	}
}

func normalize(dst, x, weight []float32, mean, scale float64) {
	for i := range dst {
		dst[i] = float32((float64(x[i])-mean)*scale) * weight[i]
	}
}

func rotate(dst, x, angles []float32) {
	half := len(dst) / 2
	for i := range half {
		cos, sin := angles[i], angles[half+i]
		dst[i], dst[half+i] = float32(x[i]*cos)-float32(x[half+i]*sin), float32(x[half+i]*cos)+float32(x[i]*sin)
	}
}

func sum(x []float32) (total float64) {
	for _, v := range x {
		total += float64(v)
	}
	return total
}

func squares(x []float32, mean float64) (total float64) {
	for _, v := range x {
		total += (float64(v) - mean) * (float64(v) - mean)
	}
	return total
}

func maximum(x []float32) float32 { return slices.Max(x) }

func minimum(x []float32) float32 { return slices.Min(x) }

func index(x []float32, value float32) int { return slices.Index(x, value) }

func exp(x []float32, peak float32) (total float32) {
	for i, v := range x {
		x[i] = float32(math.Exp(float64(v - peak)))
		total += x[i]
	}
	return total
}
