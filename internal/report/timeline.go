package report

import (
	"time"

	"github.com/vkquant/vkquant/runtime"
)

// mostSteps holds the timeline to about a megabyte, which is 128 tokens of a model with 30 layers.
const mostSteps = 80_000

// timeline is a profile's runs, packed: they repeat the same calls, so each is described once. Times are in nanoseconds.
type timeline struct {
	Calls []call `json:"calls"`
	Runs  []run  `json:"runs"`
	// Stride says that one run in so many has its steps. The first of each phase always does.
	Stride int `json:"-"`
}

type call struct {
	Name   string `json:"name"`
	Kernel string `json:"kernel"`
	Bytes  int64  `json:"bytes"`
	Flops  int64  `json:"flops"`
}

type run struct {
	Phase string        `json:"phase"`
	Start time.Duration `json:"start"`
	End   time.Duration `json:"end"`
	// Steps has three numbers a step: its index in Calls, the time since the step before ended or the run began,
	// and its length. It is nil if they were left out.
	Steps []int64 `json:"steps"`
}

// newTimeline packs runs, keeping about most of their steps.
func newTimeline(runs []runtime.TimedRun, most int) timeline {
	total := 0
	for _, r := range runs {
		total += len(r.Steps)
	}
	t := timeline{Calls: []call{}, Runs: []run{}, Stride: max((total+most-1)/most, 1)}
	index, inPhase := map[call]int{}, map[string]int{}
	for _, r := range runs {
		packed := run{Phase: r.Phase, Start: r.Start, End: r.End}
		if inPhase[r.Phase]%t.Stride == 0 {
			packed.Steps = t.pack(r, index)
		}
		inPhase[r.Phase]++
		t.Runs = append(t.Runs, packed)
	}
	return t
}

func (t *timeline) pack(r runtime.TimedRun, index map[call]int) []int64 {
	steps, last := make([]int64, 0, 3*len(r.Steps)), r.Start
	for _, s := range r.Steps {
		c := call{s.Name, s.Kernel, s.Bytes, s.Flops}
		if _, known := index[c]; !known {
			index[c], t.Calls = len(t.Calls), append(t.Calls, c)
		}
		steps, last = append(steps, int64(index[c]), int64(s.Start-last), int64(s.End-s.Start)), s.End
	}
	return steps
}
