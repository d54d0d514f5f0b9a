//go:build !amd64

package search

func (p *probe) run(x, w []float32, top float32) { p.runGo(x, w, top) }
