package driver

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"
	"unsafe"

	"github.com/vkquant/vkquant/gpu/internal/vk"
)

// Interval is when a section began and ended, from the start of the first.
type Interval struct{ Start, End time.Duration }

// TimedRecording is a recording whose sections run one at a time, each between two timestamps:
//
//	barrier, stamp, section 0, stamp, barrier, stamp, section 1, stamp, ...
//
// So the wait between two sections is in neither's interval.
type TimedRecording struct {
	*Recording
	intervals []Interval
}

// RecordTimed is Record for commands in sections. A section is cut between submits only if it costs more than one may.
func (d *Device) RecordTimed(sections [][]Command, maxCostPerSubmit float64) (*TimedRecording, error) {
	if !d.Features.Timestamps {
		return nil, fmt.Errorf("%s cannot time its work: its compute queue has no timestamps", d.Name)
	}
	s := &stamps{edges: []int{0}}
	for _, section := range sections {
		s.empty = append(s.empty, len(section) == 0)
		if len(section) > 0 {
			s.edges = append(s.edges, s.edges[len(s.edges)-1]+len(section))
		}
	}
	s.ticks = make([]uint64, 2*(len(s.edges)-1))
	r, err := d.newRecording(slices.Concat(sections...), maxCostPerSubmit, s)
	if err != nil {
		return nil, err
	}
	return &TimedRecording{r, make([]Interval, len(sections))}, nil
}

// Time is Run that returns an interval for each section, valid until the next call.
func (r *TimedRecording) Time(ctx context.Context) ([]Interval, error) {
	d, s := r.device, r.stamps
	if err := d.turn.takeUnlessDone(ctx); err != nil {
		return nil, err
	}
	defer d.turn.give()
	if err := r.run(ctx); err != nil {
		return nil, err
	}
	if err := s.read(d); err != nil {
		return nil, err
	}
	ticks, end := s.ticks, time.Duration(0)
	for i, empty := range s.empty {
		start := end
		if !empty {
			start, end, ticks = d.clock.duration(ticks[0]), d.clock.duration(ticks[1]), ticks[2:]
		}
		r.intervals[i] = Interval{start, end}
	}
	return r.intervals, nil
}

// stamps is the queries of a timed recording: two for each section that has commands.
type stamps struct {
	pool  vk.QueryPool
	empty []bool // for each section
	edges []int  // the first command of each of the others, then the number of commands
	ticks []uint64
}

func (s *stamps) create(d *Device) error {
	info := vk.QueryPoolCreateInfo{QueryType: vk.QueryTypeTimestamp, QueryCount: uint32(max(len(s.ticks), 1))}.New()
	return check("vkCreateQueryPool", d.vk.CreateQueryPool(d.handle, info, &s.pool))
}

// separate makes each section wait for the one before, and keeps it in one submit if it fits.
func (s *stamps) separate(steps []step, maxCost float64) {
	for i, end := range s.edges[1:] {
		section, cost := steps[s.edges[i]:end], 0.0
		section[0].waits = true
		for _, c := range section {
			cost += c.cost
		}
		if cost <= maxCost {
			for j := range section {
				section[j].cost = 0
			}
			section[0].cost = cost
		}
	}
}

// before and after surround the command at an index, and do nothing in a recording that is not timed.
func (s *stamps) before(e *encoder, command int) {
	if s == nil {
		return
	}
	if command == 0 {
		e.vk.CmdResetQueryPool(e.cb, s.pool, 0, uint32(len(s.ticks)))
	}
	if section, first := slices.BinarySearch(s.edges, command); first {
		s.write(e, 2*section)
	}
}

func (s *stamps) after(e *encoder, command int) {
	if s == nil {
		return
	}
	if next, last := slices.BinarySearch(s.edges, command+1); last {
		s.write(e, 2*next-1)
	}
}

// write stamps at the bottom of the pipe even for a start: at the top, it would not wait for the barrier before it.
func (s *stamps) write(e *encoder, query int) {
	e.vk.CmdWriteTimestamp(e.cb, vk.PipelineStageBottomOfPipeBit, s.pool, uint32(query))
}

// read leaves in s.ticks the ticks since the first stamp.
func (s *stamps) read(d *Device) error {
	if len(s.ticks) == 0 {
		return nil
	}
	const size = 8
	r := d.vk.GetQueryPoolResults(d.handle, s.pool, 0, uint32(len(s.ticks)), uintptr(size*len(s.ticks)),
		unsafe.Pointer(&s.ticks[0]), size, vk.QueryResult64Bit|vk.QueryResultWaitBit)
	if r == vk.ErrorDeviceLost {
		return d.lose("vkGetQueryPoolResults", r)
	}
	d.clock.unwrap(s.ticks)
	return check("vkGetQueryPoolResults", r)
}

// clock describes a queue's timestamps.
type clock struct {
	bits   uint32  // after which they wrap round
	period float64 // nanoseconds a tick
}

// unwrap turns stamps into ticks since the first. One that is behind its predecessor counts as level with it.
func (c clock) unwrap(stamps []uint64) {
	mask := uint64(1)<<c.bits - 1
	latest, total := stamps[0], uint64(0)
	for i, stamp := range stamps {
		if ahead := (stamp - latest) & mask; ahead <= mask/2 {
			latest, total = stamp, total+ahead
		}
		stamps[i] = total
	}
}

func (c clock) duration(ticks uint64) time.Duration {
	return time.Duration(math.Round(float64(ticks) * c.period))
}
