package runtime

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/gpu"
	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/tensor"
)

type tensors = map[string]*tensor.Tensor

func second[T any](_ T, err error) error { return err }

// failing turns each line written to it into a failure.
type failing struct{ t *testing.T }

func (f failing) Write(line []byte) (int, error) {
	f.t.Errorf("logged: %s", line)
	return len(line), nil
}

// device opens a real device, on which any warning fails the test.
func device(t *testing.T, name string) *Device {
	t.Helper()
	return deviceAt(t, name, "")
}

// tunable is device with a cache of its own. A GPU checks each tier again there, so it gets only the lowest.
func tunable(t *testing.T, name string) *Device {
	t.Helper()
	testenv.OwnCache(t)
	return deviceAt(t, name, map[string]string{"gpu": "portable"}[name])
}

func deviceAt(t *testing.T, name, tier string) *Device {
	t.Helper()
	if name == "gpu" {
		testenv.NeedVulkan(gpu.List(gpu.Options{}))(t)
	}
	return oracle.Opened(Open(Options{
		Device: name, Tier: tier, Validate: testenv.Validate(),
		Logger: slog.New(slog.NewTextHandler(failing{t}, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}))(t)
}

func load(t *testing.T, d *Device, b *graph.Builder, outputs ...graph.Value) *Session {
	t.Helper()
	s := oracle.Must(d.Load(t.Context(), oracle.Must(b.Build(outputs...))(t)))(t)
	t.Cleanup(func() { oracle.Must(0, s.Close())(t) })
	return s
}

func quantized(t *testing.T, src tensor.Source, scheme string) *tensor.Tensor {
	t.Helper()
	return oracle.Must(quant.Quantize(src, scheme, quant.MinMax))(t)
}

// scaler returns a graph that gives y = factor × x through a parameter, and twice = x + x, for x of shape [m 2].
func scaler(t *testing.T, factor float32) *graph.Graph {
	var b graph.Builder
	x := b.Input("x", tensor.F32, graph.Symbol("m"), graph.Size(2))
	w := b.Param("w", tensor.FromFloat32([]float32{factor, 0, 0, factor}, 2, 2))
	return oracle.Must(b.Build(b.Linear("y", x, w, graph.Value{}), b.Add("twice", x, x)))(t)
}

// ramp returns a matrix of shape [rows 2] that holds step, 2×step, 3×step and so on.
func ramp(rows int, step float32) *tensor.Tensor {
	values := make([]float32, 2*rows)
	for i := range values {
		values[i] = float32(i+1) * step
	}
	return tensor.FromFloat32(values, rows, 2)
}

// scales runs a session of scaler, and reports a failure or a wrong result.
func scales(t *testing.T, s *Session, rows int, factor float32) error {
	out, err := s.Run(t.Context(), tensors{"x": ramp(rows, 1)})
	if err != nil {
		return err
	}
	if !slices.Equal(out["y"].Shape, []int{rows, 2}) {
		t.Errorf("%d rows gave shape %v", rows, out["y"].Shape)
	}
	return bound.Compare(oracle.Floats(out["y"]), oracle.Floats(ramp(rows, factor)), nil)
}
