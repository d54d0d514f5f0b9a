package gpu

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/testenv"
)

// failWriter fails its test with whatever is logged.
type failWriter struct{ t *testing.T }

func (w failWriter) Write(line []byte) (int, error) {
	w.t.Errorf("%s", line)
	return len(line), nil
}

// open opens the first device, under the validation layer if there is one.
func open(t *testing.T, opts Options) *device {
	t.Helper()
	opts.Validate = testenv.Validate()
	opts.Logger = slog.New(slog.NewTextHandler(failWriter{t}, nil))
	d, err := Open(0, opts)
	if errors.Is(err, driver.ErrNoLoader) || errors.Is(err, driver.ErrNoDriver) {
		testenv.Missing(t, "a Vulkan driver", "run make test, or install one: "+err.Error())
	}
	check(t, err)
	t.Cleanup(func() { check(t, d.Close()) })
	return d.(*device)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
