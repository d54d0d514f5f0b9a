//go:build glfw && linux

package glfw

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/go-gl/glfw/v3.3/glfw"

	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/model"
)

const prompt = "Why is the sky blue?"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs GLFW for the rest of a test. On X11 any one thread will do for the main one.
func start(t *testing.T) {
	runtime.LockOSThread()
	check(t, glfw.Init())
	t.Cleanup(glfw.Terminate)
}

func needDisplay(t *testing.T) {
	if os.Getenv("DISPLAY") == "" {
		testenv.Missing(t, "an X display", "run make test-glfw")
	}
}

func reply(t *testing.T, device string, loader uintptr) string {
	t.Helper()
	m, err := model.Load(t.Context(), testenv.Data(t, "models/llama"), model.Options{Device: device, Scheme: "fp8", GetInstanceProcAddr: loader})
	check(t, err)
	r, err := m.Generate(t.Context(), model.Request{Messages: []model.Message{{Role: "user", Content: prompt}}, MaxTokens: 8})
	check(t, err)
	check(t, m.Close())
	if r.Text == "" {
		t.Fatal("an empty reply")
	}
	return r.Text
}

func TestModelRunsOnGLFWsLoader(t *testing.T) {
	needDisplay(t)
	want := reply(t, "reference", 0)
	start(t)
	loader, err := GetInstanceProcAddr()
	check(t, err)
	if got := reply(t, "gpu", loader); got != want {
		t.Errorf("got %q, and the reference %q", got, want)
	}
	// Had the runtime opened the loader for itself, it would outlast GLFW.
	loaded := func() bool {
		maps, err := os.ReadFile("/proc/self/maps")
		check(t, err)
		return strings.Contains(string(maps), "/libvulkan.so")
	}
	before := loaded()
	if glfw.Terminate(); !before || loaded() {
		t.Errorf("the loader was mapped before Terminate: %v, and after: %v", before, loaded())
	}
}

func TestGLFWNotRunning(t *testing.T) {
	fails := func(when string) {
		if loader, err := GetInstanceProcAddr(); loader != 0 || err == nil || !strings.Contains(err.Error(), "needs a display") {
			t.Errorf("%s: got %#x, %v", when, loader, err)
		}
	}
	fails("before Init")
	t.Run("no display", func(t *testing.T) {
		t.Setenv("DISPLAY", "")
		start(t)
		fails("with no display")
	})
	// An error left with GLFW would make this start panic.
	needDisplay(t)
	start(t)
	glfw.Terminate()
	fails("after Terminate")
}

func TestExample(t *testing.T) {
	needDisplay(t)
	program := filepath.Join(t.TempDir(), "window")
	if out, err := exec.Command("go", "build", "-tags", "glfw", "-o", program, "../examples/window").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	example := func(env ...string) (stdout, stderr string, err error) {
		var messages strings.Builder
		cmd := exec.CommandContext(t.Context(), program, "-model", testenv.Data(t, "models/llama"), "-p", prompt, "-n", "8")
		cmd.Env, cmd.Stderr = append(os.Environ(), env...), &messages
		out, err := cmd.Output()
		return string(out), messages.String(), err
	}
	if out, messages, err := example(); err != nil || out != reply(t, "reference", 0)+"\n" {
		t.Errorf("printed %q: %v: %s", out, err, messages)
	}
	for setting, want := range map[string]string{"DISPLAY=": "needs a display", "VK_LOADER_DRIVERS_DISABLE=*": "driver"} {
		if _, messages, err := example(setting); err == nil || !strings.Contains(messages, want) || strings.Contains(messages, "goroutine") {
			t.Errorf("with %s: %v: %s", setting, err, messages)
		}
	}
}
