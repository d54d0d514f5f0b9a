package driver

import (
	"errors"
	"fmt"
)

// Range is the part of a buffer that a command uses. A binding's Offset is a multiple of Limits.OffsetAlignment,
// and its Size is rounded up to whole words.
type Range struct {
	Buffer       *Buffer
	Offset, Size int
	// Write must be set if the shader writes here, whether or not it also reads. Barriers are derived from it.
	Write bool
}

// Command is a dispatch or, if Pipeline is nil, a copy from Bindings[0] to Bindings[1].
type Command struct {
	Label    string // names it in errors and in debuggers
	Pipeline *Pipeline
	Bindings []Range
	Push     []uint32 // the rest of the push constants are zero
	Groups   [3]int   // each at least 1
	Cost     float64  // in the unit of Record's bound
}

// checkCommand holds a command to the device's limits, and returns what the planner needs to know of it.
func (d *Device) checkCommand(c Command) (step, error) {
	for i, r := range c.Bindings {
		if err := d.checkRange(r.Buffer, r.Offset, r.Size); err != nil {
			return step{}, fmt.Errorf("binding %d: %w", i, err)
		}
		if r.Size == 0 {
			return step{}, fmt.Errorf("binding %d is empty", i)
		}
	}
	if c.Pipeline == nil {
		return checkCopy(c)
	}
	return d.checkDispatch(c)
}

func checkCopy(c Command) (step, error) {
	if len(c.Bindings) != 2 || c.Bindings[0].Size != c.Bindings[1].Size {
		return step{}, errors.New("with no pipeline it is a copy, which takes two bindings of one size")
	}
	from, to := c.Bindings[0], c.Bindings[1]
	src := access{from.Buffer, span{from.Offset, from.Offset + from.Size}, false}
	dst := access{to.Buffer, span{to.Offset, to.Offset + to.Size}, true}
	if src.buffer == dst.buffer && src.overlaps(dst.span) {
		return step{}, fmt.Errorf("copying %d bytes from offset %d to %d would overlap", from.Size, from.Offset, to.Offset)
	}
	return step{stage: transferStage, accesses: []access{src, dst}, cost: c.Cost}, nil
}

func (d *Device) checkDispatch(c Command) (step, error) {
	p, limits := c.Pipeline, &d.Limits
	switch {
	case p.device != d:
		return step{}, fmt.Errorf("pipeline %s belongs to another device", p.spec.Name)
	case len(c.Bindings) != p.layout.bindings:
		return step{}, fmt.Errorf("pipeline %s takes %d bindings, not %d", p.spec.Name, p.layout.bindings, len(c.Bindings))
	case len(c.Push)*wordBytes > limits.PushBytes:
		return step{}, fmt.Errorf("%d bytes of push constants are over the limit of %d", len(c.Push)*wordBytes, limits.PushBytes)
	}
	for axis, n := range c.Groups {
		if n < 1 || n > limits.MaxGroups[axis] {
			return step{}, fmt.Errorf("%v workgroups are not between [1 1 1] and the limit of %v", c.Groups, limits.MaxGroups)
		}
	}
	s := step{stage: computeStage, cost: c.Cost}
	for i, r := range c.Bindings {
		switch {
		case r.Size > limits.MaxBinding:
			return step{}, fmt.Errorf("binding %d has %d bytes, over the limit of %d", i, r.Size, limits.MaxBinding)
		case r.Offset%limits.OffsetAlignment != 0:
			return step{}, fmt.Errorf("binding %d is at offset %d, not a multiple of %d", i, r.Offset, limits.OffsetAlignment)
		}
		s.accesses = append(s.accesses, access{r.Buffer, span{r.Offset, r.Offset + roundUp(r.Size, wordBytes)}, r.Write})
	}
	return s, nil
}
