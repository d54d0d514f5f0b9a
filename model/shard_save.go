package model

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/vkquant/vkquant/internal/atomicfile"
	"github.com/vkquant/vkquant/internal/collective"
	"github.com/vkquant/vkquant/internal/format/safetensors"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/split"
	"github.com/vkquant/vkquant/model/internal/hub"
	"github.com/vkquant/vkquant/model/internal/weights"
)

// shardActivationGroup stands for a device's ActivationGroup. Parts that suit it also suit float activations.
const shardActivationGroup = 32

// joinWorld returns the job's processes.
func joinWorld(ctx context.Context) (*split.World, error) {
	group, err := collective.World()
	if err != nil {
		return nil, err
	}
	return split.Meet(ctx, group)
}

// saveShard is Quantize for one of a job's ranks. No folder is replaced until every rank has written its own.
func saveShard(ctx context.Context, name, dir string, opts Options) (Saved, error) {
	world, err := joinWorld(ctx)
	if err != nil {
		return Saved{}, err
	}
	if world.Size() == 1 {
		return Saved{}, fmt.Errorf("there is only one rank, so %s would have no shards: start the job with mpirun -n 2 or more", dir)
	}
	home := hub.ExpandHome(dir)
	_, absent := os.Stat(home)
	if err := world.Agree(ctx, checkShardTarget(home, world.Size())); err != nil {
		return Saved{}, err
	}
	saved, err := replaceShard(ctx, name, dir, opts, world)
	if err != nil {
		// The first rank to report ends the job, so all clear up before any does.
		if _ = world.Agree(ctx, nil); absent != nil {
			_ = os.Remove(home) // if it is empty
		}
		_ = world.Agree(ctx, nil)
	}
	return saved, err
}

// checkShardTarget refuses a folder that holds what would hide the ranks' own, or be mistaken for them.
func checkShardTarget(dir string, ranks int) error {
	if _, err := os.Stat(filepath.Join(dir, configName)); err == nil {
		return fmt.Errorf("cannot write shards to %s, which holds a model: name a new or empty folder", dir)
	}
	earlier, err := findShards(dir, Options{})
	if earlier != nil && earlier.ranks != ranks {
		return fmt.Errorf("cannot write %d shards to %s, which holds those of %d ranks: name a new or empty folder", ranks, dir, earlier.ranks)
	}
	return cmp.Or(err, checkFolderName(dir))
}

func replaceShard(ctx context.Context, name, dir string, opts Options, world *split.World) (Saved, error) {
	saved := Saved{Dir: filepath.Join(dir, shardFolder(world.Rank(), world.Size())), QuantMethod: "shard"}
	sets, err := split.Share(ctx, world, rand.Text())
	if err != nil {
		return Saved{}, err
	}
	var out *atomicfile.Dir
	var mark string
	if err = os.MkdirAll(hub.ExpandHome(dir), 0o777); err == nil {
		out, err = openTarget(name, saved.Dir)
	}
	if err == nil {
		defer out.Close()
		mark, err = writeShard(ctx, name, out, opts, world, sets[0], &saved)
	}
	if err = world.Agree(ctx, err); err == nil {
		err = world.Alike(ctx, mark)
	}
	if err == nil {
		_, err = out.Commit()
		err = world.Agree(ctx, err)
	}
	return saved, err
}

// writeShard returns a mark of the whole model, which all ranks must share.
func writeShard(ctx context.Context, name string, out *atomicfile.Dir, opts Options, world *split.World, set string, saved *Saved) (string, error) {
	l, err := newLoader(ctx, name, opts)
	if err == nil {
		err = l.checkSavable()
	}
	if err != nil {
		return "", err
	}
	files, err := l.companions(ctx)
	if err != nil {
		return "", err
	}
	config, err := l.repo.File(ctx, configName)
	if err == nil {
		files[configName], err = os.ReadFile(config)
	}
	if err == nil {
		l.set, err = l.openWeights(ctx)
	}
	if err != nil {
		return "", err
	}
	defer l.set.Close()
	r := l.recipe
	r.integerGroup = shardActivationGroup
	n, err := l.finalNet(ctx, r)
	if err != nil {
		return "", err
	}
	note := shardNote{Set: set, Scheme: r.scheme.String(), Method: r.method, Bits: r.bits, Skip: r.skip, Source: weights.Outline{}}
	if _, err := newNet(l.config, note.Source.Record(l.set), n.recipe); err != nil {
		return "", err
	}
	text, err := json.Marshal(note)
	if err != nil {
		return "", err
	}

	saved.Info, saved.Files = n.info(l.checkpoint), append(slices.Sorted(maps.Keys(files)), safetensors.SingleName)
	for _, held := range n.holdings(split.ByTensor(world.Size())) {
		saved.Shards = append(saved.Shards, Shard{WeightBytes: held.weights})
	}
	if err := checkRoom(out, saved.Shards[world.Rank()].WeightBytes, freeSpace); err != nil {
		return "", err
	}
	l.opts.Logger.Info(fmt.Sprintf("quantizing %s as %s (%s), in %d shards", l.name, saved.summary(), formatBytes(saved.WeightBytes), world.Size()))
	var names []string
	var fingerprints []uint32
	for _, w := range n.weights {
		fingerprint, err := split.Fingerprint(n.graph.Find(w.Name).Op.(ir.Param).Source)
		if err != nil {
			return "", err
		}
		names, fingerprints = append(names, w.Name), append(fingerprints, fingerprint)
	}
	report, done := l.task("quantizing"), 0
	metadata := map[string]string{shardNoteKey: string(text), filesKey: listFiles(saved.Files, files)}
	err = split.WriteShard(ctx, filepath.Join(out.Path(), safetensors.SingleName), n.graph, names, world.Rank(), world.Size(), metadata, func() {
		done++
		report(done, len(names))
	})
	for i := 0; err == nil && i < len(saved.Files); i++ {
		path := filepath.Join(out.Path(), filepath.FromSlash(saved.Files[i]))
		if data, ok := files[saved.Files[i]]; ok {
			err = writeSynced(path, data)
		}
		if info, err := os.Stat(path); err == nil {
			saved.FileBytes += info.Size()
		}
	}
	return fmt.Sprint(fingerprints, metadata[shardNoteKey], metadata[filesKey]), err
}
