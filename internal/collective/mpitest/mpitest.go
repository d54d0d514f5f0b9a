// Package mpitest starts real MPI ranks for tests.
package mpitest

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/vkquant/vkquant/internal/testenv"
)

// limit ends a job that hangs before go test's own limit does, which would leave the ranks running.
const limit = 5 * time.Minute

// Command returns an mpirun command that starts ranks of a program on this machine, and is stopped with the test.
// Append to its Env to add variables. The ranks find the library beside the mpirun that started them.
func Command(t testing.TB, ranks int, program string, args ...string) *exec.Cmd {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	options := []string{"-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1", "-n", strconv.Itoa(ranks), program}
	cmd := exec.CommandContext(ctx, mpirun(t), append(options, args...)...)
	// Shared memory alone: the ranks neither probe nor listen on the machine's networks.
	cmd.Env = append(os.Environ(), "UCX_TLS=self,sm", "FI_PROVIDER=shm")
	// mpirun passes this signal on to the ranks.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 5 * time.Second
	return cmd
}

// mpirun returns the launcher that VKQUANT_TEST_MPIRUN names, or else the system's MPICH's.
func mpirun(t testing.TB) string {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("MPI is supported on Linux alone")
	}
	if path := os.Getenv("VKQUANT_TEST_MPIRUN"); path != "" {
		return path
	}
	// Plain mpirun may be Open MPI's.
	for _, name := range []string{"mpirun.mpich", "mpiexec.hydra"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	testenv.Missing(t, "MPICH", "install micromamba and run make test, or (Debian, Ubuntu) run: sudo apt-get install mpich")
	return ""
}
