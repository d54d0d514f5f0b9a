package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"sync"

	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/runtime"
)

// Load puts a model on a device, quantizing it a piece at a time. The name is a folder, a GGUF file, a Hugging Face id
// (downloaded into the standard cache, and as org/repo:file for GGUF), "" for [Default], or seeded weights of a real
// shape, such as random:llama3-8b.
//
// A model with no tokenizer still serves calls that take ids. The caller must Close the model.
func Load(ctx context.Context, name string, opts Options) (*Model, error) {
	l, err := newLoader(ctx, name, opts)
	if err != nil {
		return nil, err
	}
	return l.load(ctx)
}

// Describe returns what Load would make, without a device and without reading the weights. It does download them.
// With no device to choose for, act=auto is none. Options.Bits does make it run the model, to choose the widths.
func Describe(ctx context.Context, name string, opts Options) (Info, error) {
	l, err := newLoader(ctx, name, opts)
	if err != nil {
		return Info{}, err
	}
	if l.set, err = l.openWeights(ctx); err != nil {
		return Info{}, err
	}
	defer l.set.Close()
	n, err := l.plannedNet(ctx, l.recipe, false)
	if err != nil {
		return Info{}, err
	}
	return n.info(l.checkpoint), nil
}

// loader holds what is known of a model before it is on a device.
type loader struct {
	checkpoint
	opts   Options
	recipe recipe
	set    weights.Set
	plan   plan
	// describe is Device.Info. Tests replace it.
	describe func(*runtime.Device) runtime.Info
}

func newLoader(ctx context.Context, name string, opts Options) (*loader, error) {
	r, err := opts.check()
	if err != nil {
		return nil, err
	}
	c, err := openCheckpoint(ctx, cmp.Or(name, Default), opts)
	if err != nil {
		return nil, err
	}
	if err := r.fitContext(c); err != nil {
		return nil, err
	}
	return &loader{checkpoint: c, opts: opts, recipe: r, describe: (*runtime.Device).Info}, nil
}

func (l *loader) load(ctx context.Context) (_ *Model, err error) {
	m := &Model{log: l.opts.Logger, config: l.config, report: l.opts.Progress}
	defer func() {
		if err != nil {
			_ = m.Close() // the first error is the one to act on
		}
	}()
	// The device comes first, so that a wrong one does not cost a download.
	if m.device, err = l.opts.open(l.opts.Device); err != nil {
		return nil, err
	}
	buildText, err := fetchTextFiles(ctx, l.checkpoint, l.opts.Logger)
	if err != nil {
		return nil, err
	}
	// A tokenizer takes as long to build as a small model does to load.
	var building sync.WaitGroup
	building.Go(func() { m.text = buildText() })
	defer debug.FreeOSMemory()
	defer building.Wait()
	if l.set, err = l.openWeights(ctx); err != nil {
		return nil, err
	}
	m.set = l.set

	var reason string
	if l.opts.Device == "auto" {
		reason = m.device.Reason()
	}
	onGPU := strings.HasPrefix(l.describe(m.device).ID, "gpu")
	if err = l.place(ctx, m, reason); errors.Is(err, ErrOutOfMemory) && !errors.Is(err, errCalibrationMemory) && l.opts.Device == "auto" && onGPU {
		err = l.fallBack(ctx, m, err)
	}
	if err != nil {
		return nil, err
	}
	return m, nil
}

// fallBack moves to the CPU a model that is too large for the GPU.
func (l *loader) fallBack(ctx context.Context, m *Model, tooLarge error) error {
	cpu, err := l.opts.open("cpu")
	if err != nil {
		return tooLarge
	}
	_ = m.device.Close() // nothing is on it
	m.device = cpu
	if err = l.place(ctx, m, tooLarge.Error()); errors.Is(err, ErrOutOfMemory) {
		return fmt.Errorf("%w; it does not fit the CPU's %s either", tooLarge, formatBytes(l.describe(cpu).Memory))
	}
	return err
}

// place builds the graph for m's device and loads it there, if it fits.
func (l *loader) place(ctx context.Context, m *Model, reason string) error {
	device, r := l.describe(m.device), l.recipe
	if !l.opts.FloatActivations {
		r.integerGroup = device.ActivationGroup
	}
	n, err := l.draftNet(r)
	if err == nil {
		err = l.checkMemory(n, device)
	}
	if err == nil && r.calibrates() {
		n, err = l.finalNet(ctx, r)
	}
	if err != nil {
		return err
	}
	m.info = n.info(l.checkpoint)
	if reason != "" {
		reason = ": " + reason
	}
	m.log.Info(fmt.Sprintf("using %s (%s)%s", device.ID, device.Name, reason))
	m.log.Info(fmt.Sprintf("loading %s as %s (%s)", l.name, m.info.summary(), formatBytes(m.info.WeightBytes)))

	n.progress.watch(m.info.WeightBytes, l.opts.Progress)
	defer n.progress.watch(0, nil)
	if m.session, err = m.device.Load(ctx, n.sealed()); err != nil {
		return err
	}
	m.engine = engine.New(m.session, n.engineConfig(device))
	return nil
}
