package gguf

import (
	"path/filepath"
	"testing"

	"github.com/vkquant/vkquant/internal/format/gguf"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
)

func TestAHeaderIsEnoughToRefuseAKey(t *testing.T) {
	paths := oracle.Must(filepath.Glob(filepath.Join(testenv.Data(t, "gguf/models"), "*.gguf")))(t)
	for _, path := range paths {
		if parts := gguf.Parts(path); path == parts[0] {
			if err := Check(oracle.Must(gguf.OpenHeader(path))(t)); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
	h := oracle.Must(gguf.OpenHeader(testenv.Data(t, "gguf/models/llama.gguf")))(t)
	h.Metadata["llama.expert_count"] = int64(8)
	oracle.Refused(t, Check(h), "llama.expert_count is 8")
}
