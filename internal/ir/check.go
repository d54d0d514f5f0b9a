package ir

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/codec"
)

// indexCheck is a set of index inputs, by their place in Plan.Inputs, and the value whose rows they choose.
type indexCheck struct {
	target          *Value
	rows            int
	paged           bool
	firsts, lengths int
	// draws says that the input is not indices, but a Draw for each row.
	draws bool
	// taken, if not 0, is the length of the axis that a Take chooses from.
	taken int
}

func (p *Plan) noteIndices(s *Step) {
	input := func(i int) int { return slices.Index(p.Inputs, s.Inputs[i]) }
	var checks []indexCheck
	switch op := s.Op.(type) {
	case Embedding, Gather:
		checks = []indexCheck{{target: s.Inputs[0], rows: input(1)}}
	case Take:
		if input(1) >= 0 {
			if checks = []indexCheck{{target: s.Inputs[0], rows: input(1)}}; !op.IDs || op.Axis != 0 {
				checks[0].taken = s.Inputs[0].Shape[op.Axis]
			}
		}
	case Store:
		checks = []indexCheck{{target: s.Inputs[0], rows: input(2)}}
	case Sample:
		checks = []indexCheck{{target: s.Inputs[0], rows: input(1), draws: true}}
	case Attention:
		for _, pool := range s.Inputs[1:3] {
			checks = append(checks, indexCheck{target: pool, rows: input(3), paged: true, firsts: input(4), lengths: input(5)})
		}
	}
	for _, c := range checks {
		// Every layer reads the same indices, so one check serves all targets of a size.
		same := func(d indexCheck) bool {
			alike := d.target.Extent == c.target.Extent && d.target.Shape[0] == c.target.Shape[0]
			d.target = c.target
			return alike && d == c
		}
		if !slices.ContainsFunc(p.ranges, same) {
			p.ranges = append(p.ranges, c)
		}
	}
}

// Check reports a call whose sizes, lengths or indices are out of range, so that no kernel has to.
func (p *Plan) Check(call *Call) error {
	if call.Watch != nil && call.Timing != nil {
		return errors.New("a call cannot be both watched and timed")
	}
	if len(call.Sizes) != len(p.Symbols) || len(call.Inputs) != len(p.Inputs) || len(call.Outputs) != len(p.Outputs) {
		return fmt.Errorf("the program takes %d sizes, %d inputs and %d outputs, not %d, %d and %d",
			len(p.Symbols), len(p.Inputs), len(p.Outputs), len(call.Sizes), len(call.Inputs), len(call.Outputs))
	}
	for i, n := range call.Sizes {
		if n < 0 || n > p.Capacity[i] || p.Exact[i] && n != p.Capacity[i] {
			return fmt.Errorf("size %s is %d, but the program was compiled for %d", p.Symbols[i], n, p.Capacity[i])
		}
	}
	if err := checkLengths(p.Inputs, call.Inputs, call.Sizes); err != nil {
		return err
	}
	if err := checkLengths(p.Outputs, call.Outputs, call.Sizes); err != nil {
		return err
	}
	for _, c := range p.ranges {
		check := p.checkIndices
		if c.draws {
			check = p.checkDraws
		}
		if err := check(c, call); err != nil {
			return err
		}
	}
	return nil
}

func checkLengths(values []*Value, data [][]byte, sizes []int) error {
	for i, v := range values {
		if want := 4 * v.Elements(sizes); len(data[i]) != want {
			return fmt.Errorf("%s of shape %v needs %d bytes, not %d", v.Name, v.LiveShape(sizes), want, len(data[i]))
		}
	}
	return nil
}

func (p *Plan) checkDraws(c indexCheck, call *Call) error {
	for row := range c.target.Leading(call.Sizes) {
		if d := DrawAt(codec.View[int32](call.Inputs[c.rows]), row); !d.valid() {
			return fmt.Errorf("%s[%d] has a setting out of range: %+v", p.Inputs[c.rows].Name, row, d)
		}
	}
	return nil
}

func (p *Plan) checkIndices(c indexCheck, call *Call) error {
	rows, limit, unit := codec.View[int32](call.Inputs[c.rows]), c.target.Leading(call.Sizes), "rows"
	if c.paged {
		limit, unit = limit/PageSize, "pages"
	}
	if c.taken > 0 {
		limit, unit = c.taken, "entries"
	}
	for i, row := range rows {
		if int(row) < -c.taken || int(row) >= limit {
			return fmt.Errorf("%s[%d] is %d, but %s has %d %s", p.Inputs[c.rows].Name, i, row, c.target.Name, limit, unit)
		}
	}
	if !c.paged {
		return nil
	}
	firsts := codec.View[int32](call.Inputs[c.firsts])
	for t, length := range codec.View[int32](call.Inputs[c.lengths]) {
		if length < 1 || firsts[t] < 0 || int(firsts[t])+codec.CeilDiv(int(length), PageSize) > len(rows) {
			return fmt.Errorf("token %d sees %d positions from entry %d of %s, which lists %d pages of %d",
				t, length, firsts[t], p.Inputs[c.rows].Name, len(rows), PageSize)
		}
	}
	return nil
}
