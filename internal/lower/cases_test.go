package lower_test

import (
	"archive/zip"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/vkquant/vkquant/graph"
	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/lower"
	"github.com/vkquant/vkquant/internal/network"
	"github.com/vkquant/vkquant/internal/onnx"
	"github.com/vkquant/vkquant/internal/oracle"
	"github.com/vkquant/vkquant/internal/testenv"
	"github.com/vkquant/vkquant/runtime"
	"github.com/vkquant/vkquant/tensor"
)

type tensors = map[string]*tensor.Tensor

// arrays are tensors as tools/oracles/onnx_common.py spells them.
type arrays tensors

func (a *arrays) UnmarshalJSON(text []byte) error {
	var spelled map[string]struct {
		Shape  []int
		Int    bool
		Values string
	}
	err := json.Unmarshal(text, &spelled)
	*a = arrays{}
	for name, s := range spelled {
		var floats []float32
		var ints []int32
		for field := range strings.FieldsSeq(s.Values) {
			v, err := strconv.ParseFloat(field, 64)
			if err != nil {
				return err
			}
			floats, ints = append(floats, float32(v)), append(ints, int32(v))
		}
		if (*a)[name] = tensor.FromFloat32(floats, s.Shape...); s.Int {
			(*a)[name] = tensor.FromInt32(ints, s.Shape...)
		}
	}
	return err
}

type run struct{ Inputs, Outputs arrays }

// archive is the models that an oracle wrote, and their runs.
type archive struct {
	folder string
	runs   map[string][]run
}

func unpack(t *testing.T, path string) archive {
	zipped := oracle.Must(zip.OpenReader(path))(t)
	defer zipped.Close()
	a := archive{folder: t.TempDir()}
	oracle.Must(0, os.CopyFS(a.folder, zipped))(t)
	oracle.Must(0, json.Unmarshal(oracle.Must(os.ReadFile(filepath.Join(a.folder, "runs.json")))(t), &a.runs))(t)
	return a
}

func cases(t *testing.T, name string) archive { return unpack(t, testenv.Data(t, "onnx/"+name+".zip")) }

func (a archive) names() []string { return slices.Sorted(maps.Keys(a.runs)) }

func (a archive) read(t *testing.T, name string) *network.Network {
	t.Helper()
	return oracle.Must(onnx.Read(filepath.Join(a.folder, name+".onnx")))(t)
}

func device(t *testing.T, name string) *runtime.Device {
	t.Helper()
	return oracle.Opened(runtime.Open(runtime.Options{Device: name, Threads: 1, Validate: testenv.Validate()}))(t)
}

// check gives all the runs to one session.
func check(t *testing.T, d *runtime.Device, n *network.Network, runs []run, tolerance float64) {
	t.Helper()
	s := oracle.Must(d.Load(t.Context(), (*graph.Graph)(oracle.Must(lower.Seal(n))(t))))(t)
	defer s.Close()
	for _, r := range runs {
		got := oracle.Must(s.Run(t.Context(), r.Inputs))(t)
		for name, want := range r.Outputs {
			if err := differ(got[name], want, tolerance); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

// differ demands equal integers, and floats within the tolerance times the greater of their size and 1.
func differ(got, want *tensor.Tensor, tolerance float64) error {
	if got == nil || got.Format != want.Format || !slices.Equal(got.Shape, want.Shape) {
		return fmt.Errorf("got %v, want %v %v", got, want.Format, want.Shape)
	}
	if want.Format == ir.Index {
		g, _ := got.Int32()
		if w, _ := want.Int32(); !slices.Equal(g, w) {
			return fmt.Errorf("got %v, want %v", g, w)
		}
		return nil
	}
	for i, v := range oracle.Floats(want) {
		g, w := float64(oracle.Floats(got)[i]), float64(v)
		if near := math.Abs(g-w)/max(math.Abs(w), 1) <= tolerance; !near && g != w && (!math.IsNaN(g) || !math.IsNaN(w)) {
			return fmt.Errorf("element %d is %v, want %v", i, float32(g), v)
		}
	}
	return nil
}

// rounding covers short f32 sums in another order, and another library's exp.
const rounding = 1e-5

func shapesOf(inputs arrays) map[string][]int {
	shapes := map[string][]int{}
	for name, t := range inputs {
		shapes[name] = t.Shape
	}
	return shapes
}
