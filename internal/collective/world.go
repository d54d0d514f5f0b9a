package collective

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
)

// A job is this process's part in an MPI job.
type job interface {
	finalize() error
	// exit does not return.
	exit(status int)
}

// MPI starts at most once in a process, so this state cannot belong to a caller.
var (
	world   = sync.OnceValues(join)
	started atomic.Pointer[job]
)

// World returns this process's end of MPI_COMM_WORLD, the same one on every call. Without mpirun it is one rank, and
// needs no MPI. Otherwise the process must end with Finalize or Exit.
func World() (Group, error) { return world() }

func join() (Group, error) {
	if os.Getenv("OMPI_COMM_WORLD_SIZE") != "" {
		return nil, errors.New("this is Open MPI's mpirun, and only MPICH is supported: start the program with MPICH's (mpirun.mpich on Debian and Ubuntu)")
	}
	ranks := cmp.Or(os.Getenv("PMI_SIZE"), os.Getenv("SLURM_STEP_NUM_TASKS"))
	if os.Getenv("PMI_FD")+os.Getenv("PMI_PORT")+os.Getenv("PMIX_RANK") == "" && (ranks == "" || ranks == "1") {
		return Local(1)[0], nil
	}
	g, err := startMPI()
	if err != nil {
		return nil, fmt.Errorf("starting MPI: %w", err)
	}
	if ranks != "" && ranks != fmt.Sprint(g.Size()) {
		return nil, g.fail(fmt.Errorf("the launcher started %s ranks but the MPI library sees %d: use the mpirun that came with the library", ranks, g.Size()))
	}
	return g, nil
}

// Finalize waits until every rank has called it, then leaves MPI, so that main may return. If a rank ends without it,
// mpirun kills the others. It fails, without waiting, if a call of this rank has failed; the process should then end
// with a failure. It does nothing if MPI was never started, or a second time.
func Finalize() error {
	if j := started.Load(); j != nil {
		return (*j).finalize()
	}
	return nil
}

// Exit ends the process if MPI was started, and otherwise returns. With status 0 it finalizes first. With another, or
// if that fails, it ends every rank at once with a failure. Call Finalize first to learn why it failed.
func Exit(status int) {
	if j := started.Load(); j != nil {
		(*j).exit(status)
	}
}
