package runtime

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"slices"
	"time"

	"github.com/google/pprof/profile"
)

var errNothingToWrite = errors.New("the profile or the writer is nil")

// WriteTrace writes the timeline as trace-event JSON, which Perfetto and chrome://tracing open.
func (p *Profile) WriteTrace(w io.Writer) error {
	if p == nil || w == nil {
		return errNothingToWrite
	}
	type args = map[string]any
	type event struct {
		Name     string   `json:"name"`
		Category string   `json:"cat,omitempty"`
		Type     string   `json:"ph"`
		Start    float64  `json:"ts"`
		Duration *float64 `json:"dur,omitempty"`
		Process  int      `json:"pid"`
		Thread   int      `json:"tid"`
		Args     args     `json:"args,omitempty"`
	}
	const host, device = 1, 2
	events := []event{
		{Name: "process_name", Type: "M", Process: 1, Thread: host, Args: args{"name": "vkquant"}},
		{Name: "thread_name", Type: "M", Process: 1, Thread: host, Args: args{"name": "host"}},
		{Name: "thread_name", Type: "M", Process: 1, Thread: device, Args: args{"name": p.Device + " " + p.DeviceName}},
	}
	span := func(thread int, name, category string, start, end time.Duration, a args) {
		events = append(events, event{name, category, "X", float64(start) / 1e3, new(float64(end-start) / 1e3), 1, thread, a})
	}
	for _, run := range p.Runs {
		span(host, run.Phase, "run", run.Start, run.End, nil)
		for _, s := range run.Steps {
			span(device, s.Name, run.Phase, s.Start, s.End, args{"kernel": s.Kernel, "bytes": s.Bytes, "flops": s.Flops})
		}
	}
	return json.NewEncoder(w).Encode(args{"traceEvents": events, "displayTimeUnit": "ms"})
}

// WritePprof writes a profile for go tool pprof. A stack is a phase, a layer such as layers.3, a node and its kernel.
func (p *Profile) WritePprof(w io.Writer) error {
	if p == nil || w == nil {
		return errNothingToWrite
	}
	out := &profile.Profile{
		SampleType: []*profile.ValueType{
			{Type: "calls", Unit: "count"}, {Type: "bytes", Unit: "bytes"}, {Type: "flops", Unit: "count"}, {Type: "time", Unit: "nanoseconds"},
		},
		DefaultSampleType: "time",
		Mapping:           []*profile.Mapping{{ID: 1, File: "vkquant", HasFunctions: true}},
		Comments:          []string{p.Device + " " + p.DeviceName},
	}
	locations := map[string]*profile.Location{}
	sample := func(values []int64, frames ...string) {
		s := &profile.Sample{Value: values}
		for _, name := range slices.Backward(slices.DeleteFunc(frames, func(name string) bool { return name == "" })) {
			if locations[name] == nil {
				f := &profile.Function{ID: uint64(len(out.Function) + 1), Name: name}
				locations[name] = &profile.Location{ID: f.ID, Mapping: out.Mapping[0], Line: []profile.Line{{Function: f}}}
				out.Function, out.Location = append(out.Function, f), append(out.Location, locations[name])
			}
			s.Location = append(s.Location, locations[name])
		}
		out.Sample = append(out.Sample, s)
	}
	layer := regexp.MustCompile(`^[^+]*?\.\d+\b`)
	for _, run := range p.Runs {
		for _, s := range run.Steps {
			// A node and a kernel may have one name, and pprof would take them for one function.
			sample([]int64{1, s.Bytes, s.Flops, int64(s.End - s.Start)}, run.Phase, layer.FindString(s.Name), s.Name, "kernel "+s.Kernel)
		}
	}
	for _, phase := range p.Phases {
		sample([]int64{0, 0, 0, int64(phase.GapSeconds * 1e9)}, phase.Name, "gaps between kernels")
		sample([]int64{0, 0, 0, int64(phase.HostSeconds * 1e9)}, phase.Name, "host")
		out.DurationNanos += int64(phase.WallSeconds * 1e9)
	}
	return out.Compact().Write(w)
}
