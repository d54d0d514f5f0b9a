package model

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/atomicfile"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/model/internal/hub"
)

// filesKey lists, in the metadata of saved weights, the files that were written with them. Another program that saves
// weights there drops it, and the folder is then no longer ours to replace.
const filesKey = "vkquant.files"

// listFiles makes filesKey's value: a line for each name, and after a tab the hash of its content, if that is given.
func listFiles(names []string, contents map[string][]byte) string {
	lines := slices.Clone(names)
	for i, name := range names {
		if data, ok := contents[name]; ok {
			lines[i] += "\t" + digest(data)
		}
	}
	return strings.Join(lines, "\n")
}

func digest(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

func checkFolderName(dir string) error {
	if ext := strings.ToLower(filepath.Ext(dir)); slices.Contains([]string{".gguf", ".safetensors", ".onnx"}, ext) {
		return fmt.Errorf("cannot write %s: a model is saved as a folder, so give a name without %s", dir, ext)
	}
	return nil
}

// openTarget starts the folder to which source is saved.
func openTarget(source, dir string) (*atomicfile.Dir, error) {
	if err := checkFolderName(dir); err != nil {
		return nil, err
	}
	return atomicfile.NewDir(hub.ExpandHome(dir), atomicfile.DirOptions{Last: configName, Replaceable: func(dir string) error {
		if holds(dir, hub.ExpandHome(source)) {
			return errors.New("it is the model that is being read: name another folder")
		}
		return checkOurs(dir)
	}})
}

func checkRoom(out *atomicfile.Dir, need int64, freeSpace func(dir string) (int64, bool)) error {
	if free, ok := freeSpace(out.Path()); ok && free < need {
		return out.Explain(fmt.Errorf("it needs %s, and its disk has %s free", formatBytes(need), formatBytes(free)))
	}
	return nil
}

// holds reports whether source, or a file in it, lies in dir once links are followed.
func holds(dir, source string) bool {
	target, _ := os.Stat(dir)
	paths := []string{source}
	entries, _ := os.ReadDir(source)
	for _, e := range entries {
		paths = append(paths, filepath.Join(source, e.Name()))
	}
	return slices.ContainsFunc(paths, func(path string) bool {
		resolved, err := filepath.EvalSymlinks(path)
		parent, _ := os.Stat(filepath.Dir(resolved))
		return err == nil && os.SameFile(parent, target)
	})
}

// checkOurs reports anything in a folder that is not as Quantize wrote it.
func checkOurs(dir string) error {
	var ours []string
	hashes := map[string]string{}
	if f, err := safetensors.OpenDir(dir); err == nil {
		for line := range strings.SplitSeq(f.Metadata()[filesKey], "\n") {
			name, hash, _ := strings.Cut(line, "\t")
			ours, hashes[name] = append(ours, name), hash
		}
		_ = f.Close() // it was only read
	}
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		listed := slices.ContainsFunc(ours, func(file string) bool {
			return file == name && e.Type().IsRegular() || strings.HasPrefix(file, name+"/")
		})
		if _, ranks := parseShardFolder(name); ranks > 0 {
			return fmt.Errorf("it holds shards for %d ranks: name a new or empty folder", ranks)
		}
		if err == nil && name != "." && !listed {
			return fmt.Errorf("it holds %q, which vkquant did not write: name a new or empty folder", name)
		}
		if err != nil || hashes[name] == "" {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err == nil && digest(data) != hashes[name] {
			return fmt.Errorf("its %s has changed since vkquant wrote it: name a new or empty folder", name)
		}
		return err
	})
}

// writeSynced puts a new file on the disk, so that a crash after the folder's rename cannot leave it empty.
func writeSynced(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	return cmp.Or(err, f.Sync(), f.Close())
}
