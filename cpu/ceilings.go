package cpu

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
	"unsafe"

	"github.com/vkquant/vkquant/cpu/internal/kernel"
	"github.com/vkquant/vkquant/internal/hostmem"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/stopwatch"
)

var _ ir.Measurer = (*device)(nil)

const (
	// A read starts beyond a desktop's caches, and grows beyond any server's unless it takes long enough sooner.
	leastRead, mostRead = 256 << 20, 2 << 30
	readPiece           = 256 << 10
	// mostUnits only bounds a doubling that the clock ends long before.
	mostUnits = 1 << 24
)

func (d *device) Ceilings(ctx context.Context) (ir.Ceilings, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.checkOpen()
	if err != nil {
		return ir.Ceilings{}, err
	}
	c := ir.Ceilings{Peaks: map[ir.Arithmetic]float64{}}
	if c.Bandwidth, err = d.bandwidth(ctx); err != nil {
		return ir.Ceilings{}, fmt.Errorf("measuring the memory bandwidth: %w", err)
	}
	if c.Peaks[ir.FloatArithmetic], err = d.peak(ctx, d.kernels.PeakFloat, kernel.PeakFloats); err != nil {
		return ir.Ceilings{}, fmt.Errorf("measuring the %s peak: %w", ir.FloatArithmetic, err)
	}
	if c.Peaks[ir.IntegerArithmetic], err = d.peak(ctx, d.kernels.PeakInt, kernel.PeakInts); err != nil {
		return ir.Ceilings{}, fmt.Errorf("measuring the %s peak: %w", ir.IntegerArithmetic, err)
	}
	if c.Dispatch, err = d.emptyStep(ctx); err != nil {
		return ir.Ceilings{}, fmt.Errorf("measuring the cost of a step: %w", err)
	}
	return c, nil
}

// bandwidth returns the bytes a second that all threads read.
func (d *device) bandwidth(ctx context.Context) (rate float64, err error) {
	size := int64(mostRead)
	if free := hostmem.Available(); free > 0 {
		// Any less would measure a cache.
		size = max(min(size, free/2), leastRead/4)
	}
	memory, err := d.heap.Arena(int(size))
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, memory.Free()) }()
	const words = readPiece / 8
	data := unsafe.Slice((*uint64)(unsafe.Pointer(&memory.Data[0])), size/8)
	// Pages that were never written all share one page of zeros. Only those that get read are touched.
	const stride = 0x9E3779B97F4A7C15
	filled := 0
	rate, err = stopwatch.BestRate(ctx, leastRead/readPiece, len(data)/words, func(pieces int) (time.Duration, error) {
		d.pool.Run(ctx, pieces-filled, 1, func(_, lo, hi int) {
			for i := (filled + lo) * words; i < (filled+hi)*words; i++ {
				data[i] = uint64(i) * stride
			}
		})
		filled = pieces
		n := uint64(pieces * words)
		return d.timeSum(ctx, pieces, n*(n-1)/2*stride, func(piece int) uint64 {
			return d.kernels.PeakRead(data[piece*words:][:words])
		})
	})
	return rate * readPiece, err
}

// peak returns the operations a second that all threads reach in a loop of that many multiply-adds a round.
func (d *device) peak(ctx context.Context, loop func(rounds, one int) int, perRound int) (float64, error) {
	perPiece := kernel.PeakRounds * perRound
	rate, err := stopwatch.BestRate(ctx, d.threads, mostUnits, func(pieces int) (time.Duration, error) {
		return d.timeSum(ctx, pieces, uint64(pieces*perPiece), func(int) uint64 { return uint64(loop(kernel.PeakRounds, 1)) })
	})
	return 2 * rate * float64(perPiece), err
}

// timeSum returns how long the threads take over some pieces, whose results must add up to want.
func (d *device) timeSum(ctx context.Context, pieces int, want uint64, piece func(i int) uint64) (time.Duration, error) {
	// Each worker's sum has cache lines of its own.
	sums := make([][16]uint64, d.threads)
	start := time.Now()
	d.pool.Run(ctx, pieces, 1, func(worker, i, _ int) { sums[worker][0] += piece(i) })
	took := time.Since(start)
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	var total uint64
	for i := range sums {
		total += sums[i][0]
	}
	if total != want {
		return 0, fmt.Errorf("the %s tier's loop gave %#x, not %#x", d.kernels.Name, total, want)
	}
	return took, nil
}

// emptyStep returns the cost of a loop that offers each thread a piece with no work in it.
func (d *device) emptyStep(ctx context.Context) (time.Duration, error) {
	rate, err := stopwatch.BestRate(ctx, 64, mostUnits, func(steps int) (time.Duration, error) {
		start := time.Now()
		for range steps {
			d.pool.Run(ctx, d.threads, 1, func(_, _, _ int) {})
		}
		return time.Since(start), ctx.Err()
	})
	return time.Duration(math.Ceil(float64(time.Second) / rate)), err
}
