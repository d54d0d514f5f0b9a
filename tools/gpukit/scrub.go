package main

import (
	"cmp"
	"os"
	"os/user"
	"path"
	"regexp"
	"slices"
	"strings"
)

var (
	absolutePath = regexp.MustCompile(`(^|[\s"'` + "`" + `(\[<=:,])(/[^\s"'` + "`" + `()\[\]<>:,]+)`)
	systemPath   = regexp.MustCompile(`^/(usr|lib|lib64|etc|dev|proc|sys)/`)
)

// scrubber returns what takes this user's folders and name out of a text. A path keeps only its last element,
// unless it is the system's. The folders given, and the usual ones, are known even if their names hold spaces.
func scrubber(folders ...string) func(string) string {
	home, _ := os.UserHomeDir()
	cwd, _ := os.Getwd()
	cache, _ := os.UserCacheDir()
	folders = slices.DeleteFunc(append(folders, home, cwd, cache), func(f string) bool { return len(f) < 2 || f[0] != '/' })
	slices.SortFunc(folders, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	for i, f := range folders {
		folders[i] = regexp.QuoteMeta(path.Clean(f))
	}
	known := regexp.MustCompile(`(` + strings.Join(folders, "|") + `)([^\w.-]|\.?$|\.\s)`)
	names := []string{os.Getenv("USER"), os.Getenv("LOGNAME")}
	if u, err := user.Current(); err == nil {
		names = append(names, u.Username)
	}
	return func(text string) string {
		text = known.ReplaceAllString(text, "/…$2")
		return absolutePath.ReplaceAllStringFunc(text, func(match string) string {
			before, full, _ := strings.Cut(match, "/")
			if systemPath.MatchString("/" + full) {
				return match
			}
			base := path.Base(full)
			for _, name := range names {
				if name != "" {
					base = strings.ReplaceAll(base, name, "…")
				}
			}
			return before + "…/" + base
		})
	}
}

// scrubStrings rewrites the strings in decoded JSON, in place but for a string itself.
func scrubStrings(value any, scrub func(string) string) any {
	switch v := value.(type) {
	case string:
		return scrub(v)
	case []any:
		for i := range v {
			v[i] = scrubStrings(v[i], scrub)
		}
	case map[string]any:
		for key := range v {
			v[key] = scrubStrings(v[key], scrub)
		}
	}
	return value
}
