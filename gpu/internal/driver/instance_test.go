package driver

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestAdapters(t *testing.T) {
	in := testInstance(t, Options{}, vulkan13)
	for _, a := range in.Adapters() {
		t.Logf("%+v", a)
		l, floor := a.Limits, a.Limits.minimum()
		if a.Name == "" || a.APIVersion < vulkan11 || a.MemoryBytes <= 0 || a.BudgetBytes > a.MemoryBytes ||
			l.MaxBinding < floor.MaxBinding || l.MaxAllocation < floor.MaxAllocation || floor.OffsetAlignment%l.OffsetAlignment != 0 ||
			l.MaxGroups[2] < floor.MaxGroups[2] || l.SharedBytes < floor.SharedBytes || l.MaxAllocations < floor.MaxAllocations {
			t.Errorf("impossible adapter %+v", a)
		}
	}
	_, err := in.Open(len(in.Adapters()))
	wantError(t, err, fmt.Sprint("no Vulkan device ", len(in.Adapters())))
}

func TestCallersLoader(t *testing.T) {
	system := testInstance(t, Options{}, vulkan13)
	own := testInstance(t, Options{GetInstanceProcAddr: uintptr(system.loader)}, vulkan13)
	if got, want := own.Adapters()[0].Name, system.Adapters()[0].Name; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// The loader reads its environment once, and writes to the real stderr, so each case needs a process.
func TestMissingParts(t *testing.T) {
	const child = "VKQUANT_TEST_CHILD"
	if mode := os.Getenv(child); mode != "" {
		_, err := OpenInstance(Options{Validate: mode == "layer"})
		fmt.Println(err)
		os.Exit(0)
	}
	testInstance(t, Options{}, vulkan13)
	nowhere := filepath.Join(t.TempDir(), "none.json")
	for want, environment := range map[error][]string{
		ErrNoDriver: {child + "=driver", "VK_DRIVER_FILES=" + nowhere, "VK_ICD_FILENAMES=" + nowhere},
		ErrNoLayer:  {child + "=layer", "VK_LAYER_PATH=" + t.TempDir()},
	} {
		cmd := exec.Command(os.Args[0], "-test.run=^TestMissingParts$")
		cmd.Env = append(os.Environ(), environment...)
		out, err := cmd.CombinedOutput()
		ok(t, err)
		if text := string(out); !strings.HasPrefix(text, want.Error()) || !strings.Contains(text, "install") || strings.Count(text, "\n") != 1 {
			t.Errorf("got %q, want only a line on %v and what to install", text, want)
		}
	}
}
