package gpu

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// verdictVersion is part of a file's name, so that releases which differ in it leave each other's alone.
const verdictVersion = 1

// verdict is what is remembered of a tier.
type verdict struct {
	Passed  bool   `json:"passed,omitempty"`
	Failure string `json:"failure,omitempty"`
	// Program, if set, is the only build that the failure holds for: the fault may be in its Go code, and mended since.
	Program string `json:"program,omitempty"`
	// Unfinished counts the checks in a row that began and never ended, and Began is when the last did.
	Unfinished int       `json:"unfinished,omitempty"`
	Began      time.Time `json:"began,omitzero"`
}

// verdictFile is where a verdict is kept, or "" for nowhere. Any trouble with it only means checking again.
type verdictFile string

// verdictFile names the file for the highest tier in use. The tiers below are part of the key, since they decide
// which of its shaders run.
func (h *hardware) verdictFile(opts Options) verdictFile {
	name := fmt.Sprintf("%s-%x-v%d.json", h.tiers[0], h.fingerprint(opts.ShaderDir)[:12], verdictVersion)
	return verdictFile(opts.cachePath("tiers", name))
}

func (f verdictFile) read() (v verdict) {
	if data, err := os.ReadFile(string(f)); err != nil || json.Unmarshal(data, &v) != nil {
		return verdict{}
	}
	return v
}

// write renames a whole file into place, so that no reader sees part of one.
func (f verdictFile) write(v verdict) {
	if f == "" {
		return
	}
	beside, err := os.CreateTemp(filepath.Dir(string(f)), "new-*")
	if err != nil {
		return
	}
	if errors.Join(json.NewEncoder(beside).Encode(v), beside.Close()) != nil || os.Rename(beside.Name(), string(f)) != nil {
		os.Remove(beside.Name())
	}
}

// lock is held during a check. The system frees it when a process dies, which tells a crash from a check in progress.
func (f verdictFile) lock() *flock.Flock { return flock.New(string(f) + ".lock") }

func (f verdictFile) inProgress() bool {
	lock := f.lock()
	defer lock.Close()
	free, _ := lock.TryRLock()
	return !free
}

// recall returns what is wrong with the tier, if anything, and whether that is known without a check.
func (f verdictFile) recall() (fault string, known bool) {
	v := f.read()
	if v.Failure != "" && (v.Program == "" || v.Program == thisProgram()) {
		return v.Failure, true
	}
	// A check that has ended since the first reading will have changed the file.
	if v.Unfinished > 1 && (f.inProgress() || f.read().Unfinished != v.Unfinished) {
		v.Unfinished--
	}
	// One death may be a Ctrl-C. Two in a row count against the tier for a day, and more for a month.
	days := time.Duration(30)
	if v.Unfinished == 2 {
		days = 1
	}
	if v.Unfinished > 1 && time.Since(v.Began).Abs() < days*24*time.Hour {
		return fmt.Sprintf("its last %d checks crashed, lost the GPU or were killed", v.Unfinished), true
	}
	return "", v.Passed
}

// begin counts a check as unfinished, in case the driver ends the process. The caller then passes end a verdict,
// or none if it has learnt nothing. One with Unfinished set lets the count stand.
func (f verdictFile) begin() (end func(verdict)) {
	if f == "" || os.MkdirAll(filepath.Dir(string(f)), 0o755) != nil {
		return func(verdict) {}
	}
	// Without the lock another process is checking too, and keeps the count.
	lock := f.lock()
	locked, _ := lock.TryLock()
	before := f.read()
	if marked := before; locked {
		marked.Unfinished, marked.Began = before.Unfinished+1, time.Now()
		f.write(marked)
	}
	return func(v verdict) {
		defer lock.Close()
		if v.Unfinished == 0 && (locked || v != verdict{}) {
			f.write(cmp.Or(v, before))
		}
	}
}

// thisProgram tells one build of the running executable from another.
func thisProgram() string {
	path, _ := os.Executable()
	info, err := os.Stat(path)
	if err != nil {
		return "unknown"
	}
	return fmt.Sprint(info.Size(), "@", info.ModTime().UnixNano())
}
