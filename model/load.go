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
	"github.com/vkquant/vkquant/quant"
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
	n, err := l.draft(l.recipe)
	if err == nil && l.recipe.calibrates() {
		n, err = l.plannedNet(ctx, l.recipe, false)
	}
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
	shards *shardSet // nil for a whole checkpoint
	// describe is Device.Info. Tests replace it.
	describe func(*runtime.Device) runtime.Info
}

func newLoader(ctx context.Context, name string, opts Options) (*loader, error) {
	r, err := opts.check()
	if err != nil {
		return nil, err
	}
	name = cmp.Or(name, Default)
	shards, err := findShards(name, opts)
	if err != nil {
		return nil, err
	}
	files := name
	if shards != nil {
		if r.scheme != (quant.Scheme{}) || r.method != "" || r.skip != nil || r.calibrates() {
			return nil, fmt.Errorf("%s holds shards, which are already quantized: it takes no scheme, method, skips or calibration", name)
		}
		files = shards.folder()
	}
	c, err := openCheckpoint(ctx, files, opts)
	if err != nil {
		return nil, err
	}
	// Where the option cannot apply it stays, for the runtime to refuse.
	oneGPU := !opts.TensorParallel && !strings.Contains(opts.Device, ",") && (opts.Device == "auto" || strings.HasPrefix(opts.Device, "gpu"))
	if c.name = name; oneGPU && opts.GPULayers > c.layers.Size {
		opts.GPULayers = 0
	}
	if err := r.fitContext(c); err != nil {
		return nil, err
	}
	return &loader{checkpoint: c, opts: opts, recipe: r, shards: shards, describe: (*runtime.Device).Info}, nil
}

// openWeights opens the checkpoint's, or one shard, which is enough to describe a model.
func (l *loader) openWeights(ctx context.Context) (weights.Set, error) {
	if l.shards == nil {
		return l.checkpoint.openWeights(ctx)
	}
	return l.openShards(ctx, []int{l.shards.first}, false)
}

// openWeightsFor opens what a device needs.
func (l *loader) openWeightsFor(ctx context.Context, device runtime.Info) (weights.Set, error) {
	if l.shards == nil {
		return l.openWeights(ctx)
	}
	ranks, err := l.shards.choose(device, l.opts)
	if err != nil {
		return nil, err
	}
	return l.openShards(ctx, ranks, l.opts.TensorParallel)
}

func (l *loader) openShards(ctx context.Context, ranks []int, shared bool) (weights.Set, error) {
	if err := l.shards.open(ctx, ranks, shared); err != nil {
		return nil, errors.Join(err, l.shards.Close())
	}
	return l.shards, nil
}

// draft is draftNet, for shards too.
func (l *loader) draft(r recipe) (*net, error) {
	if l.shards != nil {
		return l.shards.net(l.config, r)
	}
	return l.draftNet(r)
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
	device := l.describe(m.device)
	if l.set, err = l.openWeightsFor(ctx, device); err != nil {
		return nil, err
	}
	m.set = l.set

	var reason string
	if l.opts.Device == "auto" {
		reason = m.device.Reason()
	}
	onGPU := strings.HasPrefix(device.ID, "gpu") && device.Parts == nil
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
	n, err := l.draft(r)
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
	shares, own, sizes := n.shares(device, l.opts.GPULayers), m.info.WeightBytes, formatBytes(m.info.WeightBytes)
	if device.Parts != nil {
		for _, s := range shares {
			m.info.Shards = append(m.info.Shards, Shard{s.device.ID, s.weights})
			sizes += fmt.Sprintf(", %s on %s", formatBytes(s.weights), s.device.ID)
		}
		if m.info.Rank = device.Rank; l.opts.TensorParallel {
			own = m.info.Shards[device.Rank].WeightBytes
		}
	}
	if reason != "" {
		reason = ": " + reason
	}
	m.log.Info(fmt.Sprintf("using %s (%s)%s", device.ID, device.Name, reason))
	m.log.Info(fmt.Sprintf("loading %s as %s (%s)", l.name, m.info.summary(), sizes))

	n.progress.watch(own, l.opts.Progress)
	defer n.progress.watch(0, nil)
	if m.session, err = m.device.Load(ctx, n.sealed()); err != nil {
		return err
	}
	config := n.engineConfig(device)
	config.MaxPool = shares.maxPool(n.context)
	m.engine = engine.New(m.session, config)
	return nil
}
