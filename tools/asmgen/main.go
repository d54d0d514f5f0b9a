// Command asmgen writes the AVX2 and AVX-512 twins of the routines in cpu/internal/kernel, whose Go code defines them.
//
//	go -C tools run ./asmgen [-check]
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
)

func main() {
	check := flag.Bool("check", false, "write nothing, and fail if a file is stale")
	dir := flag.String("dir", "../cpu/internal/kernel", "the kernel package")
	flag.Parse()
	if err := run(*dir, *check); err != nil {
		fmt.Fprintln(os.Stderr, "asmgen:", err)
		os.Exit(1)
	}
}

func run(dir string, check bool) error {
	avx2, avx512 := newGen(false), newGen(true)
	avx2.unpackers()
	avx2.gemms()
	avx2.matVecs()
	avx2.vectors()
	avx2.encoders()
	avx2.peaks()
	avx2.verbs()
	avx2.grids()
	avx2.wordRoutines()

	avx512.vnni()
	avx512.bands()
	avx512.codeUnpackers()
	avx512.exponentiators()
	avx512.widePeaks()
	return errors.Join(avx2.write(filepath.Join(dir, "avx2_amd64"), check), avx512.write(filepath.Join(dir, "avx512_amd64"), check))
}

func newGen(avx512 bool) *gen {
	return &gen{Context: build.NewContext(), constants: map[[8]uint32]mem{}, avx512: avx512}
}

// write brings the assembly and the stubs at a path, less their extensions, up to date.
func (g *gen) write(path string, check bool) error {
	file, err := g.Result()
	if err != nil {
		return err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return err
	}
	config := printer.Config{Name: "tools/asmgen", Pkg: "kernel"}
	for extension, p := range map[string]printer.Printer{".s": printer.NewGoAsm(config), ".go": printer.NewStubs(config)} {
		text, err := p.Print(file)
		if err != nil {
			return err
		}
		if err := update(path+extension, text, check); err != nil {
			return err
		}
	}
	return nil
}

func update(path string, text []byte, check bool) error {
	old, _ := os.ReadFile(path)
	switch {
	case bytes.Equal(bytes.ReplaceAll(old, []byte("\r\n"), []byte("\n")), text):
		return nil
	case check:
		return fmt.Errorf("%s is stale: run go -C tools run ./asmgen", path)
	}
	if err := os.WriteFile(path+".new", text, 0o644); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
