package tune

import (
	"context"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/oracle"
)

type (
	offers  = map[string][]string
	winners = map[string]string
)

func expectWinners(t *testing.T, tuner *Tuner, want winners) {
	t.Helper()
	got := winners{}
	for _, r := range tuner.Results() {
		got[r.Work] = r.Variant
	}
	if !maps.Equal(got, want) {
		t.Errorf("the winners are %q, want %q", got, want)
	}
}

func tuned(t *testing.T, c *card) *Tuner {
	t.Helper()
	var tuner Tuner
	c.ready(t)
	oracle.Must(0, tuner.Run(t.Context(), c.compile, &c.call, true))(t)
	return &tuner
}

func TestTheFastestWinsIfItsGainCounts(t *testing.T) {
	c := &card{offers: offers{"up": {"100", "90", "70", "80", "130"}, "down": {"100", "99"}, "attend": {"100"}}}
	tuner := tuned(t, c)
	expectWinners(t, tuner, winners{"up": "70", "down": "100"})
	for i, want := range []float64{100e-6, 90e-6, 70e-6, 80e-6, 130e-6} {
		if got := tuner.Results()[0].Variants[i]; math.Abs(got.Seconds-want) > 1e-9 {
			t.Errorf("got %+v", got)
		}
	}
	// One program for each round, and one with the winners.
	if c.compiles != 6 {
		t.Errorf("%d programs were compiled", c.compiles)
	}
	runs := c.runs
	if oracle.Must(0, tuner.Run(t.Context(), c.compile, &c.call, true))(t); c.runs != runs {
		t.Error("tuned works were timed again")
	}
}

func TestTheClockDecidesNothing(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	equal := []string{"100", "100 b", "100 c", "100 d"}
	for name, clock := range map[string]func(int) float64{
		"speeding up":  func(run int) float64 { return math.Pow(0.99, float64(run)) },
		"slowing down": func(run int) float64 { return math.Pow(1.01, float64(run)) },
		"noisy":        func(int) float64 { return 1 + 0.2*rng.Float64() },
		"stalling":     func(run int) float64 { return map[bool]float64{true: 50, false: 1}[run%17 == 0] },
	} {
		t.Run(name, func(t *testing.T) {
			tuner := tuned(t, &card{clock: clock, offers: offers{"up": equal, "down": {"100", "50", "75", "120"}}})
			expectWinners(t, tuner, winners{"up": "100", "down": "50"})
		})
	}
	expectWinners(t, tuned(t, &card{clock: func(int) float64 { return 0 }, offers: offers{"up": {"100", "50"}}}), winners{"up": "100"})
}

func TestTwoWorksOfOneStepAreTimedApart(t *testing.T) {
	tuner := tuned(t, &card{offers: offers{"up": {"100", "110"}, "up tile": {"100", "50"}}})
	expectWinners(t, tuner, winners{"up": "100", "up tile": "50"})
}

func TestFaultyVariantsAreNamedAndLose(t *testing.T) {
	right := &card{}
	tuned(t, right)
	c := &card{shares: true, offers: offers{
		"up":     {"100 nan", "100", "1 follower", "1 broken", "90", "1 inside"},
		"down":   {"100", "80", "1 corner", "1 inside", "1 nan", "70"},
		"attend": {"100 broken", "100 corner", "120", "1 inside", "130", "140", "150", "160", "1 greedy"},
	}}
	tuner := tuned(t, c)
	expectWinners(t, tuner, winners{"up": "90", "down": "70", "attend": "120"})
	for _, r := range tuner.Results() {
		for _, v := range r.Variants {
			_, fault, _ := strings.Cut(v.Name, " ")
			skipped, node := fault == "broken" || fault == "greedy", "node "+r.Node
			if fault == "follower" {
				node = "node silu0"
			}
			if (v.Skipped != "") != skipped || strings.HasPrefix(v.Wrong, node) != (fault != "" && !skipped) || len(r.Untried) > 0 {
				t.Errorf("%s has %+v, and did not try %q", r.Work, v, r.Untried)
			}
		}
	}
	if !slices.Equal(c.call.Outputs[0], right.call.Outputs[0]) {
		t.Error("the call's own result is wrong")
	}
}

func TestAnUntimedRunAvoidsAWrongDefault(t *testing.T) {
	var tuner Tuner
	c := (&card{offers: offers{"up": {"100 corner", "110", "50"}, "down": {"100", "50"}}}).ready(t)
	oracle.Must(0, tuner.Run(t.Context(), c.compile, &c.call, false))(t)
	if expectWinners(t, &tuner, winners{"up": "110"}); c.runs > 0 {
		t.Errorf("%d runs were timed", c.runs)
	}
}

func TestWhatWasFoundStandsWhenTimeRunsOut(t *testing.T) {
	var tuner Tuner
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c := (&card{offers: offers{"up": {"100", "90", "50", "40"}}}).ready(t)
	c.compiled = func(count int) {
		if count == 3 {
			cancel()
		}
	}
	if err := tuner.Run(ctx, c.compile, &c.call, true); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if expectWinners(t, &tuner, winners{"up": "90"}); !slices.Equal(tuner.Results()[0].Untried, []string{"50", "40"}) {
		t.Errorf("got %+v", tuner.Results())
	}
}

func TestWhatEndsTuning(t *testing.T) {
	run := func(c *card) error { return new(Tuner).Run(t.Context(), c.compile, &c.call, true) }
	if err := run((&card{offers: offers{"down": {"1 corner", "1 broken"}}}).ready(t)); !errors.Is(err, ErrNoVariant) {
		t.Errorf("no right variant gave %v", err)
	}
	err := run((&card{offers: offers{"down": {"100", "1 hangs"}}}).ready(t))
	if oracle.Refused(t, err, "1 hangs for down0"); !errors.Is(err, ir.ErrDeviceLost) {
		t.Errorf("a lost device gave %v", err)
	}
	if err := run((&card{offers: offers{"down": {"100 greedy", "100"}}}).ready(t)); !errors.Is(err, ir.ErrOutOfMemory) {
		t.Errorf("too little memory for the defaults gave %v", err)
	}
	c := (&card{offers: offers{"up": {"100", "50"}}}).ready(t)
	codec.View[float32](c.call.Inputs[0])[0] = float32(math.NaN())
	oracle.Refused(t, run(c), "not finite")
}
