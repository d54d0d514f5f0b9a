package server

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"net/http"

	"github.com/vkquant/vkquant/model"
)

// maxTexts is OpenAI's bound on the inputs of one request.
const maxTexts = 2048

func (s *Server) embeddings(ctx context.Context, w *response, f *fields) error {
	if !s.model.IsEncoder() {
		f.fail("model", "invalid_value", "is a language model, which gives no vectors: serve a sentence encoder, such as sentence-transformers/all-MiniLM-L6-v2")
	}
	inputs, dimensions, encoding := s.takeInputs(f, "input", maxTexts), number(f, "dimensions", 1, math.MaxInt), "float"
	if f.take("encoding_format", &encoding, "a string"); encoding != "float" && encoding != "base64" {
		f.fail("encoding_format", "invalid_value", "must be float or base64, not %q", encoding)
	}
	if err := f.finish(nil); err != nil {
		return err
	}
	data, tokens := make([]object, len(inputs)), 0
	for i, in := range inputs {
		vector, count, err := s.embed(ctx, in)
		if err != nil {
			return err
		}
		if or(dimensions, len(vector)) != len(vector) {
			return badField("dimensions", "unsupported_value", "must be %d, which is what this model gives", len(vector))
		}
		if data[i], tokens = (object{"object": "embedding", "index": i, "embedding": vector}), tokens+count; encoding == "base64" {
			data[i]["embedding"], _ = binary.Append(nil, binary.LittleEndian, vector) // JSON has bytes in base64
		}
	}
	return w.json(http.StatusOK, object{"object": "list", "model": s.config.Name, "data": data, "usage": object{"prompt_tokens": tokens, "total_tokens": tokens}})
}

// embed takes a slot for one text at a time, so that a long list does not hold up other requests.
func (s *Server) embed(ctx context.Context, in input) (vector []float32, tokens int, err error) {
	if in.tokens == nil && in.text == "" {
		return nil, 0, badField(in.field, "invalid_value", "is empty")
	}
	if err := s.queue.acquire(ctx); err != nil {
		return nil, 0, err
	}
	defer s.queue.release()
	if in.tokens == nil {
		if in.tokens, err = s.model.EmbeddingTokens(in.text); err != nil {
			return nil, 0, err
		}
	}
	if vector, err = s.model.EmbedTokens(ctx, in.tokens); errors.Is(err, model.ErrTooLong) {
		return nil, 0, badInput(in.field, err)
	} else if err == nil {
		s.metrics.promptTokens.Add(float64(len(in.tokens)))
	}
	return vector, len(in.tokens), err
}
