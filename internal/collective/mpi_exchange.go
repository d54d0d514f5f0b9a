//go:build !novulkan && linux && (amd64 || arm64)

package collective

import (
	"context"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// longestNap bounds how late a rank that has waited long notices a message, or a cancelled context.
const longestNap = 4 * time.Millisecond

// request is a message under way. Messages are point to point: a blocking collective would spin, and could not tell
// that a rank has left.
type request struct {
	handle  uint64 // holds either ABI's MPI_Request
	peer    int
	receive bool
	// want is the size that a received message should have. An empty one says that the peer is finalizing.
	want int
}

func (m *mpi) exchange(ctx context.Context, send, got [][]byte, want []int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if cause := m.stopped.Load(); cause != nil {
		return *cause
	}
	stage(m.out, send, m.staged)
	m.requests = m.requests[:0]
	for peer := range m.size {
		if peer == m.rank {
			got[peer] = m.staged[peer]
			continue
		}
		got[peer] = m.in[peer*chunk:][:want[peer]]
		if want[peer] > 0 {
			if err := m.receive(peer, want[peer]); err != nil {
				return err
			}
		}
		if len(send[peer]) > 0 {
			if err := m.post(m.lib.isend, m.staged[peer], request{peer: peer}); err != nil {
				return err
			}
		}
	}
	return m.await(ctx)
}

// takeLeave swaps empty messages with every rank. One that expected data gets an error in place of a hang.
func (m *mpi) takeLeave() error {
	m.requests = m.requests[:0]
	for peer := range m.size {
		if peer == m.rank {
			continue
		}
		if err := m.receive(peer, 0); err != nil {
			return err
		}
		if err := m.post(m.lib.isend, m.out[:0], request{peer: peer}); err != nil {
			return err
		}
	}
	return m.await(context.Background())
}

// receive leaves room for any message, so that one of the wrong size can be reported.
func (m *mpi) receive(peer, want int) error {
	return m.post(m.lib.irecv, m.in[peer*chunk:][:chunk], request{peer: peer, receive: true, want: want})
}

func (m *mpi) post(f function, data []byte, r request) error {
	const tag = 0
	l := m.lib
	m.requests = append(m.requests, r)
	handle := &m.requests[len(m.requests)-1].handle
	return l.call(f, address(unsafe.SliceData(data)), uintptr(len(data)), l.byteType, uintptr(r.peer), tag, l.commWorld, address(handle))
}

// await polls until every request is complete.
func (m *mpi) await(ctx context.Context) error {
	for start := time.Now(); ; {
		for i := len(m.requests) - 1; i >= 0; i-- {
			done, err := m.poll(&m.requests[i])
			if err != nil {
				return err
			}
			if last := len(m.requests) - 1; done {
				m.requests[i], m.requests = m.requests[last], m.requests[:last]
			}
		}
		if len(m.requests) == 0 {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		pause(time.Since(start))
	}
}

func (m *mpi) poll(r *request) (done bool, err error) {
	l := m.lib
	if err := l.call(l.test, address(&r.handle), address(&l.number), address(&l.status)); err != nil || l.number == 0 {
		return false, err
	}
	if !r.receive {
		return true, nil
	}
	switch size, err := l.ask(l.getCount, address(&l.status), l.byteType); {
	case err != nil || size == r.want:
		return true, err
	case size == 0:
		return true, fmt.Errorf("rank %d has finished early", r.peer)
	case r.want == 0:
		return true, fmt.Errorf("this rank has finished while rank %d goes on", r.peer)
	default:
		return true, errOutOfStep(r.peer, size, r.want)
	}
}

// pause lets a long wait grow by about a sixteenth. Go's timers are too coarse for that.
func pause(waited time.Duration) {
	switch {
	case waited < 5*time.Microsecond:
	case waited < 5*patience:
		// The rank that we wait for may need this core.
		_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	default:
		nap := unix.NsecToTimespec(int64(min(waited/16, longestNap)))
		_ = unix.Nanosleep(&nap, nil) // a signal only shortens it
	}
}
