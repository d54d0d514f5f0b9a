package server

import (
	"encoding/json"
	"fmt"
)

// input is a text, or else its ids.
type input struct {
	field  string // for errors
	text   string
	tokens []int
}

// checkBytes refuses a text that no context could hold, without the seconds and the memory that tokenizing it would take.
func (s *Server) checkBytes(f *fields, field string, bytes int) {
	const bytesPerToken = 64
	if most := bytesPerToken * s.info.Context; bytes > most {
		f.fail(field, "context_length_exceeded", "has %d bytes, and the limit for a context of %d tokens is %d", bytes, s.info.Context, most)
	}
}

// takeInputs reads a field that is a text, a list of ids, or a list of either.
func (s *Server) takeInputs(f *fields, name string, most int) []input {
	const kinds = "a string, a list of token ids, or a list of either"
	whole := f.require(name)
	var list []json.RawMessage
	if whole == nil || whole[0] == '[' && !f.decode(name, whole, &list, kinds) {
		return nil
	}
	one := len(list) == 0 || list[0][0] != '"' && list[0][0] != '['
	if one {
		list = []json.RawMessage{whole}
	}
	if len(list) > most {
		f.fail(name, "invalid_value", "has %d items, and the limit is %d", len(list), most)
		return nil
	}
	inputs := make([]input, len(list))
	for i, item := range list {
		in := &inputs[i]
		if in.field = name; !one {
			in.field = fmt.Sprintf("%s[%d]", name, i)
		}
		if item[0] == '"' {
			f.decode(in.field, item, &in.text, kinds)
			s.checkBytes(f, in.field, len(in.text))
			continue
		}
		var ids []*int
		if f.decode(in.field, item, &ids, kinds) && len(ids) == 0 {
			f.fail(in.field, "invalid_value", "is empty")
		}
		for _, id := range ids {
			if in.tokens = append(in.tokens, or(id, -1)); id == nil || *id < 0 || *id >= s.info.Vocabulary {
				f.fail(in.field, "invalid_value", "must have only ids of this model's tokenizer, which are from 0 to %d", s.info.Vocabulary-1)
			}
		}
	}
	return inputs
}
