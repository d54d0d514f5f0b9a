package model

import (
	"fmt"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/model/internal/chat"
)

// Message is one turn of a conversation.
type Message struct {
	// Role is "system", "user" or "assistant", or another that the model's template knows.
	Role    string
	Content string
}

// HasChatTemplate reports whether the model was made for conversations. One without continues text.
func (m *Model) HasChatTemplate() bool { return m.text.template != nil || m.text.templateErr != nil }

// transcriptStop ends the turn of a model that has no chat template, and so no token for that.
const transcriptStop = "\nuser:"

// fitChat returns the ids of a conversation, and the messages that they spell.
func (m *Model) fitChat(req Request) (tokens []int, kept []Message, err error) {
	// The reply gets up to a quarter of the context before older turns do.
	room := max(min(req.MaxTokens, m.info.Context/4), 1)
	for kept = slices.Clone(req.Messages); ; {
		if tokens, err = m.encodeChat(kept); err != nil {
			return nil, nil, err
		}
		if !req.DropTurns || len(tokens)+room <= m.info.Context {
			break
		}
		shorter := dropTurn(kept)
		if shorter == nil {
			break
		}
		kept = shorter
	}
	if dropped := len(req.Messages) - len(kept); dropped > 0 && len(tokens) < m.info.Context {
		m.log.Warn(fmt.Sprintf("the context of %d tokens is full: dropped the %d oldest messages", m.info.Context, dropped))
	}
	return tokens, kept, nil
}

// dropTurn removes all but system messages from before the user's second turn. It returns nil if there is no such turn.
func dropTurn(messages []Message) []Message {
	var kept []Message
	for i, message := range messages {
		switch {
		case message.Role == "system":
			kept = append(kept, message)
		case message.Role == "user" && i > len(kept):
			return append(kept, messages[i:]...)
		}
	}
	return nil
}

func (m *Model) encodeChat(messages []Message) ([]int, error) {
	t := m.text
	if t.templateErr != nil {
		return nil, t.templateErr
	}
	turns := make([]chat.Message, len(messages))
	for i, message := range messages {
		if message.Role == "" {
			return nil, fmt.Errorf("message %d has no role: give system, user or assistant", i)
		}
		turns[i] = chat.Message(message)
	}
	if t.template != nil {
		prompt, err := t.template.Render(turns, true)
		return t.tokenizer.Encode(prompt, false), err // the template has its own BOS
	}
	t.noTemplate.Do(func() { m.log.Warn(m.info.Name + " has no chat template, so it is given a plain transcript") })
	var transcript strings.Builder
	for _, turn := range turns {
		fmt.Fprintf(&transcript, "%s: %s\n", turn.Role, strings.TrimSpace(turn.Content))
	}
	return t.tokenizer.Encode(transcript.String()+"assistant:", true), nil
}
