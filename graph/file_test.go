package graph_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	goruntime "runtime"
	"slices"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/internal/testnets"
	"github.com/vkquant/vkquant/quant/flow"
	"github.com/vkquant/vkquant/tensor"
)

func (m model) reopened(t *testing.T, path string) model {
	t.Helper()
	oracle.Must(0, m.Save(t.Context(), path))(t)
	return model{oracle.Must(graph.Open(path))(t), m.inputs}
}

func TestASavedProgramGivesTheSameBits(t *testing.T) {
	path := filepath.Join(t.TempDir(), "program")
	d := device(t, "cpu")
	cases := map[string][2]model{}
	for name, c := range exports(t) {
		cases[name] = [2]model{c.model, c.reopened(t, path)}
	}
	// These are fresh from their workflows, and one still has its observers.
	for name, w := range workflows(t) {
		m := model{w.result(t, d, 1), w.inputs}
		cases[name] = [2]model{m, m.reopened(t, path)}
	}
	m := observing(t)
	cases["observing"] = [2]model{m, m.reopened(t, path)}

	for _, on := range []string{"reference", "cpu", "gpu"} {
		t.Run(on, func(t *testing.T) {
			d := device(t, on)
			for name, pair := range cases {
				if on == "gpu" && !testenv.Full() && !slices.Contains([]string{"table,int4,group=32,sym", "mlp"}, name) {
					continue
				}
				if before, after := pair[0], pair[1]; after.String() != before.String() || !reflect.DeepEqual(after.run(t, d), before.run(t, d)) {
					t.Errorf("%s changed", name)
				}
			}
		})
	}
}

// No script writes these files again: they stand for those that users keep.
func TestProgramsOfVersion1StillRun(t *testing.T) {
	d := device(t, "cpu")
	open := func(name string) *graph.Graph { return oracle.Must(graph.Open(testenv.Data(t, "graph/"+name)))(t) }
	got := model{open("v1-gpt.vkq"), gpt(t, nil).inputs}.run(t, d)[testnets.GPTLogits]
	near(t, "an int4 GPT", got, oracle.ReadTensors(t, "../graph/onnxruntime")(t, "gpt,int4/plain/"+testnets.GPTLogits), rounding)

	const int8Error = 0.05
	prepared, float := open("v1-observing.vkq"), oracle.ReadTensors(t, "../graph/torch")(t, "convnet/logits")
	for name, finish := range map[string]func(*graph.Graph) (*graph.Graph, error){"frozen": flow.Freeze, "converted": flow.Convert} {
		near(t, name, model{oracle.Must(finish(prepared))(t), convNet(t).inputs}.run(t, d)["logits"], float, int8Error)
	}
}

// counted is a source that notes how it is read.
type counted struct {
	*tensor.Tensor
	rows, most int
	err        error
}

func (c *counted) ReadRows(lo, hi int) (*tensor.Tensor, error) {
	c.rows, c.most = c.rows+hi-lo, max(c.most, hi-lo)
	part, err := c.Tensor.ReadRows(lo, hi)
	return part, errors.Join(err, c.err)
}

func TestLargeTiedWeightsAreStreamedOnceAndOutliveTheirFile(t *testing.T) {
	const rows, cols = 4200, 1024
	for _, scheme := range []string{"int8,group=32,asym", "int8,tensor,asym"} {
		table := &counted{Tensor: quantized(t, oracle.Seeded(1, 1, rows, cols), scheme)}
		path, d, m := filepath.Join(t.TempDir(), "tied.vkq"), device(t, "cpu"), tied(t, table)
		saved := m.reopened(t, path)
		size, packed := int(oracle.Must(os.Stat(path))(t).Size()), oracle.Must(table.Layout())(t).Bytes()
		if table.rows != rows || table.most > rows/4 || size > packed+2000 {
			t.Errorf("%d rows were read, up to %d at once, and %d bytes took %d", table.rows, table.most, packed, size)
		}
		again := saved.reopened(t, path)
		oracle.Must(0, mlp(t).Save(t.Context(), path))(t)
		goruntime.GC()
		want := oracle.Must(d.Load(t.Context(), m.Graph))(t)
		for _, g := range []model{saved, again} {
			if got := oracle.Must(d.Load(t.Context(), g.Graph))(t); got.Bytes() != want.Bytes() || got.Bytes() > int64(packed)*3/2 {
				t.Errorf("%d bytes of weights take %d on the device, and took %d", packed, got.Bytes(), want.Bytes())
			}
			if !reflect.DeepEqual(g.run(t, d), m.run(t, d)) {
				t.Errorf("%s: the outputs changed", scheme)
			}
		}
	}
}

func TestAFailedSaveKeepsTheOldFile(t *testing.T) {
	dir := t.TempDir()
	path, m := filepath.Join(dir, "model"), mlp(t)
	oracle.Must(0, os.WriteFile(path, []byte("old"), 0o666))(t)
	broken := tied(t, &counted{Tensor: quantized(t, oracle.Seeded(1, 1, 9, 40), "int4"), err: errors.New("the disk is gone")})
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, save := range []func(*graph.Graph, context.Context, string) error{(*graph.Graph).Save, (*graph.Graph).SaveONNX} {
		oracle.Refused(t, save(broken.Graph, t.Context(), path), path, "table", "the disk is gone")
		oracle.Refused(t, save(m.Graph, cancelled, path), "canceled")
		oracle.Refused(t, save(m.Graph, nil, path), "context is nil")
		oracle.Refused(t, save(nil, t.Context(), path), "not built")
		oracle.Refused(t, save(m.Graph, t.Context(), filepath.Join(dir, "absent", "model")), "absent")
	}
	if len(oracle.Must(os.ReadDir(dir))(t)) != 1 || string(oracle.Must(os.ReadFile(path))(t)) != "old" {
		t.Error("the folder changed")
	}
}

func TestDamagedAndForeignFilesAreExplained(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model.vkq")
	tied(t, quantized(t, oracle.Seeded(1, 1, 9, 40), "int4,row,asym")).reopened(t, path)
	whole := oracle.Must(os.ReadFile(path))(t)
	open := func(data []byte) error {
		oracle.Must(0, os.WriteFile(path, data, 0o666))(t)
		return second(graph.Open(path))
	}
	for at := range whole {
		flipped := slices.Clone(whole)
		flipped[at] ^= 2
		if err := open(flipped); err != nil || !bytes.Contains(whole[max(at-1, 0):min(at+2, len(whole))], []byte("U8")) { // no reader needs the planes' type
			oracle.Refused(t, err, path)
		}
		if at%16 == 0 {
			oracle.Refused(t, open(whole[:at]), path)
		}
	}
	oracle.Refused(t, open(bytes.Replace(whole, []byte(`program":"1"`), []byte(`program":"2"`), 1)), path, `version "2"`, "update")
	whole[len(whole)-20]++
	oracle.Refused(t, open(whole), "is damaged: tensor table", "checksum")
	oracle.Refused(t, second(graph.Open(testenv.Data(t, "graph/torch.safetensors"))), "neither a saved program nor an ONNX file")
	oracle.Refused(t, second(graph.Open(filepath.Dir(path))), filepath.Dir(path))
	if err := second(graph.Open(path + ".absent")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("got %v", err)
	}
}
