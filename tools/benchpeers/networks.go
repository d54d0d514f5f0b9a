package main

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

//go:embed network_ort.py
var networkScript string

// networks times both programs on each ONNX file, whose only symbolic size is the batch.
func (b *bench) networks(ctx context.Context) error {
	var version string
	var rows [][]any
	for file := range strings.SplitSeq(b.onnx, ",") {
		for _, batch := range []int{1, 8} {
			images := func(name string, argv ...string) contender {
				return contender{name, func() ([]float64, error) {
					var speed struct {
						Rate    float64 `json:"runs_per_s"`
						Version string  `json:"onnxruntime"`
					}
					err := b.query(ctx, &speed, argv)
					if version = cmp.Or(speed.Version, version); err == nil && speed.Rate <= 0 {
						err = fmt.Errorf("%s left out a rate", name)
					}
					return []float64{speed.Rate * float64(batch)}, err
				}}
			}
			r, err := b.interleave(filepath.Base(file), b.rounds,
				images("vkquant", b.ours("bench", file, "--size", fmt.Sprint("batch=", batch), "-r", "5")...),
				images("onnxruntime", b.python, "-c", networkScript, file, strconv.Itoa(batch), strconv.Itoa(b.threads)))
			if err != nil {
				return err
			}
			rows = append(rows, append([]any{filepath.Base(file), batch, r[0][0], r[1][0]}, verdict(r[0][0].median()/r[1][0].median(), 0.8)...))
		}
	}
	b.table(fmt.Sprintf("Images/s; rounds: %d.", b.rounds), "File", "Batch", "vkquant", "onnxruntime "+version, "Ratio", "Target", "Met")
	for _, row := range rows {
		b.row(row...)
	}
	return nil
}
