package gpu

import (
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
)

var samplingShaders = []shader{{"survey", nil}, {"survey_ranks", nil}, {"argmax", nil}, {"sample", nil}}

// The sizes in shaders/ranks.glsl.
const (
	surveyBlockLogits = 32
	surveyTileBlocks  = 64
)

// sampling serves the ops that choose a token. Each is two dispatches: the whole card surveys the logits, and then
// one workgroup decides from what that left.
func (c *compiler) sampling(plan *ir.Plan, s *ir.Step) kernel {
	_, samples := s.Op.(ir.Sample)
	x, name := s.Inputs[0], "argmax"
	k := x.Layout.Cols
	blocks := codec.RoundUp(codec.CeilDiv(k, surveyBlockLogits), surveyTileBlocks)
	reserve := func(rowBytes int) func() view {
		slot := plan.Reserve(s, x.Layout.Rows*rowBytes)
		return func() view { return c.scratch(slot).by(rowBytes) }
	}
	peaks := reserve(blocks * 2 * word)
	var ranks func() view
	if samples {
		name, ranks = "sample", reserve(blocks*surveyBlockLogits*word)
	}
	return kernel{name, func() []launch {
		survey := launch{
			shader: "survey", threads: surveyTileBlocks, constants: words(flag(k%4 == 0)), push: words(k, blocks),
			views: []view{c.rows(x), peaks().written()},
			rows:  rowsOf(x), groups: func(rows int) int { return rows * blocks / surveyTileBlocks },
		}
		decide := launch{
			shader: name, push: survey.push, views: []view{peaks(), c.rows(s.Output).by(word).written()}, rows: rowsOf(x),
		}.perGroup(blocks/2, c.widest())
		if samples {
			draws := c.rows(s.Inputs[1])
			survey.shader, survey.views = "survey_ranks", append(survey.views, draws, c.rows(s.Inputs[2]), ranks().written())
			// The window needs a thread for each place, however few the blocks.
			decide.threads = threadsFor(blocks/2, 128, c.widest())
			decide.constants, decide.views = words(min(decide.threads, 256)), append(decide.views, draws, ranks())
		}
		return []launch{survey, decide}
	}}
}
