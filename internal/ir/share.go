package ir

import (
	"cmp"
	"slices"
	"strings"
)

// Share has the count steps after s run in its dispatch. Each still writes its own result, so that it can be checked
// by itself, and no two of their values overlap. It must come before Allocate.
func (p *Plan) Share(s *Step, count int) {
	s.Shares = count
	for _, follower := range p.Together(s)[1:] {
		follower.leader = s
	}
}

// Together returns the steps that share a dispatch with s, in order, with s among them.
func (p *Plan) Together(s *Step) []*Step {
	return p.Steps[s.Leader().index:][:1+s.Leader().Shares]
}

// DispatchName joins the names of the nodes that the dispatch of s stands for.
func (p *Plan) DispatchName(s *Step) string {
	var names []string
	for _, step := range p.Together(s) {
		names = append(names, step.Origins...)
	}
	return strings.Join(names, "+")
}

// Follows reports whether an earlier step's dispatch has done this one's work.
func (s *Step) Follows() bool { return s.leader != nil }

// Leader returns the first step of the dispatch that runs s.
func (s *Step) Leader() *Step { return cmp.Or(s.leader, s) }

// widen stretches a slot's life over the whole of the dispatches in which it starts and ends.
func (p *Plan) widen(slot *Slot) {
	if slot.first >= 0 && slot.first < len(p.Steps) {
		slot.first = p.Together(p.Steps[slot.first])[0].index
	}
	if slot.last < len(p.Steps) {
		steps := p.Together(p.Steps[slot.last])
		slot.last = steps[len(steps)-1].index
	}
}

// DispatchCost is Cost for all the steps of a dispatch. A value that they pass among them, or that several read, counts once.
func (p *Plan) DispatchCost(s *Step, call *Call) (bytes, operations int64) {
	var counted []*Value
	for _, step := range p.Together(s) {
		b, o := p.Cost(step, call)
		bytes, operations = bytes+b, operations+o
		for _, v := range step.Inputs {
			if b > 0 && v.Buffer == nil && slices.Contains(counted, v) {
				bytes -= int64(v.Layout.Bytes()) * int64(v.Leading(call.Sizes)) / int64(v.Shape[0])
			}
		}
		counted = append(append(counted, step.Inputs...), step.Output)
	}
	return bytes, operations
}
