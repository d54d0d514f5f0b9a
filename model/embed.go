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
	tokens, err := m.EmbeddingTokens(text)
	if err != nil {
		return nil, err
	}
	if s, limit := m.text.sentence, m.sentenceLimit(); len(tokens) > limit {
		var dropped int
		tokens, dropped = m.text.tokenizer.EncodeAtMost(m.sentenceText(text), limit, s.KeepEnd)
		m.log.Warn(fmt.Sprintf("the text has %d tokens and %s reads at most %d, so %d were left out", len(tokens)+dropped, m.info.Name, limit, dropped))
	}
	return m.pooled(ctx, tokens)
}

// EmbeddingTokens returns the ids that a sentence encoder makes of a text, however many they are.
func (m *Model) EmbeddingTokens(text string) ([]int, error) {
	if err := m.needPooling(); err != nil {
		return nil, err
	}
	return m.text.tokenizer.Encode(m.sentenceText(text), true), nil
}

// EmbedTokens is [Model.Embed] for ids. It cuts none: more than the model's max_seq_length are [ErrTooLong].
func (m *Model) EmbedTokens(ctx context.Context, tokens []int) ([]float32, error) {
	if err := m.needPooling(); err != nil {
		return nil, err
	}
	if limit := m.sentenceLimit(); len(tokens) > limit {
		return nil, fmt.Errorf("a text of %d tokens is %w of %d: cut it into shorter ones", len(tokens), ErrTooLong, limit)
	}
	return m.pooled(ctx, tokens)
}

func (m *Model) pooled(ctx context.Context, tokens []int) ([]float32, error) {
	states, err := m.HiddenStates(ctx, tokens, nil)
	if err != nil {
		return nil, err
	}
	return m.text.sentence.Pool(states, m.info.Width), nil
}

func (m *Model) sentenceLimit() int { return min(m.text.sentence.MaxTokens, m.info.MaxContext) }

func (m *Model) sentenceText(text string) string {
	if text = m.text.sentence.Prompt + text; m.text.sentence.Lowercase {
		return strings.ToLower(text)
	}
	return text
}

func (m *Model) needPooling() error {
	err := cmp.Or(m.needEncoder(), m.text.err, m.text.sentenceErr)
	if err == nil && m.text.sentence == nil {
		return fmt.Errorf("%s does not say how to pool its tokens' vectors: use the model's sentence-transformers folder", m.info.Name)
	}
	return err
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
