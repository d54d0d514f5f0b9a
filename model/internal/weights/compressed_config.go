package weights

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dlclark/regexp2/v2"
	"github.com/vkquant/vkquant/tensor"
)

// compressed reads the compressed-tensors format.
type compressed struct {
	// targets is in order of precedence: names, then patterns, then classes.
	targets, ignore []target
	cacheScales     bool
}

// target is a module's name, a pattern of names or a class.
type target struct {
	text    string
	pattern *regexp2.Regexp
	group   *group
}

// group is one of config_groups.
type group struct {
	// weights has no scale or model type, and is zero if only inputs are quantized.
	weights        tensor.Format
	packed, sorted bool
	input          Activations
	static         bool
}

func readCompressed(o *object) importer {
	c := &compressed{cacheScales: o.has("kv_cache_scheme")}
	format := readFormat(o, "dense")
	groups, owners := o.object("config_groups"), map[string]target{}
	for _, name := range groups.keys {
		settings := groups.object(name)
		g := readGroup(settings, format)
		for _, t := range readTargets(settings, "targets") {
			t.group = g
			owners[t.text] = t
		}
		settings.rest()
	}
	rank := func(t target) int {
		return slices.Index([]bool{slices.Contains([]string{"Linear", "Embedding", "Conv1D"}, t.text), t.pattern != nil, true}, true)
	}
	c.targets = slices.SortedFunc(maps.Values(owners), func(a, b target) int { return cmp.Or(rank(b)-rank(a), strings.Compare(a.text, b.text)) })
	c.ignore = readTargets(o, "ignore")

	if o.has("quantization_status") && len(owners) > 0 {
		// Early writers left the status of compressed weights at frozen.
		o.word("quantization_status", "", "compressed", "frozen")
	}
	o.object("sparsity_config").word("format", "dense", "dense")
	if transforms := o.object("transform_config"); len(transforms.keys) != 1 || !transforms.has("config_groups") {
		o.unsupported("transform_config")
	} else {
		transforms.unsupported("config_groups")
	}
	o.rest("version", "global_compression_ratio", "dequantize", "run_compressed", "use_optimized_inference")
	return c
}

func readFormat(o *object, otherwise string) string {
	return o.word("format", otherwise, "float-quantized", "int-quantized", "naive-quantized", "pack-quantized", "mixed-precision", "dense")
}

func readTargets(o *object, key string) (targets []target) {
	for _, text := range o.texts(key) {
		t := target{text: text}
		if expression, ok := strings.CutPrefix(text, "re:"); ok {
			t.pattern = o.pattern(key, expression)
		}
		targets = append(targets, t)
	}
	return targets
}

func readGroup(o *object, format string) *group {
	g := &group{}
	if format = readFormat(o, format); o.has("weights") {
		if g.packed = format == "pack-quantized"; format == "dense" || format == "mixed-precision" {
			o.refuse("format", "so the weights' layout is %s, which holds no codes: save the model compressed", format)
		}
		g.readWeights(o.object("weights"))
	}
	if o.has("input_activations") {
		g.readInput(o.object("input_activations"))
	}
	return g
}

// readArguments reads what weights and activations have in common.
func readArguments(o *object, strategies ...string) (f tensor.Format, strategy string) {
	bits := o.number("num_bits", 8)
	if o.word("type", "int", "int", "float") == "int" {
		f.Code = tensor.DType(oneOf(o, "num_bits", bits, 1, 2, 3, 4, 5, 6, 7, 8))
	} else if f.Code = tensor.E4M3; bits != 8 {
		o.refuse("num_bits", "and only floats of 8 bits can be read")
	}
	if !o.flag("symmetric", true) {
		if f.Shift = tensor.ZeroPoint; !f.Code.IsInt() {
			o.refuse("symmetric", "and float codes have no zero points")
		}
	}
	size, implied := o.number("group_size", 0), "tensor"
	if size > 0 {
		implied = "group"
	} else if size == -1 {
		implied = "channel"
	}
	switch strategy = o.word("strategy", implied, strategies...); strategy {
	case "channel", "token":
		f.Block.Rows = 1
	case "group":
		if f.Block = (tensor.Block{Rows: 1, Cols: max(size, 0)}); size < 1 {
			o.refuse("group_size", "and should be positive")
		}
	case "block":
		f.Block.Rows, f.Block.Cols = readBlockStructure(o)
	}
	return f, strategy
}

func readBlockStructure(o *object) (rows, cols int) {
	const key = "block_structure"
	if o.is(key, '"') {
		var r, c int32
		if _, err := fmt.Sscanf(get(o, key, "", "a string"), "%dx%d", &r, &c); err == nil && r > 0 && c > 0 {
			return int(r), int(c)
		}
	}
	return o.sides(key)
}

// restOfArguments passes over the keys that say how the scales were found, or what the tensors' types say too.
func restOfArguments(o *object) { o.rest("observer", "observer_kwargs", "scale_dtype", "zp_dtype") }

func (g *group) readWeights(o *object) {
	if g.weights, _ = readArguments(o, "tensor", "channel", "group", "block"); g.packed && !g.weights.Code.IsInt() {
		o.refuse("type", "and pack-quantized holds only integers")
	}
	if o.is("actorder", '"') {
		order := o.word("actorder", "", "weight", "static", "group", "dynamic")
		g.sorted = order == "group" || order == "dynamic"
	} else {
		g.sorted = o.flag("actorder", false)
	}
	restOfArguments(o)
}

// readInput gives a dynamic tensor a scale for each token, since one for all would depend on how a prompt is batched.
func (g *group) readInput(o *object) {
	f, strategy := readArguments(o, "tensor", "token", "group")
	g.input, g.static = perToken(f.Code, f.Block.Cols), !o.flag("dynamic", false)
	g.input.Format.Shift = f.Shift
	switch {
	case f.Code.Bits() != 8:
		o.refuse("num_bits", "and only activations of 8 bits can be run")
	case g.static && strategy != "tensor":
		o.refuse("strategy", "and static activations can only be run with one scale for the tensor")
	case f.Block.Cols%activationGroupStep != 0:
		o.refuse("group_size", "and should be a multiple of %d", activationGroupStep)
	case f.Block.Cols != 0 && f.Shift != tensor.Symmetric:
		o.refuse("symmetric", "and activations in groups can only be run without zero points")
	}
	restOfArguments(o)
}

// group returns the group of a module, which is empty if it has none.
func (c *compressed) group(m *module) *group {
	matches := func(t target) bool {
		return t.text == m.class || slices.ContainsFunc(spellings(m.name), func(name string) bool { return t.text == name || m.matches(t.pattern, name) })
	}
	if i := slices.IndexFunc(c.targets, matches); i >= 0 && !slices.ContainsFunc(c.ignore, matches) {
		return c.targets[i].group
	}
	return &group{}
}

// spellings returns a module's names. The config of a model that also reads images may use PyTorch's, and its files the published one.
func spellings(name string) []string {
	for stored, inMemory := range map[string]string{"language_model.model.": "model.language_model.", "language_model.lm_head": "lm_head"} {
		if rest, ok := strings.CutPrefix(name, stored); ok {
			return []string{name, inMemory + rest}
		}
	}
	return []string{name}
}

func (m *module) matches(pattern *regexp2.Regexp, name string) bool {
	if pattern == nil || m.err != nil {
		return false
	}
	found, err := pattern.MatchString(name)
	if err != nil {
		m.failf("weight", "takes too long to match with the pattern %q of config.json", pattern)
	}
	return found
}
