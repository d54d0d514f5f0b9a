package main

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var licenceName = regexp.MustCompile(`(?i)^(third_party_)?(licen[cs]es?|copying|notice|patents)([-_][\w-]+)?(\.txt|\.md)?$`)

// notices joins the licences of Go and of every other module that is linked in on a platform.
func (r release) notices(platform string) ([]byte, error) {
	const format = `{{if .Standard}}Go{{"\t"}}{{.Root}}{{"\t"}}{{.Root}}{{else if not .Module.Main}}` +
		`{{.Module.Path}} {{.Module.Version}}{{"\t"}}{{.Module.Dir}}{{"\t"}}{{.Dir}}{{end}}`
	list, err := r.goFor(platform, "list", "-deps", "-f", format, command)
	if err != nil {
		return nil, err
	}
	roots, packages := map[string]string{}, map[string][]string{}
	for line := range strings.Lines(string(list)) {
		if fields := strings.Split(strings.TrimSpace(line), "\t"); len(fields) == 3 {
			dir, err := filepath.Rel(fields[1], fields[2])
			if err != nil {
				return nil, err
			}
			roots[fields[0]], packages[fields[0]] = fields[1], append(packages[fields[0]], filepath.ToSlash(dir))
		}
	}
	text := []byte("vkquant includes the following software, under the terms below.\n")
	for _, module := range slices.Sorted(maps.Keys(roots)) {
		found, err := licences(os.DirFS(roots[module]), packages[module])
		if err != nil {
			return nil, fmt.Errorf("%s, in %s: %w", module, roots[module], err)
		}
		for _, name := range slices.Sorted(maps.Keys(found)) {
			text = fmt.Appendf(text, "\n%s\n%s: %s\n\n%s", strings.Repeat("=", 80), module, name, found[name])
		}
	}
	return text, nil
}

// licences reads a module's licence files, by path, from the folders of its linked packages and from those above them.
func licences(module fs.FS, packages []string) (map[string][]byte, error) {
	dirs := map[string]bool{}
	for _, dir := range packages {
		for ; !dirs[dir]; dir = path.Dir(dir) {
			dirs[dir] = true
		}
	}
	found := map[string][]byte{}
	err := fs.WalkDir(module, ".", func(name string, d fs.DirEntry, err error) error {
		isLicence := slices.ContainsFunc(strings.Split(name, "/"), licenceName.MatchString)
		switch {
		case err != nil:
		case d.IsDir() && !dirs[name] && !isLicence:
			err = fs.SkipDir
		case !d.IsDir() && isLicence && path.Ext(name) != ".go":
			found[name], err = fs.ReadFile(module, name)
		}
		return err
	})
	if err == nil && len(found) == 0 {
		err = errors.New("no licence file to pass on")
	}
	return found, err
}
