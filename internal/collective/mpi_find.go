//go:build !novulkan && linux && (amd64 || arm64)

package collective

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
)

// libraryNames are MPICH's names: for the standard ABI, on Debian, and for its own ABI elsewhere.
var libraryNames = []string{"libmpi_abi.so.1", "libmpich.so.12", "libmpi.so.12"}

// candidates lists the libraries to try. A library may not understand another release's launcher, so the launcher's
// own come first, then those that the system's loader finds, then those of the mpirun on the path.
func candidates() []string {
	paths := append(installedWith(launcher()), libraryNames...)
	if mpirun, err := exec.LookPath("mpirun"); err == nil {
		paths = append(paths, installedWith(mpirun)...)
	}
	return paths
}

// launcher returns the program of MPICH's that started this process, perhaps through scripts, or "".
func launcher() string {
	for pid := os.Getppid(); pid > 1; pid = parent(pid) {
		program, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
		if name := filepath.Base(program); name == "hydra_pmi_proxy" || strings.HasPrefix(name, "mpiexec") {
			return program
		}
	}
	return ""
}

// parent returns 0 if it cannot tell.
func parent(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
	number, _, _ := strings.Cut(rest, "\n")
	pid, _ = strconv.Atoi(number)
	return pid
}

// installedWith lists the libraries under the same prefix as a program.
func installedWith(program string) (paths []string) {
	program, err := filepath.EvalSymlinks(program)
	if err != nil || !filepath.IsAbs(program) {
		return nil
	}
	multiarch := map[string]string{"amd64": "lib/x86_64-linux-gnu", "arm64": "lib/aarch64-linux-gnu"}[runtime.GOARCH]
	for _, dir := range []string{"lib", "lib64", multiarch} {
		for _, name := range libraryNames {
			path := filepath.Join(program, "../..", dir, name)
			if _, err := os.Stat(path); err == nil {
				paths = append(paths, path)
			}
		}
	}
	return paths
}
