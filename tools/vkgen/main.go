// Vkgen writes the Vulkan structs, constants and calls that wanted.go lists, from Khronos' vk.xml.
//
//	go -C tools run ./vkgen [-check]
package main

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

func main() {
	check := flag.Bool("check", false, "write nothing, and fail if a generated file is stale")
	path := flag.String("registry", "", "vk.xml (default: the pinned one, through toolchain.sh)")
	out := flag.String("o", "../gpu/internal/vk", "the package's folder")
	flag.Parse()
	if err := run(*path, *out, *check); err != nil {
		fmt.Fprintln(os.Stderr, "vkgen:", err)
		os.Exit(1)
	}
}

func run(path, out string, check bool) error {
	if path == "" {
		cmd := exec.Command("./toolchain.sh", "compiler")
		cmd.Stderr = os.Stderr
		prefix, err := cmd.Output()
		if err != nil {
			return fmt.Errorf("tools/toolchain.sh compiler: %w", err)
		}
		path = filepath.Join(strings.TrimSpace(string(prefix)), "share/vulkan/registry/vk.xml")
	}
	reg, err := readRegistry(path)
	if err != nil {
		return err
	}
	files, err := generate(reg)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for name, want := range files {
		name = filepath.Join(out, name)
		if got, err := os.ReadFile(name); err == nil && bytes.Equal(got, want) {
			continue
		}
		if check {
			return fmt.Errorf("%s is stale: run go -C tools run ./vkgen", name)
		}
		if err := os.WriteFile(name+".tmp", want, 0o644); err != nil {
			return err
		}
		if err := os.Rename(name+".tmp", name); err != nil {
			return err
		}
	}
	return nil
}
