package model

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/vkquant/vkquant/internal/collective"
	"github.com/vkquant/vkquant/internal/format/safetensors"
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
	sets, err := split.Share(ctx, world, rand.Text())
	if err != nil {
		return Saved{}, err
	}
	saved := Saved{Dir: filepath.Join(dir, shardFolder(world.Rank(), world.Size())), QuantMethod: "shard"}
	err = checkShardTarget(hub.ExpandHome(dir))
	if err != nil {
		return Saved{}, world.Agree(ctx, err)
	}
	out, err := openTarget(name, saved.Dir)
	if err == nil {
		defer out.Close()
		err = writeShard(ctx, name, out.Path(), opts, world, sets[0], &saved)
	}
	if err = world.Agree(ctx, err); err == nil {
		_, err = out.Commit()
		err = world.Agree(ctx, err)
	}
	return saved, err
}

// checkShardTarget makes the folder for the ranks' own, unless a whole model in it would hide them.
func checkShardTarget(dir string) error {
	if _, err := os.Stat(filepath.Join(dir, configName)); err == nil {
		return fmt.Errorf("cannot write shards to %s, which holds a model: name a new or empty folder", dir)
	}
	return os.MkdirAll(dir, 0o777)
}

func writeShard(ctx context.Context, name, dir string, opts Options, world *split.World, set string, saved *Saved) error {
	l, err := newLoader(ctx, name, opts)
	if err == nil {
		err = l.checkSavable()
	}
	if err != nil {
		return err
	}
	files, err := l.companions(ctx)
	if err != nil {
		return err
	}
	config, err := l.repo.File(ctx, configName)
	if err == nil {
		files[configName], err = os.ReadFile(config)
	}
	if err == nil {
		l.set, err = l.openWeights(ctx)
	}
	if err != nil {
		return err
	}
	defer l.set.Close()
	r := l.recipe
	r.integerGroup = shardActivationGroup
	n, err := l.finalNet(ctx, r)
	if err != nil {
		return err
	}
	note := shardNote{Set: set, Scheme: r.scheme.String(), Method: r.method, Bits: r.bits, Skip: r.skip, Source: weights.Outline{}}
	if _, err := newNet(l.config, note.Source.Record(l.set), n.recipe); err != nil {
		return err
	}
	text, err := json.Marshal(note)
	if err != nil {
		return err
	}

	saved.Info, saved.Files = n.info(l.checkpoint), append(slices.Sorted(maps.Keys(files)), safetensors.SingleName)
	for _, held := range n.holdings(split.ByTensor(world.Size())) {
		saved.Shards = append(saved.Shards, Shard{WeightBytes: held.weights})
	}
	l.opts.Logger.Info(fmt.Sprintf("quantizing %s as %s (%s), in %d shards", l.name, saved.summary(), formatBytes(saved.WeightBytes), world.Size()))
	var names []string
	for _, w := range n.weights {
		names = append(names, w.Name)
	}
	report, done := l.task("quantizing"), 0
	metadata := map[string]string{shardNoteKey: string(text), filesKey: listFiles(saved.Files, files)}
	err = split.WriteShard(ctx, filepath.Join(dir, safetensors.SingleName), n.graph, names, world.Rank(), world.Size(), metadata, func() {
		done++
		report(done, len(names))
	})
	for i := 0; err == nil && i < len(saved.Files); i++ {
		path := filepath.Join(dir, filepath.FromSlash(saved.Files[i]))
		if data, ok := files[saved.Files[i]]; ok {
			err = writeSynced(path, data)
		}
		if info, err := os.Stat(path); err == nil {
			saved.FileBytes += info.Size()
		}
	}
	return err
}
