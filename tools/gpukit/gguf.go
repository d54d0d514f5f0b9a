package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
)

// shape is what `vkquant info` says of a model, so that the peer's file cannot differ from it.
type shape struct {
	Family     string `json:"family"`
	Layers     int    `json:"layers"`
	Width      int    `json:"width"`
	Heads      int    `json:"heads"`
	KVHeads    int    `json:"kv_heads"`
	Vocabulary int    `json:"vocabulary"`
	Context    int    `json:"max_context"`
	Weights    []struct {
		Name  string `json:"name"`
		Shape []int  `json:"shape"`
	} `json:"weights"`
}

// blockType is a GGUF type whose blocks are an f16 scale and the codes of 32 weights.
type blockType struct {
	name         string
	id, fileType uint32
	bytes        int
	// scale gives the weights a deviation near 0.02. The codes are uniform about zero.
	scale uint16
	codes func(*rand.Rand) byte
}

const (
	blockWeights = 32
	alignment    = 32
)

var (
	q4_0 = blockType{"Q4_0", 2, 2, 18, 0x1CBD, func(r *rand.Rand) byte { return byte(1+r.IntN(15)) | byte(1+r.IntN(15))<<4 }}
	q8_0 = blockType{"Q8_0", 8, 7, 34, 0x0C74, func(r *rand.Rand) byte { return byte(r.IntN(255) - 127) }}
)

// blocks returns a few megabytes of random blocks. The file repeats them, so that it is written at the disk's speed.
func (t blockType) blocks() (data []byte) {
	r := rand.New(rand.NewPCG(1, 0))
	for range 100003 { // a prime, so that rows do not repeat
		data = binary.LittleEndian.AppendUint16(data, t.scale)
		for range t.bytes - 2 {
			data = append(data, t.codes(r))
		}
	}
	return data
}

// header builds the start of a GGUF file.
type header []byte

func (h *header) u32(v uint32) { *h = binary.LittleEndian.AppendUint32(*h, v) }
func (h *header) u64(v int)    { *h = binary.LittleEndian.AppendUint64(*h, uint64(v)) }

func (h *header) text(s string) {
	h.u64(len(s))
	*h = append(*h, s...)
}

func (h *header) key(name string, value any) {
	const typeU32, typeF32, typeString = 4, 6, 8
	h.text(name)
	switch v := value.(type) {
	case int:
		h.u32(typeU32)
		h.u32(uint32(v))
	case float64:
		h.u32(typeF32)
		h.u32(math.Float32bits(float32(v)))
	case string:
		h.u32(typeString)
		h.text(v)
	}
}

var ggufNames = strings.NewReplacer(
	"layers.", "blk.", "embed.", "token_embd.", "head.", "output.",
	"attn.norm.", "attn_norm.", "attn.out.", "attn_output.", "attn.", "attn_", "mlp.norm.", "ffn_norm.", "mlp.", "ffn_", "norm.", "output_norm.",
)

func padding(n int) int { return -n & (alignment - 1) }

// describe returns the file's header, and the length of each tensor after it.
func describe(m shape, t blockType) (h header, lengths []int, err error) {
	var tensors header
	offset, inner := 0, 0
	for _, w := range m.Weights {
		id, length := t.id, 0
		switch {
		case len(w.Shape) == 1:
			id, length = 0, 4*w.Shape[0]
		case len(w.Shape) == 2 && w.Shape[1]%blockWeights == 0:
			length = w.Shape[0] * w.Shape[1] / blockWeights * t.bytes
		default:
			return nil, nil, fmt.Errorf("%s cannot hold %s, of shape %v", t.name, w.Name, w.Shape)
		}
		if strings.HasSuffix(w.Name, "mlp.up.weight") {
			inner = w.Shape[0]
		}
		tensors.text(ggufNames.Replace(w.Name))
		tensors.u32(uint32(len(w.Shape)))
		for _, size := range slices.Backward(w.Shape) {
			tensors.u64(size)
		}
		tensors.u32(id)
		tensors.u64(offset)
		offset, lengths = offset+length+padding(length), append(lengths, length)
	}
	keys := []struct {
		name  string
		value any
	}{
		{"general.architecture", "llama"}, {"general.file_type", int(t.fileType)}, {"tokenizer.ggml.model", "none"},
		{"llama.vocab_size", m.Vocabulary}, {"llama.context_length", m.Context}, {"llama.block_count", m.Layers},
		{"llama.embedding_length", m.Width}, {"llama.feed_forward_length", inner},
		{"llama.attention.head_count", m.Heads}, {"llama.attention.head_count_kv", m.KVHeads},
		{"llama.attention.layer_norm_rms_epsilon", 1e-5}, {"llama.rope.freq_base", 5e5},
	}
	h = header("GGUF")
	h.u32(3)
	h.u64(len(m.Weights))
	h.u64(len(keys))
	for _, k := range keys {
		h.key(k.name, k.value)
	}
	h = append(h, tensors...)
	return append(h, make([]byte, padding(len(h)))...), lengths, nil
}

// writeGGUF writes a Llama model with no tokenizer, random matrices all of one type, and norms of ones.
func writeGGUF(ctx context.Context, path string, m shape, t blockType) (err error) {
	h, lengths, err := describe(m, t)
	if err != nil {
		return err
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	write := func(pattern []byte, length int) {
		for ; length > 0 && err == nil; length -= len(pattern) {
			if err = ctx.Err(); err == nil {
				_, err = f.Write(pattern[:min(length, len(pattern))])
			}
		}
	}
	blocks, ones := t.blocks(), slices.Repeat(binary.LittleEndian.AppendUint32(nil, math.Float32bits(1)), 1024)
	write(h, len(h))
	for i, length := range lengths {
		if len(m.Weights[i].Shape) == 1 {
			write(ones, length)
		} else {
			write(blocks, length)
		}
		write(make([]byte, alignment), padding(length))
	}
	return err
}
