package collective

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// patience is how long a rank polls before it sleeps. It outlasts the usual skew between ranks within a layer.
const patience = 200 * time.Microsecond

// Local returns n ranks in this process, each to be used from a goroutine of its own. When one fails, or its context
// is cancelled, the others' calls fail with its error.
func Local(n int) []Group {
	m := &meeting{seats: make([]seat, max(n, 0)), broken: make(chan struct{})}
	groups := make([]Group, len(m.seats))
	for i := range groups {
		s := &m.seats[i]
		s.meeting, s.rank, s.wake = m, i, make(chan struct{}, 1)
		for j := range s.trays {
			s.trays[j].messages = make([][]byte, n)
		}
		groups[i] = newGroup(i, n, s)
	}
	return groups
}

// meeting is what the ranks of a local group share.
type meeting struct {
	seats  []seat
	once   sync.Once
	broken chan struct{}
	cause  error
	_      [64]byte
	// arrivals reaches k times the number of ranks when all have filled their trays for round k.
	arrivals atomic.Uint64
	_        [64]byte
}

// seat is one rank's transport.
type seat struct {
	meeting *meeting
	rank    int
	round   uint64
	// Two trays need only one wait a round: all have read round k before any can pass round k+1.
	trays [2]struct {
		room     []byte
		messages [][]byte
	}
	parked atomic.Bool
	wake   chan struct{}
	_      [64]byte
}

func (s *seat) exchange(ctx context.Context, send, got [][]byte, _ []int) error {
	m := s.meeting
	s.round++
	tray := &s.trays[s.round%2]
	tray.room = stage(tray.room, send, tray.messages)
	if all := s.round * uint64(len(m.seats)); m.arrivals.Add(1) == all {
		for i := range m.seats {
			m.seats[i].rouse()
		}
	} else if err := s.await(ctx, all); err != nil {
		return err
	}
	for i := range got {
		got[i] = m.seats[i].trays[s.round%2].messages[s.rank]
	}
	return nil
}

// await spins, then parks, until there have been that many arrivals.
func (s *seat) await(ctx context.Context, arrivals uint64) error {
	m := s.meeting
	for start := time.Now(); time.Since(start) < patience; runtime.Gosched() {
		for range 256 {
			if m.arrivals.Load() >= arrivals {
				return nil
			}
		}
	}
	s.parked.Store(true)
	defer s.parked.Store(false)
	for m.arrivals.Load() < arrivals {
		select {
		case <-s.wake:
		case <-ctx.Done():
			return ctx.Err()
		case <-m.broken:
			// The failure may belong to a later round.
			if m.arrivals.Load() < arrivals {
				return m.cause
			}
		}
	}
	return nil
}

func (s *seat) rouse() {
	if s.parked.Load() {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

func (s *seat) abandon(cause error) {
	s.meeting.once.Do(func() {
		s.meeting.cause = cause
		close(s.meeting.broken)
	})
}
