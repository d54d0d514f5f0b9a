package model

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vkquant/vkquant/internal/atomicfile"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/model/internal/export"
	"github.com/vkquant/vkquant/model/internal/weights"
	"github.com/vkquant/vkquant/quant"
)

// Saved describes a folder that [Quantize] wrote.
type Saved struct {
	// Info describes the model as it loads from the folder. Its Name is the source's, and its Scheme may leave act=auto.
	Info
	Dir string `json:"dir"`
	// QuantMethod is config.json's: "compressed-tensors", "vkquant", which only this library reads, or empty for plain floats.
	// It is "shard" with Options.TensorParallel, and Dir is then this rank's folder.
	QuantMethod string `json:"quant_method"`
	// Files are relative to Dir, with slashes. FileBytes is their size together.
	Files     []string `json:"files"`
	FileBytes int64    `json:"file_bytes"`
}

// Quantize writes a quantized copy of a model to the folder dir, a layer at a time, with its config and tokenizer.
// The folder is in the compressed-tensors format, and the options that opts.Scheme leaves open resolve to what
// transformers can load. What that format cannot express is saved under a quant_method of our own, with a warning to
// opts.Logger. Loading the folder gives the same bits as loading the source with opts and the returned Scheme.
//
// The folder appears whole or not at all. If dir exists, it must be empty or hold only what an earlier call wrote,
// unchanged, which is then replaced. The source must be safetensors. No device is used.
func Quantize(ctx context.Context, name, dir string, opts Options) (Saved, error) {
	return saver{shardBytes: 5e9, freeSpace: freeSpace}.save(ctx, name, dir, opts)
}

// saver holds what tests change.
type saver struct {
	shardBytes int64
	freeSpace  func(dir string) (int64, bool)
}

func (s saver) save(ctx context.Context, name, dir string, opts Options) (Saved, error) {
	if r, err := opts.check(); err != nil {
		return Saved{}, err
	} else if r.scheme == (quant.Scheme{}) {
		return Saved{}, errors.New("there is no scheme to quantize to: give one such as fp8, int8 or int4, or a budget of bits")
	}
	if opts.TensorParallel {
		return saveShard(ctx, name, dir, opts)
	}
	// The target comes first, so that a wrong one does not cost a download.
	out, err := openTarget(name, dir)
	if err != nil {
		return Saved{}, err
	}
	defer out.Close()
	l, err := newLoader(ctx, name, opts)
	if err != nil {
		return Saved{}, err
	}
	if err := l.checkSavable(); err != nil {
		return Saved{}, err
	}
	files, err := l.companions(ctx)
	if err != nil {
		return Saved{}, err
	}
	if l.set, err = l.openWeights(ctx); err != nil {
		return Saved{}, err
	}
	defer l.set.Close()
	r, err := l.portableRecipe()
	if err != nil {
		return Saved{}, err
	}

	// Calibration can take hours, so a draft meets every refusal first.
	var m *export.Model
	n, err := l.draftNet(r)
	if err == nil {
		_, err = s.fit(l, n, out)
	}
	if err == nil {
		n, err = l.finalNet(ctx, r)
	}
	if err == nil {
		m, err = s.fit(l, n, out)
	}
	if err == nil {
		files[configName], err = l.savedConfig(ctx, m)
	}
	if err != nil {
		return Saved{}, err
	}

	saved := Saved{Info: n.info(l.checkpoint), Dir: dir, QuantMethod: m.Method()}
	if saved.QuantMethod != "" && !l.recipe.named("act=") {
		// The folder is weight-only, and like any such leaves the inputs to the device that runs it.
		saved.Scheme = strings.Replace(saved.Scheme, ",act=none", ",act=auto", 1)
	}
	l.opts.Logger.Info(fmt.Sprintf("quantizing %s as %s (%s)", l.name, saved.summary(), formatBytes(saved.WeightBytes)))
	if why := m.Obstacle(); why != "" {
		l.opts.Logger.Warn(fmt.Sprintf("only vkquant will load %s: its quant_method is %s, because %s %s", dir, export.Own, export.Compressed, why))
	}
	if err := l.writeFolder(ctx, out, m.Shards(s.shardBytes), files, &saved); err != nil {
		return Saved{}, err
	}
	replaced, err := out.Commit()
	if err != nil {
		return Saved{}, err
	}
	if replaced {
		l.opts.Logger.Info("replaced the earlier model in " + dir)
	}
	return saved, nil
}

// checkSavable refuses the sources that have no config and tokenizer to copy.
func (l *loader) checkSavable() error {
	if l.repo == nil {
		return fmt.Errorf("%s has no files, so it cannot be saved: give it a scheme wherever it is loaded", l.name)
	}
	if l.shards != nil {
		return fmt.Errorf("%s holds shards: quantize the model that they were made from", l.name)
	}
	if l.gguf != nil {
		return fmt.Errorf("%s is GGUF, which has no config.json or tokenizer files to save: quantize the model that it was made from", l.name)
	}
	return nil
}

// fit returns what would be saved of n, if that can be saved and the disk has room for it.
func (s saver) fit(l *loader, n *net, out *atomicfile.Dir) (*export.Model, error) {
	m, err := l.exported(n)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.name, err)
	}
	var need int64
	for _, shard := range m.Shards(s.shardBytes) {
		need += shard.Bytes
	}
	return m, checkRoom(out, need, s.freeSpace)
}

// writeFolder writes the shards and then the other files, and lists them all in saved.
func (l *loader) writeFolder(ctx context.Context, out *atomicfile.Dir, shards []export.Shard, files map[string][]byte, saved *Saved) (err error) {
	if len(shards) > 1 {
		if files[safetensors.IndexName], err = indented(export.Index(shards)); err != nil {
			return err
		}
	}
	progress := Progress{Task: "quantizing", Done: -1}
	step := func() {
		if progress.Done++; l.opts.Progress != nil && progress.Total > 0 {
			l.opts.Progress(progress)
		}
	}
	for name := range files {
		saved.Files = append(saved.Files, name)
	}
	for _, shard := range shards {
		saved.Files, progress.Total = append(saved.Files, shard.Name), progress.Total+int64(shard.Layers)
	}
	slices.Sort(saved.Files)
	metadata := map[string]string{"format": "pt", weights.SchemeKey: saved.Scheme, filesKey: listFiles(saved.Files, files)}

	step()
	for _, shard := range shards {
		if disk, err := shard.Write(ctx, out.Path(), metadata, step); disk != nil {
			return out.Explain(disk)
		} else if err != nil {
			return err
		}
	}
	for _, name := range saved.Files {
		path := filepath.Join(out.Path(), filepath.FromSlash(name))
		if data, ok := files[name]; ok {
			if err := writeSynced(path, data); err != nil {
				return out.Explain(err)
			}
		}
		if info, err := os.Stat(path); err == nil {
			saved.FileBytes += info.Size()
		}
	}
	return ctx.Err()
}
