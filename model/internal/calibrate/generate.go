package calibrate

import (
	"context"
	"math/rand/v2"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/codec"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/model/internal/engine"
	"github.com/vkquant/vkquant/tensor"
)

// Generate continues each sequence of the job's text to a length, by seeded sampling from the graph as it is.
// The sequences must be equally long. They go in step, so that each reading of the weights serves all.
func Generate(ctx context.Context, job Job, length int) ([][]int, error) {
	s, err := job.Device.Load(ctx, (*graph.Graph)(ir.Seal(job.Graph)))
	if err != nil {
		return nil, err
	}
	defer s.Close()
	text, n, pages := job.Text, len(job.Text), codec.CeilDiv(length, ir.PageSize)
	if err := s.GrowState(ctx, n*pages*ir.PageSize); err != nil {
		return nil, err
	}
	logits, best, ids := &tensor.Tensor{}, &tensor.Tensor{}, make([]int32, n)
	for position := range length - 1 {
		job.Progress(position, length-1)
		for i := range ids {
			ids[i] = int32(text[i][position])
		}
		err := s.RunInto(ctx, feed{
			"ids": tensor.FromInt32(ids), "positions": count(position, 0, n), "slots": count(position, pages*ir.PageSize, n),
			"firsts": count(0, pages, n), "lengths": count(position+1, 0, n), "pages": count(0, 1, n*pages), "rows": count(0, 1, n),
		}, feed{engine.Logits: logits, engine.Best: best})
		if err != nil {
			return nil, err
		}
		for _, id := range codec.View[int32](best.Data) {
			if id < 0 {
				return nil, engine.ErrNaN
			}
		}
		if position+1 < len(text[0]) {
			continue
		}
		eachRow(wrap(codec.View[float32](logits.Data), logits.Shape[1]), func(i int, row []float32) {
			softmax(row, 1)
			id, left := int(codec.View[int32](best.Data)[i]), rand.New(rand.NewPCG(uint64(i), uint64(position))).Float64()
			for j, p := range row {
				if left -= float64(p); left < 0 {
					id = j
					break
				}
			}
			text[i] = append(text[i], id)
		})
	}
	job.Progress(1, 1)
	return text, nil
}
