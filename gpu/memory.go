package gpu

import "github.com/vkquant/vkquant/gpu/internal/driver"

type allocator func(bytes int, kind driver.BufferKind) (*driver.Buffer, error)

// programMemory is the buffers that hold nothing between runs: an arena and a mailbox. The pieces of a graph that is split
// among devices share theirs, or each half of a layer would take as much as the whole model does on one.
type programMemory struct {
	buffers []lent
	users   int
}

type lent struct {
	*driver.Buffer
	bytes int
	kind  driver.BufferKind
}

// borrow returns a buffer of at least that size. A program borrows one of each kind.
func (p *program) borrow(bytes int, kind driver.BufferKind) (*driver.Buffer, error) {
	for _, b := range p.memory.buffers {
		if b.kind == kind && b.bytes >= bytes {
			return b.Buffer, nil
		}
	}
	b, err := p.NewBuffer(bytes, kind)
	if err == nil {
		p.memory.buffers = append(p.memory.buffers, lent{b, bytes, kind})
	}
	return b, err
}

func (m *programMemory) leave() {
	if m == nil {
		return
	}
	if m.users--; m.users == 0 {
		for _, b := range m.buffers {
			b.Close()
		}
	}
}
