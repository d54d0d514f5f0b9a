package search

import "golang.org/x/sys/cpu"

func (p *probe) run(x, w []float32, top float32) {
	if !cpu.X86.HasAVX {
		p.runGo(x, w, top)
		return
	}
	runAVX(p, x, w[:len(x)], top)
}

//go:noescape
func runAVX(p *probe, x, w []float32, top float32)
