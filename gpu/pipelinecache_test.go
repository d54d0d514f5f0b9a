package gpu

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"
)

// fakeCache stands in for a driver, since the software ones cache nothing.
type fakeCache struct {
	given   [][]byte
	data    []byte
	refuses bool
}

func (c *fakeCache) CacheData() []byte { return c.data }

func (c *fakeCache) UseCache(data []byte) error {
	if c.given = append(c.given, data); c.refuses && data != nil {
		return errors.New("refused")
	}
	return nil
}

// loaded returns what a driver is given from a file.
func loaded(t *testing.T, f pipelineFile) []byte {
	t.Helper()
	var c fakeCache
	if f.load(&c); len(c.given) != 1 {
		t.Errorf("the driver was given %d caches", len(c.given))
		return nil
	}
	return c.given[0]
}

func TestADriverGetsOnlyWhatItSaved(t *testing.T) {
	opts, code := Options{cacheDir: t.TempDir()}, []byte("compiled code")
	f := card().pipelineFile(opts)
	if f.save(&fakeCache{}); loaded(t, f) != nil {
		t.Error("there is data before any was saved")
	}
	f.save(&fakeCache{data: code})
	if got := loaded(t, f); !bytes.Equal(got, code) {
		t.Fatalf("got %q", got)
	}
	refusing := fakeCache{refuses: true}
	if f.load(&refusing); len(refusing.given) != 2 || refusing.given[1] != nil {
		t.Errorf("a driver that refused the data was given %q", refusing.given)
	}
	for i, change := range []func(*hardware){
		func(h *hardware) { h.DeviceID++ },
		func(h *hardware) { h.DriverVersion = "next" },
		func(h *hardware) { h.CacheUUID[15]++ },
	} {
		h := card()
		if change(h); loaded(t, h.pipelineFile(opts)) != nil {
			t.Errorf("change %d kept the data", i)
		}
	}
	whole, err := os.ReadFile(f.path)
	check(t, err)
	for i := range whole {
		flipped := slices.Clone(whole)
		flipped[i] ^= 1
		for _, damaged := range [][]byte{flipped, whole[:i], append(slices.Clone(whole), byte(i))} {
			if check(t, os.WriteFile(f.path, damaged, 0o600)); loaded(t, f) != nil {
				t.Fatalf("the driver was given data from %q", damaged)
			}
		}
	}
	if f.save(&fakeCache{data: code}); loaded(t, f) == nil {
		t.Error("a damaged file was not replaced")
	}
	unwritable := card().pipelineFile(Options{cacheDir: f.path})
	if unwritable.save(&fakeCache{data: code}); loaded(t, unwritable) != nil {
		t.Error("there is data in a folder that cannot exist")
	}
}

func TestThePipelineCacheIsBounded(t *testing.T) {
	opts, updated := Options{cacheDir: t.TempDir()}, card()
	f := card().pipelineFile(opts)
	files := func() int {
		entries, err := os.ReadDir(filepath.Dir(f.path))
		check(t, err)
		return len(entries)
	}
	f.save(&fakeCache{data: []byte("old")})
	abandoned, yesterday := filepath.Join(filepath.Dir(f.path), ".killed.tmp"), time.Now().AddDate(0, 0, -1)
	check(t, errors.Join(os.WriteFile(abandoned, nil, 0o600), os.Chtimes(abandoned, yesterday, yesterday)))
	updated.DriverVersion = "next"
	if updated.pipelineFile(opts).save(&fakeCache{data: []byte("new")}); files() != 1 {
		t.Errorf("a driver's update left %d files", files())
	}
	if f.save(&fakeCache{data: make([]byte, maxPipelineBytes+1)}); files() != 0 {
		t.Error("a cache over the limit was kept")
	}
}

func TestConcurrentSavesLeaveOneWholeCache(t *testing.T) {
	const size = 1 << 16
	f := card().pipelineFile(Options{cacheDir: t.TempDir()})
	var group sync.WaitGroup
	for i := range 4 {
		group.Go(func() {
			for range 3 {
				f.save(&fakeCache{data: bytes.Repeat([]byte{byte(i)}, size)})
				if got := loaded(t, f); len(got) != size || bytes.Count(got, got[:1]) != size {
					t.Errorf("got %d bytes that are no one writer's", len(got))
				}
			}
		})
	}
	group.Wait()
}
