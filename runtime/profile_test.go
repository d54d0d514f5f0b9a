package runtime

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/tensor"
)

// measured returns a device that takes these ceilings for its own, since the devices' tests cover the measuring.
func measured(t *testing.T, name string) *Device {
	d := device(t, name)
	d.ceilings = &Ceilings{BytesPerSecond: 1e9, DispatchSeconds: 1e-6, FlopsPerSecond: map[string]float64{"f32": 1e10, "int8": 4e10, "f16_matrix": 1e11, "int8_matrix": 2e11}}
	return d
}

func near(a, b float64) bool { return math.Abs(a-b) <= 1e-6*math.Abs(b)+1e-8 }

func TestAProfileAccountsForItsTime(t *testing.T) {
	const tokens = 3
	for _, name := range []string{"reference", "cpu", "gpu"} {
		t.Run(name, func(t *testing.T) {
			p := oracle.Must(measured(t, name).Profile(t.Context(), network(t, "int8", tensor.Int8, tokens)))(t)
			phase := p.Phases[0]
			if !near(phase.KernelSeconds+phase.GapSeconds+phase.HostSeconds, phase.WallSeconds) || phase.KernelSeconds <= 0 || phase.UntimedSeconds <= 0 {
				t.Errorf("the phase is %+v", phase)
			}
			steps := len(p.Runs[0].Steps)
			for _, rows := range [][]ProfileRow{p.Kernels, p.Layers, p.Roles} {
				var calls int
				var seconds, share float64
				for i, r := range rows {
					if calls, seconds, share = calls+r.Calls, seconds+r.Seconds, share+r.Share; i > 0 && r.Seconds > rows[i-1].Seconds {
						t.Errorf("%s is slower than the row before it", r.Name)
					}
				}
				if calls != steps*len(p.Runs) || !near(seconds, phase.KernelSeconds) || !near(share, 1) {
					t.Errorf("rows add up to %d calls, %v s and a share of %v", calls, seconds, share)
				}
			}
			head := p.Layers[slices.IndexFunc(p.Layers, func(r ProfileRow) bool { return r.Name == "head" })]
			// Codes and scales of the weights; codes, scale and zero point of x; the bias; the result.
			bytes, flops := 3000*(96+4)+tokens*(96+5)+3000*4+tokens*3000*4, tokens*3000*(2*96+1)
			if head.Bytes != int64(head.Calls*bytes) || head.Flops != int64(head.Calls*flops) || !near(head.BytesPerSecond, float64(head.Bytes)/head.Seconds) {
				t.Errorf("the head is %+v, and should have %d bytes and %d operations a call", head, bytes, flops)
			}
			if name == "reference" {
				if p.Ceilings != nil || head.CeilingShare != nil {
					t.Errorf("the reference has ceilings: %+v", head)
				}
				return
			}
			// On a GPU the next layer's activation joins them too.
			fused := 0
			for _, r := range p.Roles {
				if strings.HasPrefix(r.Name, "layers.*.linear+layers.*.sum") {
					fused += r.Calls
				}
			}
			if head.Bound != "memory" || !near(*head.CeilingShare, head.BytesPerSecond/1e9) || fused != 3*len(p.Runs) || p.DispatchesPerToken != float64(steps) {
				t.Errorf("the head is %+v, with %v dispatches a token", head, p.DispatchesPerToken)
			}
		})
	}
}

func TestTheBoundIsTheSlowestCeiling(t *testing.T) {
	c, s := measured(t, "cpu").ceilings, &ir.Step{Dispatches: 2, Arithmetic: ir.IntegerArithmetic}
	for bound, w := range map[string]Work{
		"memory": newWork(s, 1e6, 1e6, 4e-3, c), "compute": newWork(s, 1e3, 4e7, 4e-3, c), "dispatch": newWork(s, 10, 10, 8e-6, c),
	} {
		if w.Bound != bound || !near(*w.CeilingShare, 0.25) {
			t.Errorf("got %s at %v of its ceiling, want %s at 0.25", w.Bound, *w.CeilingShare, bound)
		}
	}
	if _, err := json.Marshal(newWork(s, 1, 1, 0, c)); err != nil {
		t.Errorf("a call too short for the clock: %v", err)
	}
}

func TestTraceAndPprofHoldEveryStep(t *testing.T) {
	c := network(t, "int4", 0, 3)
	s := oracle.Must(measured(t, "cpu").Load(t.Context(), c.Graph))(t)
	p := oracle.Must(s.Profile(t.Context(), []Phase{{Name: "first", Tokens: 3, Run: c.runner(s)}, {Name: `"second"`, Run: c.runner(s)}}))(t)

	var file bytes.Buffer
	var trace struct {
		TraceEvents []struct {
			Name, Ph string
			TS, Dur  *float64
			Pid, Tid *int
		}
	}
	oracle.Must(0, p.WriteTrace(&file))(t)
	oracle.Must(0, json.Unmarshal(file.Bytes(), &trace))(t)
	ends, counts := map[int]float64{}, map[string]int{}
	for _, e := range trace.TraceEvents {
		if counts[e.Name]++; e.Ph == "M" {
			continue
		}
		if e.Ph != "X" || *e.Pid != 1 || *e.TS < ends[*e.Tid]-1e-6 || *e.Dur < 0 {
			t.Fatalf("%s has phase %s, and starts at %v after an event that ends at %v", e.Name, e.Ph, *e.TS, ends[*e.Tid])
		}
		ends[*e.Tid] = *e.TS + *e.Dur
	}
	if counts["head"] != 2 || counts["layers.2.linear+layers.2.sum"] != 2 || counts[`"second"`] != 1 || len(ends) != 2 {
		t.Errorf("the events are %v", counts)
	}

	file.Reset()
	oracle.Must(0, p.WritePprof(&file))(t)
	var total time.Duration
	var stacks [][]string
	for _, sample := range oracle.Must(profile.Parse(&file))(t).Sample {
		var stack []string
		for _, l := range sample.Location {
			stack = append(stack, l.Line[0].Function.Name)
		}
		total, stacks = total+time.Duration(sample.Value[3]), append(stacks, stack)
	}
	want := []string{"kernel activate", "layers.1.silu", "layers.1", "first"}
	if !near(total.Seconds(), p.Phases[0].WallSeconds+p.Phases[1].WallSeconds) || !slices.ContainsFunc(stacks, func(s []string) bool { return slices.Equal(s, want) }) {
		t.Errorf("the samples add up to %v, in %q", total, stacks)
	}

	idle := []Phase{{Name: "idle", Run: func(context.Context) error { return nil }}}
	oracle.Refused(t, second(s.Profile(t.Context(), idle)), `"idle"`)
}

func TestANilProfileOrWriterIsAnError(t *testing.T) {
	for p, w := range map[*Profile]io.Writer{nil: io.Discard, {}: nil} {
		oracle.Refused(t, p.WriteTrace(w), "nil")
		oracle.Refused(t, p.WritePprof(w), "nil")
	}
}
