// Command asmgen writes the AVX2 twins of the routines in cpu/internal/kernel, whose Go code defines them.
//
//	go -C tools run ./asmgen [-check]
package main

import (
	"bytes"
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
	g := &gen{Context: build.NewContext(), constants: map[[8]uint32]mem{}}
	g.unpackers()
	g.gemms()
	g.matVecs()
	g.vectors()
	g.encoders()
	g.peaks()
	file, err := g.Result()
	if err != nil {
		return err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return err
	}
	config := printer.Config{Name: "tools/asmgen", Pkg: "kernel"}
	for name, p := range map[string]printer.Printer{"avx2_amd64.s": printer.NewGoAsm(config), "avx2_amd64.go": printer.NewStubs(config)} {
		text, err := p.Print(file)
		if err != nil {
			return err
		}
		if err := update(filepath.Join(dir, name), text, check); err != nil {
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
