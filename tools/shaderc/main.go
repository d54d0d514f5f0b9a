// Shaderc compiles and validates each DIR/NAME.comp, and writes DIR/spv/NAME.spv.
//
//	go -C tools run ./shaderc [-check] DIR...
//
// A relative DIR starts from tools/. A source may #include the DIR/*.glsl files, and may declare variants:
//
//	// variant base:
//	// variant subgroup: -DSUBGROUP=1
//
// gives NAME.spv and NAME_subgroup.spv. The target is Vulkan 1.1 unless a variant's flags hold --target-env=.
// A variant with -DSUBGROUP or -DMATRIX whose source includes emulation.glsl is also built with -DEMULATE, for tests,
// into DIR/spv/emulated.
// DIR/spv/SHA256SUMS lists every source and output, so that a test can check freshness with no compiler.
// Only what changed is compiled; after a change of compiler, delete that file.
package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	check := flag.Bool("check", false, "write nothing: compile everything, and fail if a file differs")
	bin := flag.String("bin", "", "the folder of glslc, spirv-opt and spirv-val (default: the pinned ones, through toolchain.sh)")
	flag.Parse()
	if flag.NArg() == 0 {
		fmt.Fprintln(os.Stderr, "usage: go -C tools run ./shaderc [-check] [-bin FOLDER] DIR...")
		os.Exit(2)
	}
	if err := run(*bin, flag.Args(), *check); err != nil {
		fmt.Fprintln(os.Stderr, "shaderc:", err)
		os.Exit(1)
	}
}

func run(bin string, dirs []string, check bool) error {
	if bin == "" {
		cmd := exec.Command("./toolchain.sh", "compiler")
		cmd.Stderr = os.Stderr
		prefix, err := cmd.Output()
		if err != nil {
			return fmt.Errorf("tools/toolchain.sh compiler: %w", err)
		}
		bin = filepath.Join(strings.TrimSpace(string(prefix)), "bin")
	}
	bin, err := filepath.Abs(bin)
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		f, err := readFolder(dir)
		if err != nil {
			return err
		}
		action := f.update
		if check {
			action = f.check
		}
		if err := action(glslc(bin)); err != nil {
			return err
		}
	}
	return nil
}

// passes are the usual optimizations, less unrolling. That would copy every format's code many times over, where a driver
// first drops what its constants switch off, and so compiles several times as fast.
const passes = `--eliminate-dead-branches --merge-return --inline-entry-points-exhaustive --eliminate-dead-functions
	--eliminate-dead-code-aggressive --private-to-local --eliminate-local-single-block --eliminate-local-single-store
	--scalar-replacement=100 --ssa-rewrite --ccp --eliminate-dead-branches --simplify-instructions --redundancy-elimination
	--vector-dce --eliminate-dead-inserts --eliminate-dead-code-aggressive --merge-blocks --strip-debug`

// glslc returns the compiler that runs the programs in bin.
func glslc(bin string) compiler {
	return func(dir string, v variant) ([]byte, error) {
		scratch, err := os.MkdirTemp("", "shaderc")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(scratch)
		out := filepath.Join(scratch, "out.spv")
		for _, args := range [][]string{
			append([]string{"glslc", "--target-env=" + v.target, "-o", out, v.source}, v.flags...),
			append([]string{"spirv-opt", "--target-env=" + v.target, "-o", out, out}, strings.Fields(passes)...),
			{"spirv-val", "--target-env", v.target, out},
		} {
			cmd := exec.Command(filepath.Join(bin, args[0]), args[1:]...)
			cmd.Dir = dir
			text, err := cmd.CombinedOutput()
			if err != nil {
				return nil, fmt.Errorf("%s: %s: %w\n%s", filepath.Join(dir, v.output), args[0], err, text)
			}
			os.Stderr.Write(text) // warnings
		}
		return os.ReadFile(out)
	}
}
