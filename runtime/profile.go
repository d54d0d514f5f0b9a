package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// Profile is where a device's time went. docs/profiling.md explains the figures.
type Profile struct {
	// Device, DeviceName and DeviceKind are the ID, Name and Kind of its Info.
	Device     string `json:"device"`
	DeviceName string `json:"device_name"`
	DeviceKind string `json:"device_kind"`
	// Ceilings is nil for the reference.
	Ceilings *Ceilings `json:"ceilings"`
	// DispatchesPerToken is that of the last phase.
	DispatchesPerToken float64        `json:"dispatches_per_token"`
	Phases             []PhaseProfile `json:"phases"`
	// Kernels, Layers and Roles divide each phase's time three ways, slowest first: by kernel, by node,
	// and by what a node does, as in layers.*.mlp.down.
	Kernels []ProfileRow `json:"kernels"`
	Layers  []ProfileRow `json:"layers"`
	Roles   []ProfileRow `json:"roles"`
	// Runs is the timeline.
	Runs []TimedRun `json:"-"`
}

// Phase is some work to profile.
type Phase struct {
	Name string
	// Tokens is how many the work handles, or 0 if that means nothing.
	Tokens int
	// Run is called several times, and must make the same runs each time, with the context that it is given.
	Run func(context.Context) error
}

// PhaseProfile accounts for a phase's time. Wall is Host + Device, and Device is Kernel + Gap.
type PhaseProfile struct {
	Name          string  `json:"name"`
	Tokens        int     `json:"tokens"`
	Dispatches    int     `json:"dispatches"`
	WallSeconds   float64 `json:"wall_seconds"`
	HostSeconds   float64 `json:"host_seconds"`
	DeviceSeconds float64 `json:"device_seconds"`
	KernelSeconds float64 `json:"kernel_seconds"`
	GapSeconds    float64 `json:"gap_seconds"`
	// UntimedSeconds is the wall time of the same work with no profiling. Overhead is Wall / Untimed − 1.
	UntimedSeconds float64 `json:"untimed_seconds"`
	Overhead       float64 `json:"overhead"`
}

// ProfileRow is the work of a kernel, a node or a role in one phase.
type ProfileRow struct {
	// Name joins the nodes of a fused dispatch with "+".
	Name  string `json:"name"`
	Phase string `json:"phase"`
	// Kernel is the one that made the slowest call, and Arithmetic its key in Ceilings.FlopsPerSecond.
	Kernel     string `json:"kernel"`
	Arithmetic string `json:"arithmetic"`
	Work
	// Share is of the phase's kernel time.
	Share float64 `json:"share"`
	// Statistics are the driver's figures, such as registers, spills and occupancy, for a kernel's slowest call.
	Statistics map[string]float64 `json:"statistics,omitempty"`

	slowest float64
}

// TimedRun is one run of a program. Times count from the start of the first phase, with the phases end to end.
type TimedRun struct {
	Phase string
	// Start and End are when the host made the call and when that returned.
	Start, End time.Duration
	// Steps are on the device's clock, which is set so that the device's work lies in the middle of the call.
	Steps []TimedStep
}

// TimedStep is one call of a kernel.
type TimedStep struct {
	Name, Kernel string
	Start, End   time.Duration
	Bytes, Flops int64
}

// Profile times a few runs of a case.
func (d *Device) Profile(ctx context.Context, c *Case) (*Profile, error) {
	const runs = 5
	s, err := d.loadCase(ctx, c)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	run := c.runner(s)
	return s.Profile(ctx, []Phase{{Name: "run", Run: func(ctx context.Context) (err error) {
		for i := 0; i < runs && err == nil; i++ {
			err = run(ctx)
		}
		return err
	}}})
}

// Profile times each kernel of the runs that the phases make on this session. Each phase runs three times:
// to warm up, with no profiling, and for the record. Other work on the device meanwhile counts as host time.
func (s *Session) Profile(ctx context.Context, phases []Phase) (*Profile, error) {
	if len(phases) == 0 || slices.ContainsFunc(phases, func(p Phase) bool { return p.Run == nil }) {
		return nil, errors.New("a profile needs at least one phase, each with something to run")
	}
	if err := s.use(ctx, func() error { return nil }); err != nil {
		return nil, err
	}
	ceilings, err := s.device.measureCeilings(ctx)
	if err != nil {
		return nil, fmt.Errorf("measuring the device's ceilings: %w", err)
	}
	info := s.device.Info()
	p := &Profile{Device: info.ID, DeviceName: info.Name, DeviceKind: info.Kind, Ceilings: ceilings}
	var offset time.Duration
	for _, phase := range phases {
		r := &recorder{statistics: map[*ir.Step]map[string]float64{}}
		if err := r.record(ctx, s, phase); err != nil {
			return nil, err
		}
		p.add(phase, r, offset)
		offset += r.wall
	}
	return p, nil
}

// recorder does as little as it can while the clock runs.
type recorder struct {
	began         time.Time
	wall, untimed time.Duration
	runs          []recordedRun
	statistics    map[*ir.Step]map[string]float64
}

type recordedRun struct {
	plan       *ir.Plan
	call       ir.Call // sizes and indices only
	start, end time.Duration
}

func (r *recorder) record(ctx context.Context, s *Session, phase Phase) error {
	if err := phase.Run(s.observed(ctx, r.warmUp)); err != nil {
		return err
	}
	r.began = time.Now()
	if err := phase.Run(ctx); err != nil {
		return err
	}
	r.untimed, r.began = time.Since(r.began), time.Now()
	if err := phase.Run(s.observed(ctx, r.run)); err != nil {
		return err
	}
	if r.wall = time.Since(r.began); len(r.runs) == 0 {
		return fmt.Errorf("phase %q ran nothing on the session with the context that it was given", phase.Name)
	}
	return nil
}

// isCall reports whether a step is a kernel's call: neither a later part of one, nor a view of another step's result.
func isCall(s *ir.Step) bool { return !s.Follows() && s.Output.Home == nil }

// warmUp runs with timing, so that a GPU records its timed commands too, and asks about the shaders while they exist.
func (r *recorder) warmUp(ctx context.Context, p *program, _ map[string]*tensor.Tensor) (err error) {
	if inspector, ok := p.Program.(ir.Inspector); ok {
		for _, s := range p.Plan().Steps {
			if _, known := r.statistics[s]; !known && err == nil && isCall(s) {
				r.statistics[s], err = inspector.Statistics(s)
			}
		}
	}
	call := p.call
	call.Timing = &ir.Timing{}
	return cmp.Or(err, p.Run(ctx, &call))
}

func (r *recorder) run(ctx context.Context, p *program, _ map[string]*tensor.Tensor) error {
	call := p.call
	call.Timing = &ir.Timing{}
	run := recordedRun{plan: p.Plan(), start: time.Since(r.began)}
	if err := p.Run(ctx, &call); err != nil {
		return err
	}
	run.end, run.call = time.Since(r.began), ir.Call{Sizes: slices.Clone(call.Sizes), Inputs: make([][]byte, len(call.Inputs)), Timing: call.Timing}
	for i, v := range run.plan.Inputs {
		if v.Format == ir.Index {
			run.call.Inputs[i] = slices.Clone(call.Inputs[i])
		}
	}
	r.runs = append(r.runs, run)
	return nil
}

func (p *Profile) add(phase Phase, r *recorder, offset time.Duration) {
	sum := PhaseProfile{Name: phase.Name, Tokens: phase.Tokens, WallSeconds: r.wall.Seconds(), UntimedSeconds: r.untimed.Seconds()}
	var kernels, layers, roles rows
	depth := regexp.MustCompile(`\.\d+\.`)
	for _, run := range r.runs {
		timing := run.call.Timing
		timed := TimedRun{Phase: phase.Name, Start: offset + run.start, End: offset + run.end}
		origin := timed.Start + max(run.end-run.start-timing.Total, 0)/2
		for i, s := range run.plan.Steps {
			if !isCall(s) {
				continue
			}
			span, name := timing.Steps[i], run.plan.DispatchName(s)
			bytes, flops := run.plan.DispatchCost(s, &run.call)
			w := newWork(s, bytes, flops, (span.End - span.Start).Seconds(), p.Ceilings)
			kernels.add(s.Kernel, s, w, r.statistics[s])
			layers.add(name, s, w, nil)
			roles.add(depth.ReplaceAllString(name, ".*."), s, w, nil)
			sum.Dispatches, sum.KernelSeconds = sum.Dispatches+s.Dispatches, sum.KernelSeconds+w.Seconds
			timed.Steps = append(timed.Steps, TimedStep{name, s.Kernel, origin + span.Start, origin + span.End, bytes, flops})
		}
		sum.DeviceSeconds, p.Runs = sum.DeviceSeconds+timing.Total.Seconds(), append(p.Runs, timed)
	}
	sum.HostSeconds, sum.GapSeconds = max(sum.WallSeconds-sum.DeviceSeconds, 0), max(sum.DeviceSeconds-sum.KernelSeconds, 0)
	sum.Overhead = ratio(sum.WallSeconds-sum.UntimedSeconds, sum.UntimedSeconds)
	p.Phases, p.DispatchesPerToken = append(p.Phases, sum), float64(sum.Dispatches)/float64(cmp.Or(max(phase.Tokens, 0), len(r.runs)))
	p.Kernels, p.Layers, p.Roles = append(p.Kernels, kernels.sorted(sum)...), append(p.Layers, layers.sorted(sum)...), append(p.Roles, roles.sorted(sum)...)
}

// rows gathers work by name.
type rows struct {
	list  []ProfileRow
	index map[string]int
}

func (r *rows) add(name string, s *ir.Step, w Work, statistics map[string]float64) {
	i, known := r.index[name]
	if !known {
		if i = len(r.list); r.index == nil {
			r.index = map[string]int{}
		}
		r.index[name], r.list = i, append(r.list, ProfileRow{Name: name})
	}
	row := &r.list[i]
	if row.add(w); w.Seconds >= row.slowest {
		row.slowest, row.Kernel, row.Arithmetic, row.Statistics = w.Seconds, s.Kernel, string(s.Arithmetic), statistics
	}
}

func (r *rows) sorted(phase PhaseProfile) []ProfileRow {
	for i := range r.list {
		r.list[i].Phase, r.list[i].Share = phase.Name, ratio(r.list[i].Seconds, phase.KernelSeconds)
	}
	slices.SortStableFunc(r.list, func(a, b ProfileRow) int { return cmp.Compare(b.Seconds, a.Seconds) })
	return r.list
}
