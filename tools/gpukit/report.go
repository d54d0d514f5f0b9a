package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"
)

// version is the commit that the kit was built from. pack.sh sets it.
var version = "unknown"

// report is the JSON file.
type report struct {
	Version string `json:"version"`
	Date    string `json:"date"`
	System  string `json:"system"`
	Cores   int    `json:"cores"`
	Model   string `json:"model"`
	Sizes   sizes  `json:"sizes"`
	Small   bool   `json:"small"`
	setup
	// GPU is false for a software driver, whose figures are the processor's.
	GPU     bool     `json:"gpu"`
	Seconds float64  `json:"seconds"`
	Table   []row    `json:"table"`
	Steps   []result `json:"steps"`

	start time.Time
	scrub func(string) string
}

func newReport(o options, scratch string) *report {
	return &report{
		Version: version, Date: time.Now().UTC().Format(time.DateOnly), System: runtime.GOOS + "/" + runtime.GOARCH, Cores: runtime.NumCPU(),
		Model: o.model, Sizes: o.sizes(), Small: o.small, start: time.Now(), scrub: scrubber(o.dir, scratch),
	}
}

// add records a result, and returns it as it is recorded.
func (r *report) add(one result) result {
	if one.setup != nil {
		r.setup, r.GPU = *one.setup, !one.setup.Device.software()
	}
	one.Reason, one.Command, one.Log = r.scrub(one.Reason), r.scrub(one.Command), r.scrub(one.Log)
	scrubStrings(one.Values, r.scrub)
	r.Steps = append(r.Steps, one)
	r.Seconds, r.Table = time.Since(r.start).Seconds(), r.rows()
	return one
}

// values returns what a step printed, which is nothing if it has not run.
func (r *report) values(name string) []any {
	if i := slices.IndexFunc(r.Steps, func(s result) bool { return s.Name == name }); i >= 0 {
		return r.Steps[i].Values
	}
	return nil
}

func (r *report) failed() bool {
	return slices.ContainsFunc(r.Steps, func(s result) bool { return s.Status == statusFailed || s.Status == statusTimedOut })
}

// save syncs the file, since the next step may bring the machine down. A symbolic link stays a link.
func (r *report) save(path string) (err error) {
	text, err := json.MarshalIndent(r, "", " ")
	if err != nil {
		return err
	}
	if old, err := os.Stat(path); err == nil && !old.Mode().IsRegular() {
		return fmt.Errorf("writing the report to %s: it exists and is not a regular file", path)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("writing the report to %s: %w", path, err)
	}
	target := followLinks(path)
	beside := fmt.Sprintf("%s.%d", target, os.Getpid())
	f, err := os.Create(beside)
	if err == nil {
		defer os.Remove(beside)
		_, err = f.Write(append(text, '\n'))
		if err = cmp.Or(err, f.Sync(), f.Close()); err == nil {
			err = os.Rename(beside, target)
		}
	}
	if err != nil {
		return fmt.Errorf("writing the report to %s: %w", path, err)
	}
	return nil
}

// followLinks returns the name of the file that path leads to, which need not exist.
func followLinks(path string) string {
	const mostLinks = 40
	for range mostLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			dir, _ := filepath.Split(path)
			target = dir + target // Join would cancel a ".." against a link
		}
		path = target
	}
	return path
}
