package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/edsrzf/mmap-go"

	"github.com/vkquant/vkquant/internal/format/safetensors"
)

// spool gathers a tensor's bytes in a file beside its destination, since the logits of a long text outweigh the model.
type spool struct {
	path string
	temp *os.File
}

func newSpool(path string) (*spool, error) {
	s := &spool{path: path}
	var err error
	s.temp, err = os.CreateTemp(filepath.Dir(path), ".*.tmp")
	return s, s.explain(err)
}

func (s *spool) add(data []byte) error {
	_, err := s.temp.Write(data)
	return s.explain(err)
}

// save writes the destination, with what was added as t's data.
func (s *spool) save(t safetensors.Tensor) error {
	data, err := mmap.Map(s.temp, mmap.RDONLY, 0)
	if err != nil {
		return s.explain(err)
	}
	t.Data = data
	return errors.Join(safetensors.Write(s.path, []safetensors.Tensor{t}, nil), data.Unmap())
}

func (s *spool) discard() {
	s.temp.Close()
	os.Remove(s.temp.Name())
}

func (s *spool) explain(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // the temporary name would only confuse
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", s.path, err)
	}
	return nil
}
