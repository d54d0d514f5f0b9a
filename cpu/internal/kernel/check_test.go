package kernel

import (
	"testing"

	"github.com/vkquant/vkquant/tensor"
)

func TestTheFirstUseCheck(t *testing.T) {
	for _, s := range Sets() {
		if name := Faulty(s); name != "" {
			t.Errorf("%s fails %s", s.Name, name)
		}
		broken := *s
		broken.MatVecInt[tensor.Int5] = s.MatVecInt[tensor.Int4]
		if name := Faulty(&broken); name != "MatVecInt for int5" {
			t.Errorf("%s with a wrong kernel fails %q", s.Name, name)
		}
	}
}
