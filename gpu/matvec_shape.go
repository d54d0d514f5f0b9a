package gpu

import (
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/gpu/internal/driver"
	"github.com/vkquant/vkquant/internal/codec"
)

// runOf returns the columns of w in a thread's 16 bytes, or in its 32 codes if they are narrow.
func runOf(w planes) int {
	switch bits := w.format.Code.Bits(); {
	case w.fine():
		return 4
	case bits >= 8:
		return max(128/bits, 8)
	}
	return chunk
}

// shareRuns reports whether two matrices can be read in runs of one length. Any codes of up to 8 bits can go in 32s.
func shareRuns(a, b planes) bool { return runOf(a) == runOf(b) || min(runOf(a), runOf(b)) >= chunk/2 }

// matvecShape is a workgroup of matvec.comp.
type matvecShape struct{ lanes, teams, rows int }

func (s matvecShape) String() string { return fmt.Sprintf("%dx%dx%d", s.lanes, s.teams, s.rows) }

func (s matvecShape) threads() int { return s.lanes * s.teams }

// matvecWork is what the choice of a shape depends on.
type matvecWork struct {
	tokens, n, k, run int
	// blocks is the scales in a row of x, if the kernel quantizes it.
	blocks                    int
	integer, subgroups, fused bool
	// paired says that the results of two teams meet.
	paired bool
}

// ruleBytes is the shared memory for each block that matvec_input.glsl quantizes.
const ruleBytes = 2 * word

// spans reports whether each team is whole subgroups, whichever size the driver picks.
func (h *hardware) spans(w matvecWork, s matvecShape) bool {
	return w.subgroups && s.lanes >= h.Subgroup.MaxSize && h.Subgroup.MinSize >= 4
}

func (h *hardware) matvecSharedBytes(w matvecWork, s matvecShape) int {
	const smallArrays = 256
	segment, parts, perSubgroup := w.tokens*s.lanes*w.run*9/8, s.threads()*s.rows*word, s.threads()
	if !w.integer {
		segment *= word
	}
	if h.spans(w, s) {
		parts /= 4
	}
	if w.subgroups {
		perSubgroup /= min(h.Subgroup.MinSize, 4)
	}
	return segment + parts + smallArrays + flag(w.fused)*w.tokens*(word*(perSubgroup+s.teams*s.rows)+ruleBytes*w.blocks)
}

func (h *hardware) fitsMatvec(w matvecWork, s matvecShape) bool {
	// Sums and prefetched runs must stay in registers.
	return s.lanes >= s.rows && s.teams >= 1+flag(w.paired) && s.threads() >= h.narrowest() && s.threads() <= h.widest() &&
		(s.rows == 4 || w.tokens <= 2) && h.matvecSharedBytes(w, s) <= h.Limits.SharedBytes
}

// narrowest is the least workgroup that leaves no lane idle.
func (h *hardware) narrowest() int { return min(max(h.Subgroup.MaxSize, 32), 128) }

// matvecShapes starts from teams of one subgroup, in which a workgroup has the most rows to repay staging x.
// Where that would leave cores idle, it trades rows for lanes, and then takes smaller workgroups.
func (h *hardware) matvecShapes(w matvecWork) []matvecShape {
	runs := codec.CeilDiv(w.k, w.run)
	s := matvecShape{lanes: threadsFor(runs, 8, h.narrowest()), rows: 4}
	s.teams = max(h.wide()/s.lanes, 1)
	// A core should hold several workgroups. Only NVIDIA's have far more shared memory than one may use.
	room := h.Limits.SharedBytes / (1 + flag(h.VendorID != driver.VendorNVIDIA))
	suits := func(s matvecShape) bool { return h.fitsMatvec(w, s) && h.matvecSharedBytes(w, s) <= room }
	for s.lanes > s.rows && !suits(s) {
		s.lanes, s.teams = s.lanes/2, 2*s.teams
	}
	for 2*codec.CeilDiv(w.n, s.teams*s.rows) < 3*h.cores() {
		longer, smaller := matvecShape{2 * s.lanes, s.teams / 2, s.rows}, matvecShape{s.lanes, s.teams / 2, s.rows}
		next := smaller
		if s.lanes < runs && suits(longer) {
			next = longer
		}
		if !h.fitsMatvec(w, next) {
			break
		}
		s = next
	}
	others := []matvecShape{
		{s.lanes, 2 * s.teams, 4}, {s.lanes, s.teams / 2, 4}, {s.lanes, s.teams / 2, 8},
		{2 * s.lanes, s.teams / 2, 4}, {2 * s.lanes, s.teams, 4}, {2 * s.lanes, s.teams / 2, 8}, {s.lanes / 2, 2 * s.teams, 4},
	}
	return append([]matvecShape{s}, slices.DeleteFunc(others, func(o matvecShape) bool { return o.lanes > s.lanes && s.lanes >= runs || !h.fitsMatvec(w, o) })...)
}
