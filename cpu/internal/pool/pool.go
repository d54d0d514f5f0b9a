// Package pool runs loops of a few microseconds and up on persistent goroutines.
//
// Each worker has a contiguous share of a loop, so that its reads stay sequential. It claims pieces from the front
// of its own share, and then from the back of the others. A loop ends when its pieces are done, whoever did them,
// so a worker that is asleep or has lost its core between pieces delays nothing.
package pool

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vkquant/vkquant/cpu/internal/processor"
)

const (
	// patience is how long a worker spins before it parks. It outlasts the gap between two tokens.
	patience = 300 * time.Microsecond
	// turn is how long a spinning worker keeps other goroutines from its processor.
	turn = 50 * time.Microsecond
	// maxPieces keeps piece numbers within half a word.
	maxPieces = 1 << 30
)

// Body does indices lo to hi−1 of a loop. Worker 0 is the caller of Run.
type Body func(worker, lo, hi int)

// worker fills its own cache lines.
type worker struct {
	// share holds the next unclaimed piece in its low half, and the end in its high half.
	share  atomic.Uint64
	parked atomic.Bool
	wake   chan struct{}
	_      [104]byte
}

// Pool is a set of workers. Its methods must not be called concurrently.
type Pool struct {
	workers  []worker
	patience time.Duration
	closed   atomic.Bool
	exited   sync.WaitGroup
	_        [64]byte

	// The loop in progress. Only a worker that holds a piece may read it.
	body         Body
	count, grain int
	cancelled    atomic.Bool
	_            [64]byte
	pending      atomic.Int64
	_            [64]byte
}

// New starts a pool in which threads goroutines work, the caller of Run included.
func New(threads int) *Pool {
	p := &Pool{workers: make([]worker, threads), patience: patience}
	if threads > min(runtime.GOMAXPROCS(0), runtime.NumCPU()) {
		p.patience = 0 // a spinning worker would hold up one that has work
	}
	for i := range p.workers {
		p.workers[i].wake = make(chan struct{}, 1)
	}
	for i := 1; i < threads; i++ {
		p.exited.Go(func() { p.serve(i) })
	}
	return p
}

// Close stops the workers and waits for them.
func (p *Pool) Close() {
	p.closed.Store(true)
	for i := range p.workers {
		p.workers[i].rouse()
	}
	p.exited.Wait()
}

// Run covers [0, count) with calls of body on pieces of grain indices. Once ctx is done it skips the pieces left.
func (p *Pool) Run(ctx context.Context, count, grain int, body Body) {
	grain = max(grain, 1, count/maxPieces+1)
	if count <= grain || len(p.workers) == 1 {
		for lo := 0; lo < count && (lo == 0 || ctx.Err() == nil); lo += grain {
			body(0, lo, min(lo+grain, count))
		}
		return
	}
	pieces := (count + grain - 1) / grain
	p.body, p.count, p.grain = body, count, grain
	p.cancelled.Store(false)
	p.pending.Store(int64(pieces))
	active := min(len(p.workers), pieces)
	for i := active - 1; i >= 0; i-- {
		p.workers[i].share.Store(uint64(pieces*i/active) | uint64(pieces*(i+1)/active)<<32)
		p.workers[i].rouse()
	}
	p.work(ctx, 0)
	p.await(0)
}

func (p *Pool) serve(id int) {
	for p.await(id); !p.closed.Load(); p.await(id) {
		p.work(context.Background(), id)
	}
}

// work does pieces until none is left to claim.
func (p *Pool) work(ctx context.Context, id int) {
	done := int64(0)
	for i := range p.workers {
		owner := id + i
		if owner >= len(p.workers) {
			owner -= len(p.workers)
		}
		for {
			piece, ok := p.workers[owner].claim(i == 0)
			if !ok {
				break
			}
			if ctx.Err() != nil {
				p.cancelled.Store(true)
			}
			if !p.cancelled.Load() {
				p.body(id, piece*p.grain, min((piece+1)*p.grain, p.count))
			}
			done++
		}
	}
	if done > 0 && p.pending.Add(-done) == 0 && id != 0 {
		p.workers[0].rouse()
	}
}

func (w *worker) claim(front bool) (piece int, ok bool) {
	for {
		share := w.share.Load()
		next, end := uint32(share), uint32(share>>32)
		switch {
		case next == end:
			return 0, false
		case front && w.share.CompareAndSwap(share, share+1):
			return int(next), true
		case !front && w.share.CompareAndSwap(share, share-1<<32):
			return int(end - 1), true
		}
	}
}

// ready reports whether a worker's wait is over: the caller's ends with the loop, and the others' with a share.
func (p *Pool) ready(id int) bool {
	if id == 0 {
		return p.pending.Load() == 0
	}
	share := p.workers[id].share.Load()
	return uint32(share) != uint32(share>>32) || p.closed.Load()
}

// await spins, then parks, until the worker is ready.
func (p *Pool) await(id int) {
	for w := &p.workers[id]; !p.spin(id); {
		w.parked.Store(true)
		// Whoever clears the flag owes or spares the one token.
		if !p.ready(id) || !w.parked.CompareAndSwap(true, false) {
			<-w.wake
		}
	}
}

func (p *Pool) spin(id int) bool {
	var start time.Time
	for yield := turn; ; {
		for range 32 {
			if p.ready(id) {
				return true
			}
			processor.Relax()
		}
		if start.IsZero() {
			start = time.Now()
		}
		switch waited := time.Since(start); {
		case waited >= p.patience:
			return false
		case waited >= yield:
			runtime.Gosched()
			yield += turn
		}
	}
}

func (w *worker) rouse() {
	if w.parked.Load() && w.parked.CompareAndSwap(true, false) {
		w.wake <- struct{}{}
	}
}
