package driver

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/testenv"
)

func validating() bool { return os.Getenv("VKQUANT_TEST_VALIDATE") == "1" }

// testInstance fails the test on any validation message, leaks at Close included, unless options has its own handler.
func testInstance(t testing.TB, options Options, newest Version) *Instance {
	t.Helper()
	options.Validate = validating()
	if options.OnMessage == nil {
		options.OnMessage = func(message string) { t.Error(message) }
	}
	in, err := openInstance(options, newest)
	if errors.Is(err, ErrNoLoader) || errors.Is(err, ErrNoDriver) {
		testenv.Missing(t, "a Vulkan driver", "run it under tools/with-vulkan.sh")
	}
	ok(t, err)
	t.Cleanup(in.Close)
	return in
}

func testDevice(t testing.TB, options Options) *Device {
	t.Helper()
	d, err := testInstance(t, options, vulkan13).Open(0)
	ok(t, err)
	return d
}

// inEveryMode runs a test on a fresh device with each combination of options, and as Vulkan 1.1.
func inEveryMode(t *testing.T, test func(*testing.T, *Device)) {
	for _, mode := range []struct {
		name    string
		options Options
		newest  Version
	}{
		{"plain", Options{}, vulkan13},
		{"discrete", Options{ForceDiscrete: true}, vulkan13},
		{"minimum", Options{MinimumLimits: true}, vulkan12},
		{"discrete minimum", Options{ForceDiscrete: true, MinimumLimits: true}, vulkan11},
	} {
		t.Run(mode.name, func(t *testing.T) {
			d, err := testInstance(t, mode.options, mode.newest).Open(0)
			ok(t, err)
			test(t, d)
		})
	}
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks for one line that holds every fragment.
func wantError(t testing.TB, err error, fragments ...string) {
	t.Helper()
	for _, f := range fragments {
		if err == nil || !strings.Contains(err.Error(), f) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got error %v, want one line with %q", err, f)
		}
	}
}

func wantIs(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Errorf("got error %v, want %v", err, target)
	}
}

func spirv(t testing.TB, name string) []byte {
	t.Helper()
	code, err := os.ReadFile(filepath.Join("testdata", "spv", name+".spv"))
	ok(t, err)
	return code
}

func buffer(t testing.TB, d *Device, size int, kind BufferKind) *Buffer {
	t.Helper()
	b, err := d.NewBuffer(size, kind)
	ok(t, err)
	return b
}

func record(t testing.TB, d *Device, maxCost float64, commands ...Command) *Recording {
	t.Helper()
	r, err := d.Record(commands, maxCost)
	ok(t, err)
	return r
}

func whole(b *Buffer) Range { return Range{Buffer: b, Size: b.Size()} }

// affine returns the command y = x×factor + add.
func affine(t testing.TB, d *Device, y, x Range, factor, add uint32) Command {
	t.Helper()
	p, err := d.Pipeline(PipelineSpec{Name: "affine", SPIRV: spirv(t, "affine"), Bindings: 2, Constants: []uint32{64, factor}})
	ok(t, err)
	y.Write = true
	n := (x.Size + 3) / 4
	return Command{Label: "affine", Pipeline: p, Bindings: []Range{x, y}, Push: []uint32{uint32(n), add}, Groups: [3]int{(n + 63) / 64, 1, 1}, Cost: 1}
}

func readWords(t testing.TB, d *Device, b *Buffer) []uint32 {
	t.Helper()
	data, words := make([]byte, b.Size()), make([]uint32, b.Size()/4)
	ok(t, d.Read(b, 0, data))
	_, err := binary.Decode(data, binary.LittleEndian, words)
	ok(t, err)
	return words
}

func wantAll(t testing.TB, words []uint32, want uint32) {
	t.Helper()
	for i, w := range words {
		if w != want {
			t.Errorf("word %d is %d, want %d", i, w, want)
			return
		}
	}
}
