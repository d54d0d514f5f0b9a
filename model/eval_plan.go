package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/quant"
	"github.com/vkquant/vkquant/runtime"
)

// evalContext is llama-perplexity's default length of a chunk.
const evalContext = 512

// evalPlan is an evaluation that has been checked, and of which nothing is loaded yet.
type evalPlan struct {
	base    *subject
	schemes []*subject
	text    evalText
}

// subject is one model to run.
type subject struct {
	loader
	label  string
	info   Info // as Describe gives it
	isBase bool // it would compute what the base does
}

// planEval finds what it can of the faults that would end an evaluation, those first that need no weights.
func planEval(ctx context.Context, name, text string, opts EvalOptions) (*evalPlan, error) {
	switch {
	case opts.Chunks < 0:
		return nil, fmt.Errorf("the number of chunks must be positive, not %d: leave it out to score the whole text", opts.Chunks)
	case text == "":
		return nil, errors.New("the text is empty: give one that fills at least one chunk")
	}
	p := &evalPlan{}
	if err := p.openSubjects(ctx, name, opts); err != nil {
		return nil, err
	}
	if err := p.readText(ctx, text, opts.Chunks); err != nil {
		return nil, err
	}
	return p, p.checkSubjects(ctx)
}

func (o EvalOptions) combinations() (list []Options) {
	for _, scheme := range orOnly(o.Schemes, o.Scheme) {
		for _, bits := range orOnly(o.Budgets, o.Bits) {
			for _, method := range orOnly(o.Methods, o.Method) {
				one := o.Options
				one.Scheme, one.Bits, one.Method = scheme, bits, method
				if len(o.Methods) > 1 && bits == 0 && strings.EqualFold(strings.TrimSpace(method), string(quant.MinMax)) {
					one.Calibration, one.CalibrationTokens = "", nil // it is for the other rows
				}
				list = append(list, one)
			}
		}
	}
	return list
}

func orOnly[T any](list []T, only T) []T {
	if len(list) == 0 {
		return []T{only}
	}
	return list
}

func (o Options) label() string {
	label := strings.TrimSpace(o.Scheme)
	if o.Bits != 0 {
		label = strings.TrimSpace(fmt.Sprintf("%s %v bits", label, o.Bits))
	}
	if method := strings.TrimSpace(o.Method); label != "" && method != "" {
		label += " by " + method
	}
	return cmp.Or(label, "stored")
}

// openSubjects parses the schemes, reads the configs and settles the context.
func (p *evalPlan) openSubjects(ctx context.Context, name string, opts EvalOptions) error {
	for _, options := range opts.combinations() {
		s := &subject{loader: loader{opts: options}, label: options.label()}
		var err error
		if s.recipe, err = s.opts.check(); err != nil {
			return err
		}
		p.schemes = append(p.schemes, s)
	}
	opts.Scheme, opts.Method, opts.Skip, opts.Bits, opts.Calibration, opts.CalibrationTokens = "", "", nil, 0, "", nil
	own, err := newLoader(ctx, name, opts.Options)
	if err != nil {
		return err
	}
	base := own
	if opts.Base != "" && opts.Base != own.name {
		if base, err = newLoader(ctx, opts.Base, opts.Options); err != nil {
			return fmt.Errorf("the base model: %w", err)
		}
	}
	if own.shards != nil || base.shards != nil || opts.TensorParallel {
		return errors.New("an evaluation takes whole models in one process, not shards or ranks")
	}
	base.recipe.context = cmp.Or(opts.Context, min(evalContext, own.positions.Size, base.positions.Size))
	if n := base.recipe.context; n < leastChunk {
		return fmt.Errorf("a context of %d has no position to score: it must be at least %d, and %d is usual", n, leastChunk, evalContext)
	}
	p.base = &subject{loader: *base, label: "the base"}
	for _, s := range p.schemes {
		s.checkpoint, s.describe, s.recipe.context = own.checkpoint, own.describe, base.recipe.context
	}
	return nil
}

func (s *subject) tokenizer(ctx context.Context) (*Tokenizer, error) {
	if s.repo == nil {
		return nil, fmt.Errorf("%s has no tokenizer, so it cannot score a text: name a trained model, such as %s", s.name, Default)
	}
	return LoadTokenizer(ctx, s.name, s.opts)
}

// readText cuts the text into chunks that mean the same to the model and the base.
func (p *evalPlan) readText(ctx context.Context, text string, limit int) error {
	own := p.schemes[0]
	t, err := own.tokenizer(ctx)
	if err != nil {
		return err
	}
	ids := t.Encode(text)
	if p.base.name != own.name {
		other, err := p.base.tokenizer(ctx)
		if err != nil {
			return fmt.Errorf("the base model: %w", err)
		}
		if p.base.vocab.Size != own.vocab.Size {
			err = fmt.Errorf("its vocabulary has %d tokens, not %d", p.base.vocab.Size, own.vocab.Size)
		} else {
			err = t.sameTokens(other, text, ids)
		}
		if err != nil {
			return fmt.Errorf("%s cannot be the base of %s: %w; name a base with the same tokenizer", p.base.name, own.name, err)
		}
	}
	if p.text, err = cutText(t, ids, own.recipe.context, limit); err != nil {
		return err
	}
	if id := slices.Max(ids); id >= own.vocab.Size {
		return fmt.Errorf("the text has the token %q, whose id is %d, but the vocab_size of %s is %d: take it out",
			t.Decode([]int{id}), id, own.name, own.vocab.Size)
	}
	if count := len(p.text.chunks); count < limit {
		own.opts.Logger.Warn(fmt.Sprintf("the text has only %d of the %d chunks that were asked for", count, limit))
	}
	return ctx.Err()
}

// checkSubjects builds each graph, and marks the schemes that change nothing.
func (p *evalPlan) checkSubjects(ctx context.Context) error {
	d, err := p.base.opts.open(p.base.opts.Device)
	if err != nil {
		return err
	}
	defer d.Close()
	err = p.base.check(ctx, d)
	base := p.base.info
	if errors.Is(err, ErrOutOfMemory) && strings.HasPrefix(d.Info().ID, "gpu") {
		return fmt.Errorf("%w: the base model runs unquantized, needs %s and does not fit %s; the device auto would move it to the CPU",
			ErrOutOfMemory, formatBytes(base.MemoryBytes), d.Info().ID)
	} else if err != nil {
		return fmt.Errorf("the base model: %w", err)
	}
	for _, s := range p.schemes {
		if err := s.check(ctx, d); err != nil {
			return fmt.Errorf("%s: %w", s.label, err)
		}
		// The base's act=auto is not settled until it is on its device.
		s.isBase = !s.recipe.calibrates() && !s.recipe.named("act=") && s.name == base.Name && s.info.Scheme == base.Scheme &&
			slices.EqualFunc(s.info.Weights, base.Weights, func(a, b Weight) bool { return a.Format == b.Format })
	}
	return nil
}

// check describes the subject, and reports if it cannot be built or does not fit a device that it may not leave.
func (s *subject) check(ctx context.Context, d *runtime.Device) (err error) {
	if s.set, err = s.openWeights(ctx); err != nil {
		return err
	}
	defer s.set.Close()
	n, err := s.draftNet(s.recipe)
	if err != nil {
		return err
	}
	if s.info = n.info(s.checkpoint); s.opts.Device == "auto" {
		return nil
	}
	return s.checkMemory(n, s.describe(d))
}
