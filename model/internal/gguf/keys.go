// Package gguf turns a GGUF file into the parts of a transformers checkpoint: a config, tensors under transformers'
// names and in its layouts, and a tokenizer.
package gguf

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/format/gguf"
)

// keys reads the metadata under one prefix. It keeps the first fault, and knows which keys nothing asked for.
type keys struct {
	all    gguf.Metadata
	prefix string
	asked  map[string]bool
	err    error
}

func newKeys(all gguf.Metadata, prefix string) *keys {
	return &keys{all: all, prefix: prefix, asked: map[string]bool{}}
}

func (k *keys) failf(format string, args ...any) { k.err = cmp.Or(k.err, fmt.Errorf(format, args...)) }

func (k *keys) has(key string) bool { return k.all[k.prefix+key] != nil }

// ignore marks keys that do not change the result.
func (k *keys) ignore(keys ...string) {
	for _, key := range keys {
		k.asked[key] = true
	}
}

// ignoreUnder is ignore for all keys with one of the prefixes.
func (k *keys) ignoreUnder(prefixes ...string) {
	for full := range k.all {
		key := strings.TrimPrefix(full, k.prefix)
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			k.ignore(key)
		}
	}
}

func get[T gguf.Value](k *keys, key string, absent T) T {
	k.ignore(key)
	value, err := gguf.Get(k.all, k.prefix+key, absent)
	k.err = cmp.Or(k.err, err)
	return value
}

func need[T gguf.Value](k *keys, key string) (value T) {
	if !k.has(key) {
		k.failf("%s is missing", k.prefix+key)
	}
	return get(k, key, value)
}

// only refuses any value but the one that we compute with.
func only[T int64 | float64 | bool | string](k *keys, key string, want T) {
	if got := get(k, key, want); got != want {
		k.failf("%s is %#v, and only %#v is supported", k.prefix+key, got, want)
	}
}

// finish returns the first fault, which may be a key that nothing asked for.
func (k *keys) finish() error {
	for _, full := range slices.Sorted(maps.Keys(k.all)) {
		if key, under := strings.CutPrefix(full, k.prefix); under && !k.asked[key] {
			k.failf("the key %q is not supported, and may change the result", full)
		}
	}
	return k.err
}
