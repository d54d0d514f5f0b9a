package safetensors

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantLine(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got %v, want one line with %q", err, part)
		}
	}
}

func build(header string, dataBytes int) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + strings.Repeat("x", dataBytes)
}

func samples() []Tensor {
	return []Tensor{
		{"codes", "F8_E4M3", []int{1, 3}, []byte{0x7e, 1, 0x80}},
		{"empty", "BF16", []int{0, 5}, []byte{}},
		{"scale", "F32", []int{}, []byte{0, 0, 0x80, 0x3f}},
		{"é<ids>", "I64", []int{1024}, bytes.Repeat([]byte{1, 2, 3, 4, 5, 6, 7, 8}, 1024)},
	}
}

func TestRoundTrip(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a.safetensors")
	must(t, Write(path, samples(), map[string]string{"format": "pt"}))
	f, err := Open(path)
	must(t, err)
	if got := f.Names(); !reflect.DeepEqual(got, []string{"codes", "empty", "scale", "é<ids>"}) || f.Metadata()["format"] != "pt" {
		t.Errorf("names %v, metadata %v", got, f.Metadata())
	}
	for _, want := range samples() {
		got, _ := f.Tensor(want.Name)
		f.Release(got.Data)
		f.Release(want.Data) // not the file's memory, so it must survive
		if !reflect.DeepEqual(got, want) {
			t.Errorf("tensor %s differs", want.Name)
		}
	}
	must(t, f.Close())
	must(t, f.Close())
	if _, ok := f.Tensor("codes"); ok {
		t.Error("a closed file still gives tensors")
	}
}

func TestWriteLayout(t *testing.T) {
	dir := t.TempDir()
	path, plain := filepath.Join(dir, "a"), filepath.Join(dir, "plain")
	must(t, Write(path, []Tensor{{"a", "U8", []int{1}, []byte("x")}, {"b", "F16", nil, []byte("xx")}}, nil))
	got, err := os.ReadFile(path)
	must(t, err)
	want := build(`{"a":{"dtype":"U8","shape":[1],"data_offsets":[2,3]},"b":{"dtype":"F16","shape":[],"data_offsets":[0,2]}}       `, 3)
	if string(got) != want {
		t.Errorf("got %q\nwant %q", got, want)
	}
	must(t, os.WriteFile(plain, nil, 0o666))
	a, err := os.Stat(path)
	must(t, err)
	b, err := os.Stat(plain)
	must(t, err)
	if a.Mode() != b.Mode() {
		t.Errorf("mode %v, but the umask gives %v", a.Mode(), b.Mode())
	}
}

func TestFailedWriteKeepsOldFile(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "a")
	must(t, os.WriteFile(path, []byte("old"), 0o600))
	wantLine(t, Write(path, []Tensor{{"w", "F32", []int{2}, nil}}, nil), path, `"w"`, "needs 8 bytes")
	wantLine(t, Write(path, append(samples(), samples()...), nil), "two tensors")
	wantLine(t, Write(dir, nil, nil), "not a regular file")
	wantLine(t, Write(filepath.Join(dir, "no", "a"), nil, nil), filepath.Join(dir, "no", "a"))
	got, _ := os.ReadFile(path)
	if entries, _ := os.ReadDir(dir); string(got) != "old" || len(entries) != 1 {
		t.Errorf("content %q, folder %v", got, entries)
	}
}

func damagedFiles() map[string]string {
	const a = `"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}`
	one := func(fields string) string { return build(`{"a":{`+fields+`}}`, 8) }
	files := map[string]string{}
	files["is empty"] = ""
	files["only 3 bytes"] = "abc"
	files["git lfs pull"] = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"
	files["HTML page"] = "\n<!DOCTYPE html><title>503</title>"
	files["torch.save"] = "PK\x03\x04\x00\x00\x08\x08"
	files["header length"] = strings.Repeat("\xff", 20)
	files["header alone needs 62"] = build("{"+a+"}", 8)[:20]
	files["truncated: the file has 69 bytes, but its header describes 70"] = build("{"+a+"}", 7)
	files["damaged: the file has 71 bytes"] = build("{"+a+"}", 9)
	files["damaged header"] = build("{"+a, 8)
	files["not a JSON object"] = build("[]", 0)
	files["twice"] = build("{"+a+","+a+"}", 8)
	files["strings to strings"] = build(`{"__metadata__":{"a":1}}`, 0)
	files["overlap"] = build("{"+a+`,"b":{"dtype":"F32","shape":[2],"data_offsets":[4,12]}}`, 12)
	files["belong to no tensor"] = one(`"dtype":"F32","shape":[1],"data_offsets":[4,8]`)
	files["unknown dtype"] = one(`"dtype":"F31","shape":[2],"data_offsets":[0,8]`)
	files["needs 12 bytes"] = one(`"dtype":"F32","shape":[3],"data_offsets":[0,8]`)
	files["impossible shape [-1"] = one(`"dtype":"F32","shape":[-1,-2],"data_offsets":[0,8]`)
	files["impossible shape [2"] = one(`"dtype":"F32","shape":[2,4611686018427387905],"data_offsets":[0,8]`)
	files["impossible data_offsets"] = one(`"dtype":"F32","shape":[2],"data_offsets":[-8,0]`)
	files["two data_offsets"] = one(`"dtype":"F32","shape":[2]`)
	files["at most 64 axes"] = one(`"dtype":"F32","shape":[` + strings.Repeat("1,", 64) + `2],"data_offsets":[0,8]`)
	return files
}

func TestDamagedFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), SingleName)
	for want, content := range damagedFiles() {
		must(t, os.WriteFile(path, []byte(content), 0o600))
		_, err := Open(path)
		wantLine(t, err, path, want)
	}
}

func TestOpenDir(t *testing.T) {
	dir := t.TempDir()
	if _, err := OpenDir(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("empty folder: %v", err)
	}
	must(t, Write(filepath.Join(dir, "1"), samples()[:2], nil))
	must(t, Write(filepath.Join(dir, "2"), samples()[2:], nil))
	must(t, Write(filepath.Join(dir, "copy"), samples()[:1], nil))
	open := func(weightMap string) (*File, error) {
		must(t, os.WriteFile(filepath.Join(dir, IndexName), []byte("\ufeff{\"weight_map\":{"+weightMap+"}}"), 0o600))
		return OpenDir(dir)
	}
	for weightMap, want := range map[string]string{
		``:                           "missing or empty",
		`"codes":"../1"`:             "not a file inside",
		`"codes":"/1"`:               "not a file inside",
		`"codes":"3"`:                "3 is missing",
		`"codes":"2"`:                `lacks tensor "codes"`,
		`"codes":"1","empty":"copy"`: "in both",
	} {
		_, err := open(weightMap)
		wantLine(t, err, dir, want)
	}
	f, err := open(`"codes":"1","scale":"2"`)
	must(t, err)
	defer f.Close()
	if len(f.Names()) != 4 || f.Path("scale") != filepath.Join(dir, "2") || f.Path("?") != filepath.Join(dir, IndexName) {
		t.Errorf("names %v, paths %s and %s", f.Names(), f.Path("scale"), f.Path("?"))
	}
	must(t, Write(filepath.Join(dir, SingleName), samples()[:1], nil))
	single, err := OpenDir(dir)
	must(t, err)
	defer single.Close()
	if len(single.Names()) != 1 {
		t.Errorf("the single file should win, got %v", single.Names())
	}
}

func FuzzParse(f *testing.F) {
	for _, content := range damagedFiles() {
		f.Add([]byte(content))
	}
	f.Add([]byte(build(`{"__metadata__":null,"a":{"dtype":"F4","shape":[2,3],"data_offsets":[0,3]}}`, 3)))
	f.Fuzz(func(t *testing.T, file []byte) {
		tensors, _, err := parse(file)
		if err != nil {
			wantLine(t, err, "")
			return
		}
		size := lengthBytes + int(binary.LittleEndian.Uint64(file))
		for _, x := range tensors {
			bits := elementBits(x.DType)
			for _, n := range x.Shape {
				bits *= n
			}
			if bits != 8*len(x.Data) {
				t.Errorf("%s %v has %d bytes", x.DType, x.Shape, len(x.Data))
			}
			size += len(x.Data)
		}
		if size != len(file) {
			t.Errorf("tensors account for %d of %d bytes", size, len(file))
		}
	})
}
