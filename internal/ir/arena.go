package ir

import (
	"cmp"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
)

// Slot is a range of a program's arena. Slots whose lifetimes do not meet may overlap.
type Slot struct {
	Offset, Size int
	first, last  int
}

// guardBytes is the gap that a guarded plan leaves round each slot.
const guardBytes = 256

// Reserve gives a step scratch memory. Its offset is known after Allocate.
func (p *Plan) Reserve(s *Step, bytes int) *Slot {
	slot := &Slot{Size: bytes, first: s.index, last: s.index}
	s.Scratch, p.slots = append(s.Scratch, slot), append(p.slots, slot)
	return slot
}

// Keep makes an earlier step's scratch memory last until s has read it.
func (slot *Slot) Keep(s *Step) { slot.last = max(slot.last, s.index) }

// Alias makes a step's result share the memory of its first input, so that the step need do nothing. It reports
// whether it could: not for a buffer, which an Assign may change, nor for an output. It must come before Allocate.
func (p *Plan) Alias(s *Step) bool {
	home := cmp.Or(s.Inputs[0].Home, s.Inputs[0])
	if p.NoFuse || home.Buffer != nil || slices.Contains(p.Outputs, s.Output) {
		return false
	}
	s.Output.Home, home.last = home, max(home.last, s.Output.last)
	return true
}

// Allocate gives each input and result a slot of size(v) bytes, places all slots at multiples of align,
// and returns the arena's length. A step's output never overlaps its inputs, and outputs last to the end.
func (p *Plan) Allocate(align int, size func(v *Value) int) int {
	values := slices.Clone(p.Inputs)
	for _, s := range p.Steps {
		if s.Output.Buffer == nil {
			values = append(values, s.Output)
		}
	}
	for _, v := range values {
		if v.Home != nil {
			v.Slot = v.Home.Slot
			continue
		}
		v.Slot = &Slot{Size: size(v), first: v.first, last: v.last}
		p.slots = append(p.slots, v.Slot)
	}
	for _, slot := range p.slots {
		p.widen(slot)
	}
	gap := 0
	if p.Guard {
		gap = guardBytes
	}
	return place(p.slots, align, gap)
}

// place puts the largest slots first, each at the lowest offset that is free for its whole life.
func place(slots []*Slot, align, gap int) int {
	slices.SortStableFunc(slots, func(a, b *Slot) int { return cmp.Compare(b.Size, a.Size) })
	total := align
	var rivals []*Slot
	for i, s := range slots {
		rivals = rivals[:0]
		for _, r := range slots[:i] {
			if r.first <= s.last && s.first <= r.last {
				rivals = append(rivals, r)
			}
		}
		slices.SortFunc(rivals, func(a, b *Slot) int { return cmp.Compare(a.Offset, b.Offset) })
		s.Offset = codec.RoundUp(gap, align)
		for _, r := range rivals {
			if s.Offset+s.Size+gap <= r.Offset {
				break
			}
			s.Offset = max(s.Offset, codec.RoundUp(r.Offset+r.Size+gap, align))
		}
		total = max(total, codec.RoundUp(s.Offset+s.Size+gap, align))
	}
	return total
}
