package gpu

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/ir"
)

// The workloads that find a device's ceilings. Each is the other half of a shaders/peak*.comp.

const (
	// A read starts beyond most caches, and grows to four times the largest unless it takes long enough sooner.
	leastRead, mostRead = 64 << 20, 1 << 30
	// fullGroups workgroups fill the largest card several times over, so that the last wave's idle units do not show.
	fullGroups = 4096
	// leastRounds of a loop outweigh what comes before and after. mostRounds keep float sums exact, and an
	// invocation under the 65,535 iterations at which lavapipe 22 stops it.
	leastRounds, mostRounds = 64, 1024
	mostDispatches          = 1024
)

func (m meter) bandwidth(ctx context.Context) (float64, error) {
	free := int(m.Info().Memory)
	if free/2 < leastRead {
		return 0, fmt.Errorf("%w: it takes %d free bytes, and %s has %d", driver.ErrOutOfMemory, 2*leastRead, m.Name, free)
	}
	data, err := m.NewBuffer(min(mostRead, free/2, largestBinding(&m.Adapter), int(m.submitCost()/operationsPerByte)), driver.Local)
	if err != nil {
		return 0, err
	}
	defer data.Close()
	return m.rate(ctx, func() (workload, error) { return m.reading(data) })
}

// reading has a workgroup's share of data as its unit.
func (m meter) reading(data *driver.Buffer) (workload, error) {
	const loads, vector, key, right = 16, 16, 0x5BD1E995, 1
	share := m.wide() * loads * vector
	sweep := func(shader string, write bool) (func(int) []driver.Command, error) {
		c, err := m.command(driver.PipelineSpec{Name: shader, Constants: words(m.wide())}, driver.Range{Buffer: data, Size: data.Size(), Write: write})
		return func(groups int) []driver.Command {
			c.Groups[0], c.Push, c.Cost = groups, words(key), operationsPerByte*float64(groups*share)
			return []driver.Command{c}
		}, err
	}
	w := workload{
		least: leastRead / share, most: data.Size() / share, each: float64(share),
		results: func(groups int) (int, func(int) uint32) { return groups, everywhere(right) },
	}
	var err error
	if w.prepare, err = sweep("peak_read_fill", true); err == nil {
		w.commands, err = sweep("peak_read", false)
	}
	return w, err
}

// peak is the workload of one kind of arithmetic.
type peak struct {
	arithmetic ir.Arithmetic
	build      func() (workload, error)
}

// peaks lists the arithmetic that a row of productKernels can use on this device.
func (m meter) peaks() []peak {
	integer := "peak_int"
	if m.has(tierDot) {
		integer += "_dot"
	}
	peaks := []peak{
		{ir.FloatArithmetic, func() (workload, error) { return m.multiplying("peak", 1) }},
		{ir.IntegerArithmetic, func() (workload, error) { return m.multiplying(integer, 4) }},
	}
	if f, ok := pickFragment(&m.Adapter, m.MatrixF16); ok && m.has(tierMatrix) {
		peaks = append(peaks, peak{ir.FloatMatrixArithmetic, func() (workload, error) {
			return m.multiplyingMatrices("peak_matrix", f, 0x3C003C00, func(sum int) uint32 { return math.Float32bits(float32(sum)) })
		}})
	}
	if f, ok := pickFragment(&m.Adapter, m.MatrixInt8); ok && m.has(tierMatrix) && m.has(tierDot) {
		peaks = append(peaks, peak{ir.IntMatrixArithmetic, func() (workload, error) {
			return m.multiplyingMatrices("peak_matrix_int", f, 0x01010101, func(sum int) uint32 { return uint32(sum) })
		}})
	}
	return peaks
}

// multiplying runs a variant of peak.comp, whose multiply-add holds that many products.
func (m meter) multiplying(shader string, products int) (workload, error) {
	const down, across, steps = 4, 8, 4
	const factors = across * (across - 1) / 2 // their sum
	c, err := m.command(driver.PipelineSpec{Name: shader, Constants: words(m.wide())})
	c.Push = words(0, 1, 2, 3, 4, 5, 6, 7)
	return m.looping(c, 2*products*down*across*steps*m.wide(), m.wide(), func(rounds, thread int) uint32 {
		xs := down*(thread%16) + down*(down-1)/2
		return uint32(across*xs + down*factors + rounds*steps*factors*xs)
	}), err
}

// multiplyingMatrices runs a variant of peak_matrix.comp, given a word of its factors' ones and the bits of a sum.
func (m meter) multiplyingMatrices(shader string, f driver.MatrixShape, ones uint32, bits func(sum int) uint32) (workload, error) {
	const chains = 8
	lanes := matrixLanes(&m.Adapter)[0]
	c, err := m.command(driver.PipelineSpec{Name: shader, Constants: words(matrixSubgroups*lanes, f.M, f.N, f.K), SubgroupSize: lanes})
	c.Push = []uint32{ones}
	results := matrixSubgroups * f.M * f.N
	return m.looping(c, 2*chains*f.K*results, results, func(rounds, _ int) uint32 { return bits(rounds * chains * f.K) }), err
}

// looping makes a workload of a command whose workgroups each do some operations a round and leave some results.
// The rounds go before its push constants. A unit is leastRounds of one workgroup, and more units fill the device
// before they lengthen the loop.
func (m meter) looping(c driver.Command, operations, results int, want func(rounds, i int) uint32) workload {
	// With a power of two, every size that doubling reaches is whole rounds.
	full, each := threadsFor(fullGroups, leastRounds, resultBytes/(results*word)), float64(operations*leastRounds)
	divide := func(units int) (groups, rounds int) {
		groups = min(units, full)
		return groups, leastRounds * units / groups
	}
	most := min(int(m.submitCost()/each), full*mostRounds/leastRounds)
	if most > full {
		most -= most % (full / leastRounds)
	}
	return workload{
		least: 1, most: most, each: each,
		commands: func(units int) []driver.Command {
			groups, rounds := divide(units)
			sized := c
			sized.Groups[0], sized.Push, sized.Cost = groups, append(words(rounds), c.Push...), each*float64(units)
			return []driver.Command{sized}
		},
		results: func(units int) (int, func(int) uint32) {
			groups, rounds := divide(units)
			return groups * results, func(i int) uint32 { return want(rounds, i) }
		},
	}
}

// dispatching has one dispatch as its unit. They all write one word, so each waits behind a barrier.
func (m meter) dispatching() (workload, error) {
	c, err := m.command(driver.PipelineSpec{Name: "peak_dispatch"})
	return workload{
		least: 16, most: mostDispatches, each: 1,
		commands: func(count int) []driver.Command {
			chain := slices.Repeat([]driver.Command{c}, count)
			chain[0].Push = words(1)
			return chain
		},
		results: func(count int) (int, func(int) uint32) { return 1, everywhere(uint32(count)) },
	}, err
}

func everywhere(value uint32) func(int) uint32 { return func(int) uint32 { return value } }
