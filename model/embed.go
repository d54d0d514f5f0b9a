package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/vkquant/vkquant/model/internal/engine"
)

// IsEncoder reports whether the model serves [Model.Embed] and [Model.HiddenStates], and not Generate and Logits.
func (m *Model) IsEncoder() bool { return m.config.encoder }

// Embed returns a sentence encoder's vector for a text, pooled and normalized as sentence-transformers does it.
// A text longer than the model's max_seq_length is cut to that, with a warning to the logger.
func (m *Model) Embed(ctx context.Context, text string) ([]float32, error) {
	if err := cmp.Or(m.needEncoder(), m.text.err, m.text.sentenceErr); err != nil {
		return nil, err
	}
	s := m.text.sentence
	if s == nil {
		return nil, fmt.Errorf("%s does not say how to pool its tokens' vectors: use the model's sentence-transformers folder", m.info.Name)
	}
	if text = s.Prompt + text; s.Lowercase {
		text = strings.ToLower(text)
	}
	limit := min(s.MaxTokens, m.info.MaxContext)
	tokens, dropped := m.text.tokenizer.EncodeAtMost(text, limit, s.KeepEnd)
	if dropped > 0 {
		m.log.Warn(fmt.Sprintf("the text has %d tokens and %s reads at most %d, so %d were left out", len(tokens)+dropped, m.info.Name, limit, dropped))
	}
	states, err := m.HiddenStates(ctx, tokens, nil)
	if err != nil {
		return nil, err
	}
	return s.Pool(states, m.info.Width), nil
}

// HiddenStates runs an encoder over tokens, and returns its last layer's values: a row of Info.Width for each token.
// Types has each token's token_type_id, or is nil for all 0.
func (m *Model) HiddenStates(ctx context.Context, tokens, types []int) ([]float32, error) {
	if err := cmp.Or(m.needEncoder(), m.checkTokens(tokens, 0)); err != nil {
		return nil, err
	}
	if types != nil && len(types) != len(tokens) {
		return nil, fmt.Errorf("there are %d token types for %d tokens", len(types), len(tokens))
	}
	for i, kind := range types {
		if kind < 0 || kind >= m.config.tokenTypes.Size {
			return nil, fmt.Errorf("token %d has the type %d, but the type_vocab_size of %s is %d", i, kind, m.info.Name, m.config.tokenTypes.Size)
		}
	}
	return m.engine.Encode(ctx, tokens, types)
}

func (m *Model) needEncoder() error {
	if m.IsEncoder() {
		return nil
	}
	return fmt.Errorf("%s is a language model (%s), which gives no vector for a text: name a sentence encoder, such as sentence-transformers/all-MiniLM-L6-v2",
		m.info.Name, m.info.Family)
}

func (m *Model) needDecoder() error {
	if m.IsEncoder() {
		return fmt.Errorf("%s: %w", m.info.Name, engine.ErrEncoder)
	}
	return nil
}

var errNoDecodeSteps = errors.New("an encoder reads a text in one step, so the count of tokens to decode must be 0")
