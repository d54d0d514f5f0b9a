//go:build !novulkan && linux && (amd64 || arm64)

package collective

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vkquant/vkquant/internal/collective/mpitest"
)

const roleVariable, doomedVariable = "VKQUANT_TEST_ROLE", "VKQUANT_TEST_DOOMED"

// roles are the programs that this binary runs as a rank. Each ends with Exit unless it says otherwise.
var roles = map[string]func(context.Context, Group) error{
	"exercise": func(ctx context.Context, g Group) error {
		if err := exercise(ctx, g); err != nil {
			return err
		}
		step := steady(ctx, g)
		if n := testing.AllocsPerRun(100, func() { _ = step() }); n > 0 {
			return fmt.Errorf("%v allocations a step", n)
		}
		if !recoversFromNil() {
			return errors.New("no panic")
		}
		fmt.Printf("rank %d of %d\n", g.Rank(), g.Size())
		return step()
	},
	// Go's own exit, which is what returning from main does, on ranks that end at different times.
	"return": func(ctx context.Context, g Group) error {
		if err := errors.Join(Finalize(), Finalize()); err != nil {
			return err
		}
		if err := g.Sum(ctx, make([]float32, 1)); !errors.Is(err, errFinalized) {
			return errors.Join(err, errors.New("a sum after Finalize did not say so"))
		}
		time.Sleep(time.Duration(g.Rank()) * 300 * time.Millisecond)
		fmt.Printf("rank %d of %d\n", g.Rank(), g.Size())
		os.Exit(0)
		return nil
	},
	"idle": func(ctx context.Context, g Group) error {
		const wait = time.Second
		if g.Rank() == 0 {
			time.Sleep(wait)
		}
		before := processorTime()
		err := g.Broadcast(ctx, make([]byte, 1))
		if used := processorTime() - before; used > wait/5 {
			return fmt.Errorf("waiting %v took %v of a core", wait, used)
		}
		fmt.Printf("rank %d of %d\n", g.Rank(), g.Size())
		return err
	},
	"killed": lastRank(func(context.Context, Group) error { return syscall.Kill(os.Getpid(), syscall.SIGKILL) }),
	"fails":  lastRank(func(context.Context, Group) error { return errors.New("a bad file") }),
	"leaves": lastRank(func(context.Context, Group) error { return nil }),
	"vanishes": func(ctx context.Context, g Group) error {
		if g.Rank() > 0 {
			return nil
		}
		return g.Gather(ctx, nil, make([]byte, 1), []int{0, 0, 1})
	},
	"longer": lastRank(func(ctx context.Context, g Group) error { return g.Sum(ctx, make([]float32, 2)) }),
	"cancelled": func(ctx context.Context, g Group) error {
		if g.Rank() == 0 {
			time.Sleep(time.Hour)
		}
		ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		fmt.Println(g.Broadcast(ctx, make([]byte, 1)))
		Exit(0)
		return nil
	},
	"latency": func(ctx context.Context, g Group) (err error) {
		for _, n := range []int{1, 4096, 1 << 20} {
			x, times := make([]float32, n), make([]time.Duration, 201)
			for i := range times {
				start := time.Now()
				err = g.Sum(ctx, x)
				times[i] = time.Since(start)
			}
			if slices.Sort(times); g.Rank() == 0 {
				fmt.Printf("%d values: %v\n", n, times[len(times)/2])
			}
		}
		return err
	},
}

// lastRank gives the last rank a role, while the others wait for a sum from it.
func lastRank(role func(context.Context, Group) error) func(context.Context, Group) error {
	return func(ctx context.Context, g Group) error {
		if g.Rank() == g.Size()-1 {
			return role(ctx, g)
		}
		return g.Sum(ctx, make([]float32, 1))
	}
}

// recoversFromNil needs Go's handler of SIGSEGV.
func recoversFromNil() (recovered bool) {
	defer func() { recovered = recover() != nil }()
	runtime.KeepAlive(*map[int]*int{}[0])
	return false
}

func processorTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// removeSegments unlinks this job's shared memory, which MPICH 5 leaves behind after a failure.
func removeSegments(g Group) error {
	if err := g.Sum(context.Background(), make([]float32, 1)); err != nil {
		return err
	}
	maps, err := os.ReadFile("/proc/self/maps")
	for _, word := range strings.Fields(string(maps)) {
		if strings.HasPrefix(word, "/dev/shm/mpich_shm_") {
			_ = os.Remove(word) // every rank tries
		}
	}
	return errors.Join(err, g.Sum(context.Background(), make([]float32, 1)))
}

func TestMain(m *testing.M) {
	role := roles[os.Getenv(roleVariable)]
	if role == nil {
		os.Exit(m.Run())
	}
	g, err := World()
	if err == nil && os.Getenv(doomedVariable) != "" {
		err = removeSegments(g)
	}
	if err == nil {
		err = role(context.Background(), g)
	}
	if err == nil {
		err = Finalize()
	}
	status := 0
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 7
	}
	Exit(status)
	os.Exit(status)
}

func play(cmd *exec.Cmd, role string, env ...string) (output string, status int) {
	cmd.Env = append(append(cmd.Environ(), roleVariable+"="+role), env...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		return err.Error(), -1
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func TestJobsThatSucceed(t *testing.T) {
	for _, c := range []struct {
		role  string
		ranks int
	}{{"exercise", 1}, {"exercise", 2}, {"exercise", 3}, {"return", 3}, {"idle", 2}} {
		t.Run(fmt.Sprint(c.role, c.ranks), func(t *testing.T) {
			var want []string
			for rank := range c.ranks {
				want = append(want, fmt.Sprintf("rank %d of %d\n", rank, c.ranks))
			}
			out, status := play(mpitest.Command(t, c.ranks, os.Args[0]), c.role)
			if status != 0 || !slices.Equal(slices.Sorted(strings.Lines(out)), want) {
				t.Errorf("status %d, output:\n%s", status, out)
			}
		})
	}
}

func TestOneRankEndsTheJob(t *testing.T) {
	for _, c := range []struct {
		role, want string
		status     int // 0 for any failure
	}{
		{"killed", "", 0},
		{"fails", "a bad file", 7},
		{"leaves", "has finished", 7},
		{"longer", "the same calls", 7},
		{"cancelled", "deadline exceeded", 1},
		{"vanishes", "rank 2 has finished", 7},
	} {
		t.Run(c.role, func(t *testing.T) {
			start := time.Now()
			out, status := play(mpitest.Command(t, 3, os.Args[0]), c.role, doomedVariable+"=1")
			if status == 0 || c.status != 0 && status != c.status || !strings.Contains(out, c.want) || time.Since(start) > time.Minute {
				t.Errorf("status %d after %v, output:\n%s", status, time.Since(start), out)
			}
		})
	}
}

func TestLaunchers(t *testing.T) {
	check := func(cmd *exec.Cmd, wantStatus int, want string, env ...string) {
		t.Helper()
		if out, status := play(cmd, "exercise", env...); status != wantStatus || !strings.Contains(out, want) {
			t.Errorf("%v %v: status %d, output:\n%s", cmd, env, status, out)
		}
	}
	check(exec.Command(os.Args[0]), 0, "rank 0 of 1")
	check(exec.Command(os.Args[0]), 7, "Open MPI's mpirun", "OMPI_COMM_WORLD_SIZE=2")
	// The library is found through a script that stays between the launcher and the rank.
	check(mpitest.Command(t, 1, "sh", "-c", `"$0"; exit`, os.Args[0]), 0, "rank 0 of 1")
	// A library that cannot reach the launcher starts alone.
	check(mpitest.Command(t, 1, "env", "-u", "PMI_FD", "PMI_SIZE=2", os.Args[0]), 7, "started 2 ranks but the MPI library sees 1")
}

func TestNoLibrary(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for path, want := range map[string]string{filepath.Join(t.TempDir(), "libmpich.so.12"): "install MPICH", "libc.so.6": "MPI_"} {
		if _, err := openLibrary([]string{path}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", path, err)
		}
	}
}

// BenchmarkMPISum logs the median times of a sum between two ranks.
func BenchmarkMPISum(b *testing.B) {
	for b.Loop() {
		out, status := play(mpitest.Command(b, 2, os.Args[0]), "latency")
		if b.Log(out); status != 0 {
			b.Fatalf("status %d", status)
		}
	}
}
