package search

import "golang.org/x/sys/cpu"

func (p *probe) run(x, w []float32, top float32) {
	if !cpu.X86.HasAVX {
		p.runGo(x, w, top)
		return
	}
	runAVX(p, x, w[:len(x)], top)
}

func (m *moments) add(x, w []float32) {
	n := vectored(len(x), strands)
	if n > 0 {
		addAVX(m, x[:n], w[:n])
	}
	m.addGo(x[n:], w[n:])
}

func round(codes []int8, x []float32, mul, add, top float32) {
	n := vectored(len(x), 8)
	if n > 0 {
		roundAVX(codes[:n], x[:n], mul, add, top, (top+1)/2)
	}
	roundGo(codes[n:], x[n:], mul, add, top)
}

// vectored returns how many of n values go to a loop that takes step at a time.
func vectored(n, step int) int {
	if !cpu.X86.HasAVX {
		return 0
	}
	return n - n%step
}

//go:noescape
func runAVX(p *probe, x, w []float32, top float32)

//go:noescape
func addAVX(m *moments, x, w []float32)

//go:noescape
func roundAVX(codes []int8, x []float32, mul, add, top, half float32)
