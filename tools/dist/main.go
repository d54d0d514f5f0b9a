// Dist builds the release archives and their SHA256SUMS. The same sources and Go release give the same bytes.
//
//	dist [-version V] [-platforms 'OS/ARCH ...'] ROOT OUT
package main

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
)

func main() {
	version := flag.String("version", "", "the version, unless the sources are a git archive, which knows its own")
	platforms := flag.String("platforms", runtime.GOOS+"/"+runtime.GOARCH, "OS/ARCH pairs, with spaces between them")
	flag.Parse()
	err := errors.New("usage: dist [-version V] [-platforms 'OS/ARCH ...'] ROOT OUT")
	if flag.NArg() == 2 {
		err = release{root: flag.Arg(0), version: *version}.write(flag.Arg(1), strings.Fields(*platforms))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "dist:", err)
		os.Exit(1)
	}
}

const command = "./cmd/vkquant"

type release struct{ root, version string }

// write changes out only once every archive is built.
func (r release) write(out string, platforms []string) error {
	if !regexp.MustCompile(`^[\w.+~-]*$`).MatchString(r.version) {
		return fmt.Errorf("the version %q may hold only letters, digits and . + ~ _ -", r.version)
	}
	if len(platforms) == 0 {
		return errors.New("no platforms")
	}
	out, err := filepath.Abs(out)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(out, 0o777); err != nil {
		return err
	}
	work, err := os.MkdirTemp(out, ".work")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	version, err := r.askVersion(work)
	if err != nil {
		return err
	}
	var names []string
	var sums []byte
	for _, platform := range platforms {
		files, err := r.collect(platform, work)
		if err != nil {
			return err
		}
		folder := "vkquant-" + version + "-" + strings.ReplaceAll(platform, "/", "-")
		name, pack := folder+".tar.gz", packTar
		if strings.HasPrefix(platform, "windows/") {
			name, pack = folder+".zip", packZip
		}
		var archive bytes.Buffer
		if err := pack(&archive, folder, files); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(work, name), archive.Bytes(), 0o666); err != nil {
			return err
		}
		names, sums = append(names, name), fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive.Bytes()), name)
		fmt.Printf("%s: %.1f MB\n", name, float64(archive.Len())/1e6)
	}
	if err := os.WriteFile(filepath.Join(work, "SHA256SUMS"), sums, 0o666); err != nil {
		return err
	}
	for _, name := range append(names, "SHA256SUMS") {
		if err := os.Rename(filepath.Join(work, name), filepath.Join(out, name)); err != nil {
			return err
		}
	}
	return nil
}

// askVersion asks a build for this machine, so that an archive's name is what its program prints.
func (r release) askVersion(work string) (string, error) {
	program, err := r.build(runtime.GOOS+"/"+runtime.GOARCH, work)
	if err != nil {
		return "", err
	}
	line, err := exec.Command(program, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("vkquant --version: %w", err)
	}
	var version string
	_, err = fmt.Sscanf(string(line), "vkquant %s", &version)
	return version, err
}

func (r release) build(platform, work string) (program string, err error) {
	program = filepath.Join(work, platform, "vkquant")
	if strings.HasPrefix(platform, "windows/") {
		program += ".exe"
	}
	_, err = r.goFor(platform, "build", "-trimpath", "-buildvcs=false", "-ldflags", "-s -w -X main.version="+r.version, "-o", program, command)
	return program, err
}

// collect lists what one archive holds.
func (r release) collect(platform, work string) ([]file, error) {
	program, err := r.build(platform, work)
	if err != nil {
		return nil, err
	}
	binary, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	notices, err := r.notices(platform)
	if err != nil {
		return nil, err
	}
	files := []file{{filepath.Base(program), 0o755, binary}, {"THIRD_PARTY_NOTICES.txt", 0o644, notices}}
	root := os.DirFS(r.root)
	for _, top := range []string{"LICENSE", "README.md", "docs"} {
		err := fs.WalkDir(root, top, func(name string, d fs.DirEntry, err error) error {
			if err != nil || d.IsDir() || strings.HasPrefix(d.Name(), ".") {
				return err
			}
			data, err := fs.ReadFile(root, name)
			files = append(files, file{name, 0o644, data})
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// goFor runs the go command for a platform. A developer's own settings must not reach a release.
func (r release) goFor(platform string, args ...string) ([]byte, error) {
	system, arch, ok := strings.Cut(platform, "/")
	if !ok || system == "" || arch == "" {
		return nil, fmt.Errorf("the platform %q is not OS/ARCH, such as linux/amd64", platform)
	}
	cmd := exec.Command("go", args...)
	cmd.Dir, cmd.Stderr = r.root, os.Stderr
	cmd.Env = append(os.Environ(), "GOOS="+system, "GOARCH="+arch, "CGO_ENABLED=0", "GOAMD64=v1", "GOARM64=v8.0", "GOFLAGS=-mod=readonly", "GOWORK=off")
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s for %s: %w", args[0], platform, err)
	}
	return out, nil
}
