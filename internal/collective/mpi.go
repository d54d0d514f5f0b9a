//go:build !novulkan && linux && (amd64 || arm64)

package collective

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

var errFinalized = errors.New("MPI has been finalized")

// mpi is the process's transport and job.
type mpi struct {
	// mu serializes the calls of the library.
	mu  sync.Mutex
	lib *library
	// onMain runs a function on the thread that started MPI, which alone may finalize it.
	onMain     chan func()
	rank, size int
	// stopped says why there will be no more exchanges.
	stopped atomic.Pointer[error]

	// The library sees only these buffers. They are never freed, so a network card may keep them registered, and a
	// request that was given up may still use them.
	out, in  []byte
	staged   [][]byte
	requests []request
}

func startMPI() (*group, error) {
	m := &mpi{onMain: make(chan func())}
	go func() {
		runtime.LockOSThread()
		for f := range m.onMain {
			f()
		}
	}()
	if err := m.runOnMain(m.start); err != nil {
		return nil, err
	}
	m.out, m.in = make([]byte, m.size*chunk), make([]byte, m.size*chunk)
	m.staged, m.requests = make([][]byte, m.size), make([]request, 0, 2*m.size)
	j := job(m)
	started.Store(&j)
	return newGroup(m.rank, m.size, m), nil
}

func (m *mpi) runOnMain(f func() error) error {
	result := make(chan error)
	m.onMain <- func() { result <- f() }
	return <-result
}

func (m *mpi) start() error {
	l, err := openLibrary(candidates())
	if err != nil {
		return err
	}
	m.lib = l
	level, err := l.ask(l.initThread, 0, 0, l.threadSerialized)
	if err != nil {
		return err
	}
	if uintptr(level) < l.threadSerialized {
		return errors.New("the library was built without threads: use an MPICH that has MPI_THREAD_SERIALIZED")
	}
	if err := l.call(l.setErrhandler, l.commWorld, l.errorsReturn); err != nil {
		return err
	}
	if m.rank, err = l.ask(l.commRank, l.commWorld); err != nil {
		return err
	}
	m.size, err = l.ask(l.commSize, l.commWorld)
	return err
}

func (m *mpi) abandon(cause error) { m.stopped.CompareAndSwap(nil, &cause) }

func (m *mpi) finalize() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if cause := m.stopped.Load(); cause != nil {
		if errors.Is(*cause, errFinalized) {
			return nil
		}
		return fmt.Errorf("cannot finalize MPI after a failure: %w", *cause)
	}
	err := m.takeLeave()
	if err == nil {
		err = m.runOnMain(m.stop)
	}
	if err != nil {
		m.abandon(err)
		return fmt.Errorf("finalizing MPI: %w", err)
	}
	m.abandon(errFinalized)
	return nil
}

func (m *mpi) stop() error {
	if err := m.lib.call(m.lib.finalize); err != nil {
		return err
	}
	// MPICH 5 tells mpirun that this rank ended well only from an atexit handler, and Go's exit runs none.
	// Unloading the library runs its own handlers and no others.
	return purego.Dlclose(m.lib.handle)
}

func (m *mpi) exit(status int) {
	if status == 0 {
		if m.finalize() == nil {
			purego.SyscallN(m.lib.exit.address, 0)
		}
		status = 1
	}
	if cause := m.stopped.Load(); cause == nil || !errors.Is(*cause, errFinalized) {
		drainOutput()
		purego.SyscallN(m.lib.abort.address, m.lib.commWorld, uintptr(status))
	}
	purego.SyscallN(m.lib.exit.address, uintptr(status))
}

// drainOutput gives mpirun a moment to read what this rank has printed. On an abort it drops the rest, and with it the
// reason for the failure.
func drainOutput() {
	deadline := time.Now().Add(500 * time.Millisecond)
	for _, pipe := range []int{unix.Stdout, unix.Stderr} {
		for time.Now().Before(deadline) {
			if unread, err := unix.IoctlGetUint32(pipe, unix.TIOCINQ); err != nil || unread == 0 {
				break
			}
			time.Sleep(time.Millisecond)
		}
	}
}
