package conformance

import (
	"bytes"
	"fmt"

	"github.com/vkquant/vkquant/internal/bound"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// watcher checks each step of a run, on the inputs that the device gave it.
type watcher struct {
	*bench
	sizes []int
	arena []byte // as the last step left it
}

func (w *watcher) step(s *ir.Step, probe ir.Probe) error {
	err := w.judge(s, probe)
	if err != nil {
		w.t.Suspects = []string{s.Kernel}
	}
	return err
}

func (w *watcher) judge(s *ir.Step, probe ir.Probe) error {
	got, err := probe.Read(s.Output)
	if err != nil {
		return err
	}
	in := make([]*tensor.Tensor, len(s.Inputs))
	for i, v := range s.Inputs {
		switch {
		case v.Source != nil:
			in[i] = v.Source.(*tensor.Tensor)
		case v.Buffer != nil:
			in[i] = w.states[v.Name] // kept current by the reference's own Store and Assign
		default:
			if in[i], err = probe.Read(v); err != nil {
				return err
			}
		}
	}
	if err := bound.Check(s.Op, s.Staging, in, got); err != nil {
		return fmt.Errorf("%s on kernel %s: %w", s.Name, s.Kernel, err)
	}
	arena, err := probe.Arena()
	if err != nil {
		return err
	}
	return w.guards(s, arena)
}

// guards checks that a step's dispatch wrote nothing in the arena but its live results and its scratch.
func (w *watcher) guards(s *ir.Step, arena []byte) error {
	if len(arena) == 0 {
		return nil
	}
	var written []*ir.Slot
	if w.arena == nil {
		w.arena = bytes.Repeat([]byte{0xFF}, len(arena))
		for _, v := range w.program.Plan().Inputs {
			written = append(written, v.Slot)
		}
	}
	for _, step := range w.program.Plan().Together(s) {
		written = append(written, step.Scratch...)
		if out := step.Output; out.Slot != nil && out.Format.Quantized() {
			written = append(written, out.Slot)
		} else if out.Slot != nil {
			written = append(written, &ir.Slot{Offset: out.Slot.Offset, Size: 4 * out.Elements(w.sizes)})
		}
	}
	for _, slot := range written {
		copy(w.arena[slot.Offset:], arena[slot.Offset:][:slot.Size])
	}
	if bytes.Equal(arena, w.arena) {
		return nil
	}
	at := 0
	for arena[at] == w.arena[at] {
		at++
	}
	return fmt.Errorf("%s on kernel %s wrote byte %d of the arena, outside its result", s.Name, s.Kernel, at)
}
