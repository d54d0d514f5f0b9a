package weights

import "github.com/vkquant/vkquant/internal/format/safetensors"

// Folder is a Set's safetensors files as they lie, for making a copy of them.
type Folder struct {
	*safetensors.File
	// Stored returns the files' name for a tensor that a Spec names.
	Stored func(name string) string
}

// FolderOf returns the files behind a set that OpenDir gave, and false for any other.
func FolderOf(set Set) (Folder, bool) {
	f, ok := set.(*file)
	if !ok {
		return Folder{}, false
	}
	return Folder{f.File, f.stored}, true
}

// SchemeKey holds, in the files' metadata, the scheme in which vkquant saved them.
const SchemeKey = "vkquant.scheme"
