package model

import (
	"cmp"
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

// openTarget starts the folder to which source is saved.
func openTarget(source, dir string) (*atomicfile.Dir, error) {
	if ext := strings.ToLower(filepath.Ext(dir)); slices.Contains([]string{".gguf", ".safetensors", ".onnx"}, ext) {
		return nil, fmt.Errorf("cannot write %s: a model is saved as a folder, so give a name without %s", dir, ext)
	}
	return atomicfile.NewDir(hub.ExpandHome(dir), atomicfile.DirOptions{Last: configName, Replaceable: func(dir string) error {
		from, _ := os.Stat(hub.ExpandHome(source))
		if to, _ := os.Stat(dir); os.SameFile(from, to) {
			return errors.New("it is the model that is being read: name another folder")
		}
		return checkOurs(dir)
	}})
}

// checkOurs reports anything in a folder that Quantize did not write.
func checkOurs(dir string) error {
	var ours []string
	if f, err := safetensors.OpenDir(dir); err == nil {
		ours = strings.Split(f.Metadata()[filesKey], "\n")
		_ = f.Close() // it was only read
	}
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		listed := slices.ContainsFunc(ours, func(file string) bool {
			return file == name && e.Type().IsRegular() || strings.HasPrefix(file, name+"/")
		})
		if err != nil || name == "." || listed {
			return err
		}
		return fmt.Errorf("it holds %q, which vkquant did not write: name a new or empty folder", name)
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
