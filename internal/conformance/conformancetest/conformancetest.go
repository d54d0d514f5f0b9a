// Package conformancetest runs the conformance suite as subtests.
package conformancetest

import (
	"testing"

	"github.com/vkquant/vkquant/internal/conformance"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/testenv"
)

// Run tests the device, in full if the make target asks for that, and returns how often each kernel ran.
func Run(t *testing.T, device ir.Device, opts conformance.Options) map[string]int {
	opts.Full, opts.AllocsPerRun = testenv.Full(), testing.AllocsPerRun
	ran := map[string]int{}
	for _, c := range conformance.Suite(opts) {
		t.Run(c.Name, func(t *testing.T) {
			result := c.Run(t.Context(), device)
			for _, kernel := range result.Kernels {
				ran[kernel]++
			}
			if result.Err != nil {
				t.Errorf("%v (kernels %v)", result.Err, result.Suspects)
			}
		})
	}
	return ran
}
