package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
)

// scripted tests a device of its own for each tier, and cannot go on with a tier that has none.
type scripted struct {
	hostTester
	devices map[string]ir.Device
}

func (s scripted) Test(ctx context.Context, tier string, cases []conformance.Case, report func(conformance.Result)) error {
	if s.devices[tier] == nil {
		return ErrDeviceLost
	}
	for _, c := range cases {
		report(c.Run(ctx, s.devices[tier]))
	}
	return nil
}

func TestSelfTestReportsEachFailureAndGoesOn(t *testing.T) {
	sound, once := &machine{}, &machine{faults: map[string]error{"run": errors.New("wrong")}}
	devices := map[string]ir.Device{"panics": struct{ ir.Device }{}, "wrong": once.add(discrete), "good": sound.add(discrete), "last": sound.add(discrete)}
	var steps []int
	report := oracle.Must(selfTest(t.Context(), scripted{devices: devices}, Info{Tiers: []string{"lost", "panics", "wrong", "good", "last"}},
		conformance.Quick(conformance.Norm), func(done, total int) { steps = append(steps, total-done) }))(t)
	var got []string
	for _, f := range report.Failures {
		got = append(got, fmt.Sprintf("%s|%s|%s|%.14v", f.Tier, f.Kernel, f.Case, f.Err))
	}
	want := []string{
		"lost||the remaining cases|the GPU was lo", "panics||quick/norm/576|internal error", "panics||quick/norm/5002|internal error",
		"wrong|reference|quick/norm/576|wrong",
	}
	if !slices.Equal(got, want) || report.Passed != 5 || report.BestTier != "good" {
		t.Errorf("got %q, with %d passed and the best tier %q", got, report.Passed, report.BestTier)
	}
	if !slices.Equal(steps, []int{9, 8, 7, 6, 5, 4, 3, 2, 1, 0}) {
		t.Errorf("the cases left went %v", steps)
	}
	if d := once.devices[0]; d.buffers != 0 || d.programs != 0 {
		t.Errorf("a failure left %d buffers and %d programs", d.buffers, d.programs)
	}
}

func TestSelfTestOnTheHost(t *testing.T) {
	cases := conformance.Quick(conformance.FewIntegers, conformance.Attention)
	for _, name := range []string{"cpu", "reference"} {
		info := device(t, name).Info()
		report := oracle.Must(selfTest(t.Context(), hostTester{Options{Device: name}}, info, cases, nil))(t)
		if len(report.Failures) > 0 || report.Passed != len(cases)*len(info.Tiers) || report.BestTier != info.Tiers[0] {
			t.Errorf("got %+v", report)
		}
	}
}

func TestSelfTestErrors(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	calls := 0
	_, err := SelfTest(ctx, Options{Device: " CPU"}, func(int, int) { calls++; cancel() })
	if !errors.Is(err, context.Canceled) || calls != 1 {
		t.Errorf("cancelling gave %v after %d cases", err, calls)
	}
	oracle.Refused(t, second(SelfTest(t.Context(), Options{Device: "cpu", Tier: "turbo"}, nil)), "turbo")
	oracle.Refused(t, second(SelfTest(t.Context(), Options{Device: "cuda"}, nil)), "unknown device")
}
