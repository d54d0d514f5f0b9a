package network

import "strings"

// Attrs holds a node's attributes. Each is an int, a float32, a string, a slice of one of those, or a *Constant.
type Attrs map[string]any

// Attr returns an attribute, or fallback if the node has none of that name and type.
func Attr[T int | float32 | string | []int | []float32 | []string | *Constant](n *Node, name string, fallback T) T {
	if value, ok := n.Attrs[name].(T); ok {
		return value
	}
	return fallback
}

// Literal returns what a node of the operator Constant gives, or nil if that is not numbers.
func (n *Node) Literal() *Constant {
	for name, value := range n.Attrs {
		if len(n.Attrs) > 1 || !strings.HasPrefix(name, "value") {
			break
		}
		switch v := value.(type) {
		case *Constant:
			return v
		case float32:
			return Floats([]float32{v})
		case []float32:
			return Floats(v, len(v))
		case int:
			return Integers(Int64, []int{v})
		case []int:
			return Integers(Int64, v, len(v))
		}
	}
	return nil
}
