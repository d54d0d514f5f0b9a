package model

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/export"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/tensor"
)

// exported gathers n's matrices into the checkpoint's modules, and takes all else from the source's files as it lies.
func (l *loader) exported(n *net) (*export.Model, error) {
	source, ok := weights.FolderOf(l.set)
	if !ok {
		return nil, errors.New("only a safetensors checkpoint can be saved")
	}
	e := exporter{net: n, source: source, Model: export.Model{Release: source.Release}, readers: map[string][]*ir.Node{}}
	_, e.conv1D = l.family.(*gpt2)
	_, e.Dequantize = l.family.(*bert) // transformers' BERT reads a layer's weight before it first runs
	params := map[string]tensor.Source{}
	for _, node := range n.graph.Nodes {
		if p, ok := node.Op.(ir.Param); ok {
			params[node.Name] = p.Source
		}
		for _, in := range node.Inputs {
			e.readers[in.Name] = append(e.readers[in.Name], node)
		}
	}
	for _, w := range n.weights {
		if err := e.add(w, params[w.Name]); err != nil {
			return nil, err
		}
	}
	e.addUnread()
	return &e.Model, e.Check()
}

type exporter struct {
	export.Model
	net     *net
	source  weights.Folder
	conv1D  bool
	readers map[string][]*ir.Node // by the name of what they read
}

func (e *exporter) add(w Weight, src tensor.Source) error {
	stored, _ := e.source.Tensor(e.source.Stored(w.Stored))
	if stored.Name = w.Stored; len(w.Shape) != 2 {
		e.copy(stored)
		return nil
	}
	format, _ := src.Describe()
	m := export.Module{Name: strings.TrimSuffix(w.Stored, ".weight"), Parts: []tensor.Source{src}}
	if m.Copied = !format.Quantized() && stored.DType == export.DType(format.Code); m.Copied {
		e.copy(stored)
	}
	if e.conv1D && m.Name != e.net.headAt.stored {
		m.Class = export.Conv1D
	}
	for _, node := range e.readers[w.Name] {
		if _, ok := node.Op.(ir.Embedding); ok {
			m.Class = export.Embedding
			e.Modules = append(e.Modules, m)
		}
	}
	for _, node := range e.readers[w.Name] {
		if _, ok := node.Op.(ir.Linear); !ok {
			continue
		}
		x := node.Inputs[0]
		if x.Type.Format.Quantized() {
			m.Input, x = x.Type.Format, x.Inputs[0]
		}
		if _, permuted := x.Op.(ir.Permute); permuted {
			return fmt.Errorf("%s is quantized in act-order, which cannot be saved: name another width or group, or use the model that it was made from", m.Name)
		}
		if m.Class == export.Embedding {
			m.Name, m.Class, m.Tied = e.net.headAt.stored, export.Linear, true
		}
		if i := slices.IndexFunc(e.Modules, func(other export.Module) bool { return other.Name == m.Name }); i >= 0 {
			e.Modules[i].Parts = append(e.Modules[i].Parts, src) // a graph has them in their stored order
		} else {
			e.Modules = append(e.Modules, m)
		}
		if strings.HasSuffix(w.Name, ".attn.k.weight") && e.net.resolved.CacheType() == tensor.E4M3 && strings.Contains(m.Name, ".self_attn.") {
			e.Float8Caches = append(e.Float8Caches, strings.TrimSuffix(m.Name, path.Ext(m.Name)))
		}
	}
	return nil
}

// copy adds a tensor once, however many parts the graph reads it in.
func (e *exporter) copy(t safetensors.Tensor) {
	if !slices.ContainsFunc(e.Copies, func(other safetensors.Tensor) bool { return other.Name == t.Name }) {
		e.Copies = append(e.Copies, t)
	}
}

// addUnread copies the parts of the checkpoint that we do not run and transformers does, such as a vision tower.
// PyTorch has other names for the modules of such a model than its files do, so the config matches their ends.
func (e *exporter) addUnread() {
	if len(e.net.unread) == 0 {
		return
	}
	const anywhere = `re:(.*\.)?`
	root := regexp.MustCompile(`^((` + regexp.QuoteMeta(e.net.prefix) + `)|model\.|language_model\.)*`)
	pattern := func(name string) string { return anywhere + regexp.QuoteMeta(root.ReplaceAllString(name, "")) }
	e.Target = func(name string) string { return pattern(name) + "$" }
	for _, prefix := range e.net.unread {
		if !slices.Contains(e.Ignore, pattern(prefix)) {
			e.Ignore = append(e.Ignore, pattern(prefix))
		}
		for _, name := range e.source.Names() {
			if t, _ := e.source.Tensor(name); strings.HasPrefix(name, prefix) {
				e.copy(t)
			}
		}
	}
}
