// Package model loads a language model, quantizes it onto a GPU or the CPU, and generates text with it.
// It also compares, profiles and evaluates it, and runs sentence encoders.
//
// [Load] takes a Hugging Face id or a local checkpoint, of the Llama, Mistral, Qwen, Gemma 3, Phi-3, GPT-2 or BERT family.
package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/runtime"
)

// Errors to test for with errors.Is.
var (
	// ErrTooLong means that a prompt does not fit the context.
	ErrTooLong = errors.New("too long for the context")
	// ErrOutOfMemory means that the device cannot hold the model, or one more sequence.
	ErrOutOfMemory = runtime.ErrOutOfMemory
	// ErrDeviceLost means that the driver reset the GPU. The next call loads the weights again.
	ErrDeviceLost = runtime.ErrDeviceLost
	// ErrClosed means that the model was closed.
	ErrClosed = runtime.ErrClosed
)

// Model is a language model or an encoder on a device. It is safe for concurrent use: calls of Generate share their
// steps, and other calls take turns with those.
type Model struct {
	info   Info
	log    *slog.Logger
	text   *text
	config config
	report func(Progress) // may be nil

	device  *runtime.Device
	session *runtime.Session
	engine  *engine.Engine
	set     weights.Set // stays open, because a lost device reads it again

	mu     sync.Mutex // held to open tensors of the set, or to close it
	closed bool
}

// Info describes the model. Its device can change after [ErrDeviceLost], if the choice was "auto".
func (m *Model) Info() Info {
	info := m.info
	info.Device, info.Weights, info.Shards = m.device.Info().ID, slices.Clone(info.Weights), slices.Clone(info.Shards)
	for i, w := range info.Weights {
		info.Weights[i].Shape = slices.Clone(w.Shape)
	}
	return info
}

// Logits runs one forward pass over tokens, and visits in order the logits that follow each position.
// The slice is valid only during the visit. An error from visit ends the call and is returned.
// In a full KV cache calls wait for each other, so a visit must not wait for another call of the model.
func (m *Model) Logits(ctx context.Context, tokens []int, visit func(position int, logits []float32) error) error {
	if err := cmp.Or(m.needDecoder(), m.checkTokens(tokens, 0)); err != nil {
		return err
	}
	if visit == nil {
		return errors.New("there is no function to visit the logits")
	}
	s, err := m.engine.Admit(ctx, len(tokens))
	if err != nil {
		return err
	}
	defer s.Close()
	return s.Score(ctx, tokens, visit)
}

// checkTokens reports a prompt that the model cannot take, with room for that many more tokens.
func (m *Model) checkTokens(tokens []int, room int) error {
	if len(tokens) == 0 {
		return errors.New("the prompt is empty")
	}
	if err := m.checkLength(len(tokens), room); err != nil {
		return err
	}
	for i, id := range tokens {
		if id < 0 || id >= m.info.Vocabulary {
			return fmt.Errorf("token %d of the prompt has the id %d, but the vocab_size of %s is %d", i, id, m.info.Name, m.info.Vocabulary)
		}
	}
	return nil
}

func (m *Model) checkLength(tokens, room int) error {
	if tokens <= m.info.Context-room {
		return nil
	}
	advice := "shorten it, since that is the model's limit"
	if m.info.Context < m.info.MaxContext {
		advice = fmt.Sprintf("shorten it or raise the context, up to %d", m.info.MaxContext)
	}
	if tokens == 1 {
		return fmt.Errorf("any prompt is %w of 1, which leaves no room for a reply", ErrTooLong)
	}
	if tokens <= m.info.Context {
		advice = "it leaves no room for a reply, so " + advice
	}
	return fmt.Errorf("a prompt of %d tokens is %w of %d: %s", tokens, ErrTooLong, m.info.Context, advice)
}

// Close frees the device and the model's files, after any step in progress. Calls still running return [ErrClosed].
func (m *Model) Close() (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil
	}
	m.closed, err = true, m.device.Close()
	if m.set != nil {
		err = errors.Join(err, m.set.Close())
	}
	return err
}
