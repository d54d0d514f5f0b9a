package driver

import "github.com/vkquant/vkquant/gpu/internal/vk"

// Every barrier comes from this file. Software drivers give right answers with none, so only its own tests can
// find a missing one.

// stages is a set of pipeline stages.
type stages uint32

const (
	computeStage  stages = vk.PipelineStageComputeShaderBit
	transferStage stages = vk.PipelineStageTransferBit
	hostStage     stages = vk.PipelineStageHostBit
)

// barrier makes all earlier work in one set of stages end, and its writes visible, before later work in another.
// It covers all memory: drivers flush whole caches, so naming buffers would gain nothing. The zero value is none.
type barrier struct{ from, to stages }

// step is a command as the planner sees it.
type step struct {
	stage    stages
	accesses []access
	cost     float64
	// waits makes it follow all earlier steps, whatever they touch.
	waits bool
}

type access struct {
	buffer *Buffer // only its identity matters
	span
	write bool
}

// batch is the steps of one command buffer. It is ordered against all that comes before and after it, the host
// included, so a run may stop after any batch.
type batch struct {
	first  int       // index of its first step
	before []barrier // one for each step
	after  barrier
}

// plan cuts steps into batches that cost at most maxCost, if that is positive, and places their barriers.
// A step that costs more has a batch to itself.
func plan(steps []step, maxCost float64) []batch {
	var batches []batch
	for first := 0; first < len(steps); {
		end, cost := first+1, steps[first].cost
		for end < len(steps) && (maxCost <= 0 || cost+steps[end].cost <= maxCost) {
			cost += steps[end].cost
			end++
		}
		b := placeBarriers(steps[first:end])
		b.first = first
		batches = append(batches, b)
		first = end
	}
	return batches
}

// placeBarriers lets steps overlap until one touches bytes that another since the last barrier touched, with
// either of them writing.
func placeBarriers(steps []step) batch {
	// A barrier retires everything before it, so it must serve every stage that is still to come.
	toCome := make([]stages, len(steps)+1)
	for i := len(steps) - 1; i >= 0; i-- {
		toCome[i] = toCome[i+1] | steps[i].stage
	}
	b := batch{before: make([]barrier, len(steps)), after: barrier{toCome[0], hostStage}}
	pending, running := map[*Buffer][]access{}, computeStage|transferStage|hostStage
	for i, s := range steps {
		if i == 0 || s.waits || conflicts(pending, s.accesses) {
			b.before[i] = barrier{running, toCome[i]}
			clear(pending)
			running = 0
		}
		running |= s.stage
		for _, a := range s.accesses {
			pending[a.buffer] = append(pending[a.buffer], a)
		}
	}
	return b
}

func conflicts(pending map[*Buffer][]access, accesses []access) bool {
	for _, a := range accesses {
		for _, p := range pending[a.buffer] {
			if (a.write || p.write) && a.overlaps(p.span) {
				return true
			}
		}
	}
	return false
}
