package main

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	variantLine = regexp.MustCompile(`(?m)^[ \t]*//[ \t]*variant[ \t]+(\S+):(.*)$`)
	variantName = regexp.MustCompile(`^\w+$`)
	includeLine = regexp.MustCompile(`(?m)^[ \t]*#[ \t]*include[ \t]*"([^"]+)"`)

	spansSubgroups = regexp.MustCompile(`^-D(SUBGROUP|MATRIX)\b`)
)

const emulation, emulatedDir = "emulation.glsl", "spv/emulated"

// variant is one output. Its paths are relative to the folder, with slashes.
type variant struct {
	source, output, target string
	flags                  []string
	inputs                 []string // the source and all that it includes
}

// folder is a directory's sources and the outputs that they call for.
type folder struct {
	dir      string
	sources  map[string][]byte
	variants []variant
}

func readFolder(dir string) (*folder, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	f := &folder{dir: dir, sources: map[string][]byte{}}
	for _, e := range entries {
		if ext := filepath.Ext(e.Name()); ext == ".comp" || ext == ".glsl" {
			if f.sources[e.Name()], err = os.ReadFile(filepath.Join(dir, e.Name())); err != nil {
				return nil, err
			}
		}
	}
	for _, e := range entries {
		if filepath.Ext(e.Name()) == ".comp" {
			if err := f.addVariants(e.Name()); err != nil {
				return nil, fmt.Errorf("%s: %w", filepath.Join(dir, e.Name()), err)
			}
		}
	}
	if len(f.variants) == 0 {
		return nil, fmt.Errorf("%s has no .comp file", dir)
	}
	return f, nil
}

func (f *folder) addVariants(source string) error {
	inputs := []string{source}
	for i := 0; i < len(inputs); i++ {
		for _, m := range includeLine.FindAllSubmatch(f.sources[inputs[i]], -1) {
			name := string(m[1])
			if _, ok := f.sources[name]; !ok {
				return fmt.Errorf("%s includes %q, which is not a .glsl file beside it", inputs[i], name)
			}
			if !slices.Contains(inputs, name) {
				inputs = append(inputs, name)
			}
		}
	}
	lines := variantLine.FindAllStringSubmatch(strings.TrimPrefix(string(f.sources[source]), "\ufeff"), -1)
	if lines == nil {
		lines = [][]string{{"", "base", ""}}
	}
	for _, line := range lines {
		name := line[1]
		if !variantName.MatchString(name) {
			return fmt.Errorf("variant %q: use only letters, digits and _", name)
		}
		v := variant{source: source, output: "spv/" + strings.TrimSuffix(source, ".comp"), target: "vulkan1.1", inputs: inputs}
		if name != "base" {
			v.output += "_" + name
		}
		v.output += ".spv"
		for flag := range strings.FieldsSeq(line[2]) {
			if target, ok := strings.CutPrefix(flag, "--target-env="); ok {
				v.target = target
			} else {
				v.flags = append(v.flags, flag)
			}
		}
		if i := slices.IndexFunc(f.variants, func(o variant) bool { return o.output == v.output }); i >= 0 {
			return fmt.Errorf("variant %s gives %s, which %s already gives", name, v.output, f.variants[i].source)
		}
		f.variants = append(f.variants, v)
		if slices.Contains(inputs, emulation) && slices.ContainsFunc(v.flags, spansSubgroups.MatchString) {
			v.output, v.flags = path.Join(emulatedDir, path.Base(v.output)), append(slices.Clone(v.flags), "-DEMULATE")
			f.variants = append(f.variants, v)
		}
	}
	return nil
}
