package gpu

import (
	"fmt"

	"github.com/vkquant/vkquant/internal/ir"
)

var samplingShaders = []shader{{"argmax", nil}}

// sampling serves the ops that choose a token.
func (c *compiler) sampling(_ *ir.Plan, s *ir.Step) (kernel, error) {
	if _, ok := s.Op.(ir.ArgMax); ok {
		return c.argMax(s), nil
	}
	return kernel{}, fmt.Errorf("%s has no kernel for the op %s", c.Name, ir.Kind(s.Op))
}

func (c *compiler) argMax(s *ir.Step) kernel {
	return single("argmax", func() launch {
		x := s.Inputs[0]
		return launch{
			shader: "argmax", push: words(x.Layout.Cols),
			views: []view{c.rows(x), c.rows(s.Output).by(word).written()}, rows: rowsOf(x),
		}.perGroup(x.Layout.Cols/4, c.widest())
	})
}
