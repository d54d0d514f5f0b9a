//go:build !amd64

package search

func (p *probe) run(x, w []float32, top float32) { p.runGo(x, w, top) }

func (m *moments) add(x, w []float32) { m.addGo(x, w) }

func round(codes []int8, x []float32, mul, add, top float32) { roundGo(codes, x, mul, add, top) }
