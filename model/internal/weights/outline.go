package weights

import (
	"errors"
	"fmt"

	"github.com/vkquant/vkquant/internal/graphfile"
	"github.com/vkquant/vkquant/tensor"
)

// Outline is what a set answered while a graph was built from it, by tensor name. As a Set it gives the same answers,
// and no values. Shards store one, so that they need no checkpoint.
type Outline map[string]*answer

type answer struct {
	Format graphfile.Format `json:"format"`
	// Weights is Input.Weights, and the rest are its Order and Activations.
	Weights graphfile.Format `json:"weights,omitzero"`
	Order   []int32          `json:"order,omitempty"`
	Input   graphfile.Format `json:"input,omitzero"`
	Scale   float32          `json:"scale,omitempty"`
	Zero    int8             `json:"zero,omitempty"`
}

// Record returns a set that notes in o what it gives of another.
func (o Outline) Record(set Set) Set { return recorder{set, o} }

type recorder struct {
	Set
	outline Outline
}

func (r recorder) answer(name string) *answer {
	if r.outline[name] == nil {
		r.outline[name] = &answer{}
	}
	return r.outline[name]
}

func (r recorder) Open(spec Spec) (tensor.Source, error) {
	src, err := r.Set.Open(spec)
	if err == nil {
		format, _ := src.Describe()
		r.answer(spec.Name).Format = graphfile.Spell(format)
	}
	return src, err
}

func (r recorder) Input(spec Spec) (Input, error) {
	in, err := InputOf(r.Set, spec)
	a := r.answer(spec.Name)
	if a.Order, a.Scale, a.Zero = in.Order, in.Scale, in.Zero; in.Weights.Code != 0 {
		a.Weights = graphfile.Spell(in.Weights)
	}
	if in.Format.Code != 0 {
		a.Input = graphfile.Spell(in.Format)
	}
	return in, err
}

// Open implements Set.
func (o Outline) Open(spec Spec) (tensor.Source, error) {
	if o[spec.Name] == nil {
		return nil, fmt.Errorf("%s is missing, so the config and the shard do not belong together", o.Where(spec.Name))
	}
	return described{o[spec.Name].Format.Parse(), spec.sizes()}, nil
}

// Input serves InputOf.
func (o Outline) Input(spec Spec) (Input, error) {
	a := o[spec.Name]
	if a == nil {
		return Input{}, nil
	}
	return Input{a.Weights.Parse(), a.Order, Activations{a.Input.Parse(), a.Scale, a.Zero}}, nil
}

// Tie implements Set.
func (Outline) Tie(_, _ string) error { return nil }

// Where implements Set.
func (Outline) Where(name string) string { return fmt.Sprintf("tensor %q", name) }

// Unused implements Set.
func (Outline) Unused() []string { return nil }

// Close implements Set.
func (Outline) Close() error { return nil }

type described struct {
	format tensor.Format
	shape  []int
}

func (d described) Describe() (tensor.Format, []int) { return d.format, d.shape }

func (described) ReadRows(int, int) (*tensor.Tensor, error) {
	return nil, errors.New("shards hold only the parts of this tensor, as it was quantized")
}
