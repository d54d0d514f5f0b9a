package collective

import (
	"context"
	"unsafe"
)

// few is the most values for which a second round costs more than sending them all to every rank.
const few = 4096

func (g *group) Sum(ctx context.Context, values []float32) error { return g.reduce(ctx, values, add) }

func (g *group) Max(ctx context.Context, values []float32) error { return g.reduce(ctx, values, raise) }

func add(total, x []float32) {
	for i, v := range x[:len(total)] {
		total[i] += v
	}
}

func raise(peak, x []float32) {
	for i, v := range x[:len(peak)] {
		peak[i] = max(peak[i], v)
	}
}

func (g *group) reduce(ctx context.Context, values []float32, fold func(into, x []float32)) error {
	// Among two ranks, sharing the work saves no traffic.
	step, block := g.reduceWhole, chunk/4
	if g.Size() > 2 && len(values) > few {
		step, block = g.reduceShares, chunk/4*g.Size()
	}
	for lo := 0; lo < len(values) && g.Size() > 1; lo += block {
		if err := step(ctx, asBytes(values[lo:min(lo+block, len(values))]), fold); err != nil {
			return err
		}
	}
	return g.failed
}

// reduceWhole has every rank fold all the values.
func (g *group) reduceWhole(ctx context.Context, values []byte, fold func(into, x []float32)) error {
	for i := range g.send {
		g.send[i] = values
	}
	return g.foldInto(ctx, values, fold)
}

// reduceShares has each rank fold one share, then gathers the shares, so a rank's traffic does not grow with the group.
func (g *group) reduceShares(ctx context.Context, values []byte, fold func(into, x []float32)) error {
	count, ranks := len(values)/4, g.Size()
	for i := range g.send {
		g.send[i] = values[4*(count*i/ranks) : 4*(count*(i+1)/ranks)]
		g.counts[i] = len(g.send[i])
	}
	share := g.send[g.rank]
	if err := g.foldInto(ctx, share, fold); err != nil {
		return err
	}
	return g.gather(ctx, share, values, g.counts)
}

// foldInto sends g.send, and folds what arrives in rank order.
func (g *group) foldInto(ctx context.Context, result []byte, fold func(into, x []float32)) error {
	for i := range g.want {
		g.want[i] = len(result)
	}
	if err := g.exchange(ctx); err != nil {
		return err
	}
	copy(result, g.got[0])
	for _, x := range g.got[1:] {
		fold(asFloats(result), asFloats(x))
	}
	return nil
}

func asBytes(x []float32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(x))), 4*len(x))
}

func asFloats(b []byte) []float32 {
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(b))), len(b)/4)
}
