package model

import (
	"fmt"
	"sync"

	"github.com/vkquant/vkquant/internal/slab"
	"github.com/vkquant/vkquant/tensor"
)

// Progress tells how far a download, the loading of weights onto the device, or a longer task has come.
type Progress struct {
	// File is the file being downloaded, if one is.
	File string
	// Task says what is being done, such as "comparing". It is empty while downloading and loading.
	Task string
	// Done and Total count bytes, or a task's steps. Total is −1 if a server does not give it.
	Done, Total int64
}

// meter counts the weights that a device has read.
type meter struct {
	mu          sync.Mutex
	report      func(Progress)
	done, total int64
}

// watch starts the count. A nil report ends it.
func (m *meter) watch(total int64, report func(Progress)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.report, m.done, m.total = report, 0, total
}

func (m *meter) add(bytes int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.report != nil && m.done < m.total {
		m.done = min(m.done+int64(bytes), m.total)
		m.report(Progress{Done: m.done, Total: m.total})
	}
}

// metered is a weight that counts what is read of it, and whose errors name its file.
type metered struct {
	tensor.Source
	where string
	meter *meter
}

func (m *metered) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	part, err := m.Source.ReadRows(lo, hi)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", m.where, err)
	}
	m.meter.add(len(part.Data) + len(part.Scales) + len(part.Zeros))
	return part, nil
}

// unmetered returns the same weight, for reading that is not to count.
func (m *metered) unmetered() tensor.Source {
	return &metered{Source: m.Source, where: m.where, meter: &meter{}}
}

// source returns m as a slab.Filler if what it wraps is one.
func (m *metered) source() tensor.Source {
	if filler, ok := m.Source.(slab.Filler); ok {
		return meteredFiller{m, filler}
	}
	return m
}

type meteredFiller struct {
	*metered
	filler slab.Filler
}

func (m meteredFiller) FillRows(dst *tensor.Tensor, first int) error {
	if err := m.filler.FillRows(dst, first); err != nil {
		return fmt.Errorf("%s: %w", m.where, err)
	}
	m.meter.add(len(dst.Data) + len(dst.Scales) + len(dst.Zeros))
	return nil
}
