package hub

import (
	"log/slog"
	"strings"
	"testing"
)

func TestOfflineWarnsOfAnOptionalFileNeverAskedFor(t *testing.T) {
	newHub(t)
	repo := open(t, "org/repo")
	wantFile(t, repo, "config.json", "old")
	_, err := repo.Optional(t.Context(), "absent")
	must(t, err)

	t.Setenv("HF_HUB_OFFLINE", "1")
	var log strings.Builder
	repo, err = Open(t.Context(), "org/repo", Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	must(t, err)
	for name, warns := range map[string]bool{"absent": false, weightsName: true} {
		log.Reset()
		if path, err := repo.Optional(t.Context(), name); path != "" || err != nil || strings.Contains(log.String(), name) != warns {
			t.Errorf("%s gave %q and %v, and logged %q", name, path, err, log.String())
		}
	}
}
