package runtime

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

var errReset = fmt.Errorf("vkQueueSubmit: %w", ir.ErrDeviceLost)

func expectError(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

// loaded returns a machine with one GPU, on which a session triples its input.
func loaded(t *testing.T, name string) (*machine, *Device, *Session) {
	m := &machine{gpus: []ir.Info{discrete}}
	d := oracle.Must(m.open(name))(t)
	return m, d, oracle.Must(d.Load(t.Context(), scaler(t, 3)))(t)
}

func TestTheCallAfterALossWorks(t *testing.T) {
	for _, call := range []string{"upload", "compile", "run"} {
		m, d, s := loaded(t, "gpu")
		m.faults[call] = errReset
		expectError(t, second(d.Run(t.Context(), scaler(t, 5), tensors{"x": ramp(1, 1)})), ErrDeviceLost)
		oracle.Must(0, scales(t, s, 2, 3))(t)
		m.faults["run"] = errReset
		expectError(t, scales(t, s, 2, 3), ErrDeviceLost)
		oracle.Must(0, scales(t, s, 2, 3))(t)
		if len(m.devices) != 3 || m.devices[0].closes != 1 || m.devices[1].closes != 1 || !strings.Contains(m.log.String(), "reloading on gpu:0") {
			t.Errorf("losses in %s and run took %d devices, and logged %q", call, len(m.devices), &m.log)
		}
	}
}

func TestAutoMovesToTheCPUAndSaysSo(t *testing.T) {
	m, d, s := loaded(t, "auto")
	m.faults["run"], m.broken = errReset, []string{discrete.Name}
	expectError(t, scales(t, s, 2, 3), ErrDeviceLost)
	oracle.Must(0, scales(t, s, 2, 3))(t)
	if d.Info().ID != "cpu" || !strings.Contains(d.Reason(), "does not open") ||
		!strings.Contains(m.log.String(), `level=WARN msg="gpu:0 was lost: reloading on cpu"`) {
		t.Errorf("now on %s (%s), having logged %q", d.Info().ID, d.Reason(), &m.log)
	}
}

func TestANamedGPUWaitsForItsReturn(t *testing.T) {
	m, d, s := loaded(t, "gpu")
	m.faults["run"], m.broken = errReset, []string{discrete.Name}
	expectError(t, scales(t, s, 2, 3), ErrDeviceLost)
	oracle.Refused(t, scales(t, s, 2, 3), "does not open")
	m.broken = nil
	if oracle.Must(0, scales(t, s, 2, 3))(t); d.Info().ID != "gpu:0" {
		t.Errorf("now on %s", d.Info().ID)
	}
}

// memory returns a graph that stores x at a slot, and recalls row 0 of a page by attending to it alone.
func memory(t *testing.T) *graph.Graph {
	var b ir.Builder
	index := func(name string) *ir.Node {
		return b.Add(name, ir.Input{Type: ir.Type{Format: ir.Index, Shape: ir.Fixed(1)}})
	}
	x := b.Add("x", ir.Input{Type: ir.Type{Format: ir.Float, Shape: ir.Fixed(1, 4)}})
	pool := b.Add("store", ir.Store{}, b.Add("pool", ir.State{Code: tensor.F32, Cols: 4}), x, index("slot"))
	y := b.Add("y", ir.Attention{Heads: 1, KVHeads: 1, HeadDim: 4}, x, pool, pool, index("page"), index("first"), index("length"))
	return (*graph.Graph)(ir.Seal(oracle.Must(b.Finish(y))(t)))
}

func recall(t *testing.T, s *Session, value float32, slot, page int32) (float32, error) {
	one := func(i int32) *tensor.Tensor { return tensor.FromInt32([]int32{i}) }
	x := tensor.FromFloat32(slices.Repeat([]float32{value}, 4), 1, 4)
	out, err := s.Run(t.Context(), tensors{"x": x, "slot": one(slot), "page": one(page), "first": one(0), "length": one(1)})
	if err != nil {
		return 0, err
	}
	return oracle.Floats(out["y"])[0], nil
}

func TestGrowingKeepsState(t *testing.T) {
	for _, name := range deviceNames {
		t.Run(name, func(t *testing.T) {
			s := oracle.Must(device(t, name).Load(t.Context(), memory(t)))(t)
			oracle.Must(recall(t, s, 7, 0, 0))(t)
			oracle.Refused(t, second(recall(t, s, 8, 48, 0)), "slot[0] is 48")
			oracle.Must(0, errors.Join(s.GrowState(t.Context(), 64), s.GrowState(t.Context(), -1)))(t)
			if old, added := oracle.Must(recall(t, s, 8, 48, 0))(t), oracle.Must(recall(t, s, 9, 1, 3))(t); old != 7 || added != 8 {
				t.Errorf("recalled %v and %v, want 7 and 8", old, added)
			}
		})
	}
}

func TestEverySessionThatLosesStateIsToldOnce(t *testing.T) {
	m, d, stateless := loaded(t, "gpu")
	var sessions [2]*Session
	for i := range sessions {
		sessions[i] = oracle.Must(d.Load(t.Context(), memory(t)))(t)
		oracle.Must(0, sessions[i].GrowState(t.Context(), 64))(t)
	}
	m.faults["run"] = errReset
	for _, s := range sessions {
		expectError(t, second(recall(t, s, 7, 48, 3)), ErrDeviceLost)
		if got := oracle.Must(recall(t, s, 8, 48, 3))(t); got != 8 {
			t.Errorf("recalled %v, want 8", got)
		}
	}
	if oracle.Must(0, scales(t, stateless, 1, 3))(t); len(m.devices) != 2 {
		t.Errorf("one loss took %d devices", len(m.devices))
	}
}

func TestOldProgramsMakeWayWhenMemoryIsShort(t *testing.T) {
	m, _, s := loaded(t, "gpu")
	m.faults["compile"] = ir.ErrOutOfMemory
	expectError(t, scales(t, s, 1, 3), ErrOutOfMemory)
	oracle.Must(0, scales(t, s, 1, 3))(t)
	m.faults["compile"] = ir.ErrOutOfMemory
	if oracle.Must(0, scales(t, s, 100, 3))(t); m.devices[0].programs != 1 {
		t.Errorf("%d programs are open, want 1", m.devices[0].programs)
	}
}
