package hub

// ExpandHome reads a leading ~ in a path as Open does in a model's name.
func ExpandHome(path string) string { return expandHome(path) }
