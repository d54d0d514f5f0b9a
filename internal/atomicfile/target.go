package atomicfile

import (
	"os"
	"path/filepath"
)

// Target returns the absolute name, free of symbolic links, of the file that path leads to. The file need not exist.
func Target(path string) string {
	const mostLinks = 40
	path = canonical(path)
	for range mostLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			dir, _ := filepath.Split(path)
			target = dir + target // Join would cancel a ".." against a link
		}
		path = canonical(target)
	}
	return path
}

// canonical returns an absolute path with no links among its folders.
func canonical(path string) string {
	dir, name := filepath.Split(path)
	if wd, err := os.Getwd(); err == nil && !filepath.IsAbs(dir) {
		dir = wd + string(filepath.Separator) + dir
	}
	if resolved, err := filepath.EvalSymlinks(dir); err == nil {
		return filepath.Join(resolved, name)
	}
	return path
}
