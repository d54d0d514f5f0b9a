// Package conformance is the one test suite that every device and kernel tier must pass. It crosses formats with
// awkward shapes, checks each step against the reference on the device's own inputs, and replays known faults.
// Tests, selftest and a GPU's first-use check all draw their cases from it, so it does not import package testing.
package conformance

import "math/rand/v2"

// Options says how much of the suite a device runs.
type Options struct {
	// Variant, counted from 0, is which of Variants configurations this device is. They are dealt the cases
	// of the pairwise sample in turn.
	Variant, Variants int
	// BatchInvariant demands that a token's bits do not depend on the batch it is in.
	BatchInvariant bool
	// Brief runs only this variant's share of the sample, and leaves the fixed cases to a similar variant.
	Brief bool
	// Large adds the cases that outgrow Vulkan's guaranteed limits, which take hundreds of megabytes.
	Large bool
	// Full crosses the leading axes of each sample, as well as covering their pairs.
	Full bool
	// AllocsPerRun is package testing's function. Without it, allocations go unchecked.
	AllocsPerRun func(runs int, f func()) float64
}

// suite collects cases.
type suite struct {
	Options
	prefix string
	cases  []Case
	dealt  int
}

func (s *suite) add(name string, run func(*trial)) {
	s.cases = append(s.cases, Case{s.prefix + name, run})
}

// deal adds a case to one variant, each in its turn, or in a full run to all.
func (s *suite) deal(name string, run func(*trial)) {
	if s.Full || s.Variants <= 1 || s.dealt%s.Variants == s.Variant {
		s.add(name, run)
	}
	s.dealt++
}

// group puts a name before those of the cases that fill adds.
func (s *suite) group(name string, fill func()) {
	s.prefix = name + "/"
	fill()
	s.prefix = ""
}

// Suite lists the cases that opts asks for.
func Suite(opts Options) []Case {
	opts.Variants = max(opts.Variants, 1)
	s := &suite{Options: opts}
	s.group("linear", s.linear)
	s.group("embedding", s.embedding)
	s.group("published", s.published)
	s.group("quantize", s.quantize)
	s.group("attention", s.attention)
	s.group("fused", s.fused)
	s.arrays()
	s.add("subgroup sum", func(t *trial) { subgroupSum(t, 1) })
	if opts.Brief {
		return s.cases
	}
	s.group("defaults", s.defaults)
	s.group("rows", s.rows)
	s.group("sampling", s.sampling)
	s.group("cache", s.cache)
	s.group("faults", s.faults)
	s.group("lifetimes", s.lifetimes)
	if opts.Large {
		s.group("large", s.large)
	}
	return s.cases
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
