// Package conformance is the one test suite that every device and kernel tier must pass. It crosses formats with
// awkward shapes, checks each step against the reference on the device's own inputs, and replays known faults.
package conformance

import (
	"math/rand/v2"
	"testing"

	"github.com/vkquant/vkquant/internal/ir"
)

// Options says how much of the suite a device runs.
type Options struct {
	// Variant, counted from 0, is which of Variants configurations this device is. The configuration is then
	// one more axis of the pairwise sample, so that together they cover each pair once.
	Variant, Variants int
	// BatchInvariant demands that a token's bits do not depend on the batch it is in.
	BatchInvariant bool
	// Brief runs only this variant's share of the sample, and leaves the fixed cases to a similar variant.
	Brief bool
	// Large adds the cases that outgrow Vulkan's guaranteed limits, which take hundreds of megabytes.
	Large bool
}

type suite struct {
	Options
	device  ir.Device
	kernels map[string]int
}

// Run tests the device and returns how often each kernel ran.
func Run(t *testing.T, device ir.Device, opts Options) map[string]int {
	opts.Variants = max(opts.Variants, 1)
	s := &suite{Options: opts, device: device, kernels: map[string]int{}}
	t.Run("linear", s.linear)
	t.Run("embedding", s.embedding)
	t.Run("quantize", s.quantize)
	t.Run("attention", s.attention)
	t.Run("subgroup sum", func(t *testing.T) { s.subgroupSum(t, 1) })
	if opts.Brief {
		return s.kernels
	}
	t.Run("defaults", s.defaults)
	t.Run("rows", s.rows)
	t.Run("cache", s.cache)
	t.Run("faults", s.faults)
	t.Run("lifetimes", s.lifetimes)
	if opts.Large {
		t.Run("large", s.large)
	}
	return s.kernels
}

func seeded(stream ...int) *rand.Rand {
	var seed uint64
	for _, n := range stream {
		seed = seed*1000003 + uint64(n)
	}
	return rand.New(rand.NewPCG(1, seed))
}

// normal returns rows of Gaussian values. Rows, and runs of 32 within them, differ in size and centre,
// so that a scale or zero point taken from the wrong block shows.
func normal(rng *rand.Rand, rows, cols int) []float32 {
	values := make([]float32, rows*cols)
	var size, centre float64
	for i := range values {
		if i%cols%32 == 0 {
			size, centre = 0.25+2*rng.Float64(), rng.Float64()-0.5
		}
		values[i] = float32((rng.NormFloat64() + centre) * size)
	}
	return values
}

func filled(n int, value float32) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = value
	}
	return values
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
