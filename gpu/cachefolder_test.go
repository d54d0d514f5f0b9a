package gpu

import (
	"bytes"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
)

func TestVersion1OfEachCacheFileIsRead(t *testing.T) {
	sample := func(name string) string { return testenv.Data(t, "cache/v1/"+name) }
	if fault, known := verdictFile(sample("verdict.json")).recall(); fault != "a wrong sum" || !known {
		t.Errorf("the verdict is %q, known %v", fault, known)
	}
	if got := loaded(t, pipelineFile{sample("pipelines.bin"), "a driver"}); string(got) != "compiled code" {
		t.Errorf("the pipelines are %q", got)
	}

	// A tuning's checksum covers the SPIR-V of the day, so the sample leaves it open.
	f, want := card().tuningFile(Options{cacheDir: t.TempDir()}), map[string]string{"a": "rows=4"}
	text := oracle.Must(os.ReadFile(sample("tuning.json")))(t)
	check(t, writeCached(f.path, bytes.Replace(text, []byte("CHECKSUM"), []byte(f.checksum(want)), 1)))
	if got := f.read(); !maps.Equal(got, want) {
		t.Errorf("the tuning is %v", got)
	}
}

func TestALaterReleasesTuningIsLeftAlone(t *testing.T) {
	f, later := card().tuningFile(Options{cacheDir: t.TempDir()}), []byte(`{"version": 2, "winners": [1]}`)
	check(t, writeCached(f.path, later))
	_, err := f.merge(nil)
	oracle.Refused(t, err, filepath.Base(f.path), "version 2", "update")
	if left := oracle.Must(os.ReadFile(f.path))(t); !bytes.Equal(left, later) || len(f.read()) > 0 {
		t.Errorf("the file holds %s, and gives %v", left, f.read())
	}
}
