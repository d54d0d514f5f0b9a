package network

// Attrs holds a node's attributes. Each is an int, a float32, a string, a slice of one of those, or a *Constant.
type Attrs map[string]any

// Attr returns an attribute, or fallback if the node has none of that name and type.
func Attr[T int | float32 | string | []int | []float32 | []string | *Constant](n *Node, name string, fallback T) T {
	if value, ok := n.Attrs[name].(T); ok {
		return value
	}
	return fallback
}
