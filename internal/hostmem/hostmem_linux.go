package hostmem

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

func available() int64 { return availableIn(os.DirFS("/")) }

// controller names the files of one version of the cgroup memory controller.
type controller struct {
	mount, limit, usage string
	// cache lists the keys in memory.stat of file pages, which count as usage but are given back on demand.
	cache [2]string
}

func availableIn(root fs.FS) int64 {
	least := number(root, "proc/meminfo", "MemAvailable:") << 10
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		var c controller
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		switch {
		case len(fields) < 3:
			continue
		case fields[1] == "":
			c = controller{"sys/fs/cgroup", "memory.max", "memory.current", [2]string{"active_file", "inactive_file"}}
		case fields[1] == "memory":
			c = controller{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", [2]string{"total_active_file", "total_inactive_file"}}
		default:
			continue
		}
		// Every ancestor's limit binds, and a container sees its own group at the root.
		for dir := path.Clean("/" + fields[2]); ; dir = path.Dir(dir) {
			if room := c.room(root, path.Join(c.mount, dir)); room > 0 && (least == 0 || room < least) {
				least = room
			}
			if dir == "/" {
				break
			}
		}
	}
	return least
}

// room returns what a group may still take, which is at least 1, or 0 if it has no limit.
func (c controller) room(root fs.FS, dir string) int64 {
	limit := number(root, path.Join(dir, c.limit), "")
	if limit <= 0 || limit >= 1<<62 {
		return 0
	}
	used := number(root, path.Join(dir, c.usage), "")
	for _, key := range c.cache {
		used -= number(root, path.Join(dir, "memory.stat"), key+" ")
	}
	return max(limit-max(used, 0), 1)
}

// number returns the integer that follows prefix on a line of the file, or 0.
func number(root fs.FS, name, prefix string) int64 {
	text, _ := fs.ReadFile(root, name)
	for line := range strings.Lines(string(text)) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			digits, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			n, _ := strconv.ParseInt(digits, 10, 64)
			return n
		}
	}
	return 0
}
