package gpu

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

// tiling is a way to divide a product among workgroups. shaders/tile.glsl is its other half.
type tiling struct {
	*productKernel
	tile
	slice, splits int
	// fragment, lanes and stages are matrix.comp's. In gemm.comp a worker is one lane.
	fragment      driver.MatrixShape
	lanes, stages int
}

// tile is the tokens and weight rows of a workgroup, and how its workers lie on them.
type tile struct{ tokens, rows, down, across int }

func (t tiling) String() string {
	name := fmt.Sprintf("%s %dx%dx%d on %dx%d", t.shader, t.tokens, t.rows, t.slice, t.down, t.across)
	if f := t.fragment; f.M > 0 {
		name += fmt.Sprintf("x%d of %dx%dx%d, %d stages", t.lanes, f.M, f.N, f.K, t.stages)
	}
	return fmt.Sprintf("%s, %d splits", name, t.splits)
}

func (t tiling) threads() int { return t.down * t.across * t.lanes }

// held returns how many sums a thread keeps in registers.
func (t tiling) held() int { return t.tokens * t.rows / t.threads() }

func (t tiling) tiles(m, n int) int { return codec.CeilDiv(m, t.tokens) * codec.CeilDiv(n, t.rows) }

// stretch returns the columns of each split but the last.
func (t tiling) stretch(k int) int { return codec.RoundUp(codec.CeilDiv(k, t.splits), t.slice) }

// sharedBytes bounds the shared memory of the tiling's shader.
func (t tiling) sharedBytes() int {
	const vector, table = 16, 16 * word
	rows, sliceBytes := t.tokens+t.rows, t.slice*t.factorBytes
	switch f := t.fragment; {
	case f.M > 0:
		if f.K*t.factorBytes < vector {
			sliceBytes *= 2
		}
		strips := t.down * f.M * (t.rows*word + t.across*vector)
		return max(rows*(t.stages*sliceBytes+vector), strips) + rows*3*word + table
	case t.factorBytes == 1:
		return rows*2*sliceBytes + vector + table
	}
	return rows*(sliceBytes+vector) + table
}

// Workers are subgroups in matrixTiles, and threads in gemmTiles.
var (
	matrixTiles = []tile{
		{128, 256, 2, 4}, {256, 128, 4, 2}, {128, 128, 2, 2}, {128, 128, 2, 4}, {128, 128, 4, 4}, {64, 128, 2, 2},
		{64, 128, 2, 4}, {64, 64, 2, 2}, {32, 64, 2, 2}, {32, 32, 2, 2}, {16, 64, 1, 4},
	}
	gemmTiles = []tile{{128, 128, 16, 16}, {256, 64, 16, 16}, {128, 64, 16, 16}, {64, 64, 8, 16}, {32, 64, 8, 16}, {16, 64, 8, 16}}
)

// mostHeld is the sums that a thread has registers for, beside its factors and the next slice.
func (h *hardware) mostHeld(matrices bool) int {
	most := 32
	if h.VendorID == driver.VendorNVIDIA || h.VendorID == driver.VendorAMD {
		most = 64
	}
	// AMD's fragments of factors take twice the room.
	if matrices && (h.VendorID == driver.VendorNVIDIA || h.VendorID == driver.VendorIntel) {
		most *= 2
	}
	return most
}

// layouts lists a kernel's tilings, with no slice or splits yet.
func (h *hardware) layouts(k *productKernel) (all []tiling) {
	if k.shapes == nil {
		for _, t := range gemmTiles {
			all = append(all, tiling{productKernel: k, tile: t, lanes: 1, stages: 1})
		}
		return all
	}
	for _, lanes := range matrixLanes(&h.Adapter) {
		for _, f := range usableFragments(&h.Adapter, k.shapes(&h.Adapter)) {
			for _, t := range matrixTiles {
				// In writing y, a lane takes four of a patch's columns.
				if t.tokens/t.down%f.M == 0 && t.rows/t.across%f.N == 0 && t.rows/t.across <= 4*lanes {
					all = append(all, tiling{k, t, 0, 0, f, lanes, 2}, tiling{k, t, 0, 0, f, lanes, 1})
				}
			}
		}
	}
	return all
}

// leastStretch is the fewest columns that are worth a split's own writing and reading of the result.
const leastStretch = 256

// tilings lists all of a kernel's that the device can run, the likely fastest first.
func (h *hardware) tilings(k *productKernel, p product) (all []tiling) {
	for _, t := range h.layouts(k) {
		// Eight chunks of weights and their terms do not fit a thread's registers beside its sums.
		if k.sums == ir.IntegerArithmetic && !p.whole() && t.rows/t.across > 4 {
			continue
		}
		for t.slice = chunk; t.slice*k.factorBytes <= 128 && codec.RoundUp(p.k, chunk)%t.slice == 0; t.slice *= 2 {
			if t.threads() > min(h.Limits.MaxInvocations, h.Limits.MaxGroupSize[0]) || t.held() > h.mostHeld(k.shapes != nil) || t.sharedBytes() > h.Limits.SharedBytes {
				break
			}
			most := 1
			if tiles, room := t.tiles(p.m, p.n), h.cores()*h.resident(t); 3*tiles < 2*room && !p.sharded {
				most = min(codec.CeilDiv(room, tiles), max(p.k/leastStretch, 1), 16)
			}
			for t.splits = 1; t.splits <= most; t.splits++ {
				if (t.splits-1)*t.stretch(p.k) < p.k {
					all = append(all, t)
				}
			}
		}
	}
	slices.SortStableFunc(all, func(a, b tiling) int { return cmp.Compare(h.cycles(a, p), h.cycles(b, p)) })
	return all
}

// resident returns how many workgroups a core holds at once. Most have 65,536 registers, and shared memory for two
// of the largest workgroups.
func (h *hardware) resident(t tiling) int {
	const registers, beyondSums = 1 << 16, 96
	return max(min(registers/(t.threads()*(t.held()+beyondSums)), 2*h.Limits.SharedBytes/t.sharedBytes()), 1)
}

// cycles is a rough model of a tiling's time on the busiest core. It only ranks them, for want of a tuner's timings.
func (h *hardware) cycles(t tiling, p product) int {
	const (
		memoryRate, sharedRate = 32, 256 // bytes a cycle, less what hides behind arithmetic
		latency, barrier       = 600, 40
		ends, dispatch         = 2000, 4000 // a tile's first load and its result; one more kernel
	)
	queued := codec.CeilDiv(t.tiles(p.m, p.n)*t.splits, h.cores())
	together := min(queued, h.resident(t))
	rounds := codec.CeilDiv(queued, together)

	// A row of x costs half a cache line, however little of it is read. One of w costs a sector, and another for its scales.
	const sector = 32
	loaded := t.tokens*max(t.slice*t.factorBytes, 2*sector) + t.rows*(max(t.slice*p.w.format.Code.Bits()/8, sector)+sector*flag(p.w.group() > 0))
	shared := t.slice * t.factorBytes * (t.tokens*(1+t.across) + t.rows*(1+t.down))
	work := t.tokens*t.rows*t.slice/t.rate + loaded/memoryRate + shared/sharedRate + (3-t.stages)*barrier
	if together*t.threads() < 256 { // too few to hide each other's stalls
		work += work / 4
	}
	cycles := t.stretch(p.k)/t.slice*max(queued*work, rounds*latency) + rounds*ends
	if t.splits > 1 {
		cycles += dispatch + 2*word*p.m*p.n*t.splits/(memoryRate*h.cores())
	}
	return cycles
}

// productVariants returns the default tiling, the best that differ from it in each way, and the best of other kernels.
func (h *hardware) productVariants(p product) []tiling {
	kernels := h.productKernels(p)
	all := h.tilings(kernels[0], p)
	best, variants := all[0], all[:1:1]
	newTile := func(t tiling) bool {
		return !slices.ContainsFunc(variants, func(v tiling) bool { return v.tile == t.tile })
	}
	for _, differs := range []func(tiling) bool{
		newTile, newTile, newTile,
		func(t tiling) bool { return t.tile == best.tile && t.slice != best.slice },
		func(t tiling) bool { return t.tile == best.tile && t.splits != best.splits },
		func(t tiling) bool { return t.fragment != best.fragment || t.lanes != best.lanes },
	} {
		if i := slices.IndexFunc(all, differs); i >= 0 {
			variants = append(variants, all[i])
		}
	}
	if len(kernels) > 1 {
		variants = append(variants, h.tilings(kernels[1], p)[0])
	}
	return variants
}
