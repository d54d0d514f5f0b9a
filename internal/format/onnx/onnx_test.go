package onnx

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/vkquant/vkquant/internal/oracle"
)

func sample() *Model {
	filled := func(name string, size int) Tensor {
		return Tensor{Name: name, Elem: 2, Shape: []int{size}, Raw: bytes.Repeat([]byte(name), size)}
	}
	return &Model{IRVersion: 8, Opsets: []Opset{{Version: 17}}, Graph: &Graph{
		Nodes: []Node{{Op: "Op", Inputs: []string{"", "a"}, Attributes: []Attribute{
			{Name: "zero", Type: IntAttribute, Int: new(0)}, {Name: "list", Type: IntsAttribute, Ints: []int{0, -1, 1 << 40}},
			{Name: "tensor", Type: TensorAttribute, Tensor: &Tensor{Floats: []float32{1.5}, Doubles: []float64{-2}, Int32s: []int32{-3}}},
		}}},
		Initializers: []Tensor{filled("a", 5000), filled("b", 3), filled("c", 6000)},
		Inputs:       []Value{{Name: "scalar", Type: Type{&TensorType{Elem: 1, Shape: &Shape{}}}}},
	}}
}

func TestAModelIsReadAsItWasWritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.onnx")
	oracle.Must(0, Write(t.Context(), path, sample()))(t)
	if got := oracle.Must(Read(path))(t); !reflect.DeepEqual(got, sample()) {
		t.Errorf("got %+v", got.Graph)
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if err := Write(cancelled, path, &Model{}); !errors.Is(err, context.Canceled) {
		t.Errorf("a cancelled write gave %v", err)
	}
	oracle.Must(Read(path))(t)
}

func TestBrokenFilesAreRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.onnx")
	oracle.Must(0, Write(t.Context(), path, sample()))(t)
	whole := oracle.Must(os.ReadFile(path))(t)
	refused := func(data []byte, want string) {
		oracle.Must(0, os.WriteFile(path, data, 0o600))(t)
		_, err := Read(path)
		oracle.Refused(t, err, path, want)
	}
	for _, size := range []int{0, 1, 2, 3, 40, 6000, len(whole) - 4, len(whole) - 1} {
		refused(whole[:size], "truncated")
	}
	refused([]byte(`{"architectures": []}`), "not an ONNX model")
	refused([]byte("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"), "git lfs pull")
	_, err := Read(filepath.Dir(path))
	oracle.Refused(t, err, "not a regular file")
}

func TestLargeModelsKeepTheirWeightsBeside(t *testing.T) {
	path, m := filepath.Join(t.TempDir(), "m.onnx"), sample()
	oracle.Must(0, write(t.Context(), path, *m, 1000))(t)
	for i, got := range oracle.Must(Read(path))(t).Graph.Initializers {
		want := m.Graph.Initializers[i].Raw
		if !bytes.Equal(oracle.Must(got.Bytes(8, path))(t), want) || (got.Location == elsewhere) != (len(want) > 3) {
			t.Errorf("%s is wrong, or in the wrong file: %v", got.Name, got.External)
		}
	}
	oracle.Refused(t, write(t.Context(), path, *m, 10), path, "even without its weights")
}

func TestExternalDataStaysInTheModelsFolder(t *testing.T) {
	root := t.TempDir()
	at := func(name string) string { return filepath.Join(root, filepath.FromSlash(name)) }
	for _, name := range []string{"other", "blobs/model", "blobs/data", "snapshot/plain.onnx", "snapshot/sub/data"} {
		oracle.Must(0, os.MkdirAll(filepath.Dir(at(name)), 0o700))(t)
		oracle.Must(0, os.WriteFile(at(name), []byte("0123"), 0o600))(t)
	}
	for link, target := range map[string]string{"snapshot/linked.onnx": "blobs/model", "snapshot/blob": "blobs/data", "snapshot/out": "other"} {
		oracle.Must(0, os.Symlink(at(target), at(link)))(t)
	}
	for _, c := range []struct{ model, location, offset, length, want string }{
		{"plain", "sub/data", "1", "2", ""},
		{"linked", "blob", "1", "", ""},
		{"plain", "blob", "", "", "outside the model's folder"},
		{"linked", "out", "", "", "outside the model's folder"},
		{"plain", "../other", "", "", "outside the model's folder"},
		{"plain", at("snapshot/sub/data"), "", "", "outside the model's folder"},
		{"plain", "missing", "", "", "must be beside the model"},
		{"plain", "sub", "", "", "not a regular file"},
		{"plain", "sub/data", "3", "", "truncated"},
		{"plain", "sub/data", "-1", "", "needs 2 bytes"},
		{"plain", "sub/data", "0", "3", "needs 2 bytes"},
	} {
		stored := Tensor{Shape: []int{2}, Location: elsewhere, External: []Entry{{"location", c.location}, {"offset", c.offset}, {"length", c.length}}}
		if data, err := stored.Bytes(8, at("snapshot/"+c.model+".onnx")); c.want != "" {
			oracle.Refused(t, err, c.want)
		} else if string(data) != "12" {
			t.Errorf("%+v gave %q, %v", c, data, err)
		}
	}
}
