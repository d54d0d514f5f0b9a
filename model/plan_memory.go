package model

import (
	"fmt"

	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/runtime"
)

// checkCalibration refuses work that the host's memory cannot hold.
func (l *loader) checkCalibration(draft *net, r recipe, host runtime.Info) error {
	if need := draft.calibrationBytes(r); host.Memory > 0 && need > host.Memory {
		return fmt.Errorf("%w; calibrating %s takes about %s on the CPU, which has %s free: use a scheme alone, with the method search",
			errCalibrationMemory, l.name, formatBytes(need), formatBytes(host.Memory))
	}
	return nil
}

// errCalibrationMemory is an ErrOutOfMemory that no other device can cure.
var errCalibrationMemory = fmt.Errorf("%w", ErrOutOfMemory)

// calibrationBytes estimates the most that any stage of calibration holds.
func (n *net) calibrationBytes(r recipe) int64 {
	sequences, length := r.sampleShape()
	tokens, measured := int64(sequences*length), int64(r.measuredSequences()*min(length, measuredLength))
	widest := int64(max(n.inner.Size, n.hidden.Size, n.heads.Size*n.headDim.Size))
	var largest, hessian, generating, rounding int64
	for _, w := range n.weights {
		if len(w.Shape) == 2 {
			largest = max(largest, 4*int64(w.Shape[0])*int64(w.Shape[1]))
		}
	}
	if r.method == quant.GPTQ {
		hessian = 3 * 4 * widest * widest
		rounding = n.weightBytes() + hessian + tokens*int64(n.scratchPerToken())
	}
	if !r.sample.given() {
		generating = n.parameters()*int64(n.generatorCode().Bits()+1)/8 + int64(sequences)*n.cacheBytes(length)
	}
	stream := 4 * int64(2*n.layers.Size*n.hidden.Size)
	measuring := largest + hessian + measured*(stream+2*int64(n.scratchPerToken()))
	// Go's collector lets the heap grow past what is live.
	return max(generating, measuring*3/2, rounding*3/2)
}
