// Package collective sums, maximises and gathers across ranks, in one process or on MPI.
//
// A transport only moves bytes. The arithmetic is done here, so every transport gives the same bits.
package collective

import (
	"context"
	"fmt"
	"slices"
)

// Group is one rank's end. All ranks make the same calls in the same order. One goroutine at a time.
// After an error, a cancelled context included, the ranks are out of step and every call fails.
type Group interface {
	Rank() int
	Size() int
	// Gather gives every rank all the parts, end to end in rank order, in all. Part i has counts[i] bytes, which may
	// be 0. The caller's part may already lie at its place in all.
	Gather(ctx context.Context, part, all []byte, counts []int) error
	// Sum replaces values, in place, with the same bits on every rank. It adds in rank order.
	Sum(ctx context.Context, values []float32) error
	// Max replaces values, in place, with the same bits on every rank. It keeps a NaN.
	Max(ctx context.Context, values []float32) error
	// Broadcast gives every rank rank 0's bytes. All pass the same length.
	Broadcast(ctx context.Context, data []byte) error
}

// chunk is the most bytes that one rank sends another in a round. It bounds the copies, and keeps them in cache.
const chunk = 256 << 10

// A transport copies what it sends, so it never touches a caller's memory once a call has returned.
type transport interface {
	// exchange sends send[i] to rank i and sets got[i] to what rank i sent, which should be want[i] bytes.
	// That includes the caller's own rank. got is valid until the next exchange.
	exchange(ctx context.Context, send, got [][]byte, want []int) error
	// abandon tells the transport that this rank will make no more exchanges.
	abandon(cause error)
}

type group struct {
	rank      int
	transport transport
	failed    error

	send, got    [][]byte
	want, counts []int
}

func newGroup(rank, size int, t transport) *group {
	return &group{
		rank: rank, transport: t,
		send: make([][]byte, size), got: make([][]byte, size), want: make([]int, size), counts: make([]int, size),
	}
}

func (g *group) Rank() int { return g.rank }

func (g *group) Size() int { return len(g.send) }

func (g *group) Gather(ctx context.Context, part, all []byte, counts []int) error {
	total := 0
	for _, count := range counts {
		total += count
	}
	if len(counts) != g.Size() || slices.Min(counts) < 0 || counts[g.rank] != len(part) || total != len(all) {
		return g.fail(fmt.Errorf("cannot gather a part of %d bytes into %d with counts %v", len(part), len(all), slices.Clone(counts)))
	}
	return g.gather(ctx, part, all, counts)
}

func (g *group) Broadcast(ctx context.Context, data []byte) error {
	clear(g.counts)
	g.counts[0] = len(data)
	return g.gather(ctx, data[:g.counts[g.rank]], data, g.counts)
}

func (g *group) gather(ctx context.Context, part, all []byte, counts []int) error {
	for done, longest := 0, slices.Max(counts); done < longest; done += chunk {
		for i, count := range counts {
			g.send[i] = part[min(done, len(part)):min(done+chunk, len(part))]
			g.want[i] = min(max(count-done, 0), chunk)
		}
		if err := g.exchange(ctx); err != nil {
			return err
		}
		start := 0
		for i, count := range counts {
			copy(all[start+min(done, count):], g.got[i])
			start += count
		}
	}
	return g.failed
}

// exchange runs the round that send and want describe.
func (g *group) exchange(ctx context.Context) error {
	defer clear(g.send)
	if g.failed != nil {
		return g.failed
	}
	if err := ctx.Err(); err != nil {
		return g.fail(err)
	}
	if err := g.transport.exchange(ctx, g.send, g.got, g.want); err != nil {
		return g.fail(err)
	}
	for i, want := range g.want {
		if len(g.got[i]) != want {
			return g.fail(errOutOfStep(i, len(g.got[i]), want))
		}
	}
	return nil
}

func errOutOfStep(peer, sent, want int) error {
	return fmt.Errorf("rank %d sent %d bytes in place of %d: all ranks must make the same calls", peer, sent, want)
}

func (g *group) fail(err error) error {
	if g.failed == nil {
		g.failed = fmt.Errorf("rank %d of %d: %w", g.rank, g.Size(), err)
		g.transport.abandon(g.failed)
	}
	return g.failed
}

// stage copies the messages into room, which it grows if need be, and points copies at them. A message that goes to
// several ranks in a row is copied once.
func stage(room []byte, messages, copies [][]byte) []byte {
	room = room[:0]
	for i, m := range messages {
		if i > 0 && len(m) > 0 && len(m) == len(messages[i-1]) && &m[0] == &messages[i-1][0] {
			copies[i] = copies[i-1]
			continue
		}
		room = append(room, m...)
		copies[i] = room[len(room)-len(m):]
	}
	return room
}
