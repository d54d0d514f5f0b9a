// Package onnx reads and writes the ONNX container: a protocol buffer, and tensors in files beside it. It knows no operator.
package onnx

// The structs of this file are the parts of onnx.proto that we use, and their tags are its field numbers.
// A pointer tells an absent field from a zero one. A message that we only detect is left as bytes, so none nests in itself.

// Model is a ModelProto.
type Model struct {
	IRVersion int     `field:"1"`
	Producer  string  `field:"2"`
	Graph     *Graph  `field:"7"`
	Opsets    []Opset `field:"8"`
}

// Opset is an OperatorSetIdProto.
type Opset struct {
	Domain  string `field:"1"`
	Version int    `field:"2"`
}

// Graph is a GraphProto.
type Graph struct {
	Nodes        []Node   `field:"1"`
	Name         string   `field:"2"`
	Initializers []Tensor `field:"5"`
	Inputs       []Value  `field:"11"`
	Outputs      []Value  `field:"12"`
	Sparse       []byte   `field:"15"`
}

// Node is a NodeProto.
type Node struct {
	Inputs     []string    `field:"1"`
	Outputs    []string    `field:"2"`
	Name       string      `field:"3"`
	Op         string      `field:"4"`
	Attributes []Attribute `field:"5"`
	Domain     string      `field:"7"`
}

// Attribute is an AttributeProto. Type says which field holds its value.
type Attribute struct {
	Name    string    `field:"1"`
	Float   *float32  `field:"2"`
	Int     *int      `field:"3"`
	String  *string   `field:"4"`
	Tensor  *Tensor   `field:"5"`
	Floats  []float32 `field:"7"`
	Ints    []int     `field:"8"`
	Strings []string  `field:"9"`
	Type    int       `field:"20"`
}

// The types of attributes.
const (
	FloatAttribute = iota + 1
	IntAttribute
	StringAttribute
	TensorAttribute
	GraphAttribute
	FloatsAttribute
	IntsAttribute
	StringsAttribute
)

// Tensor is a TensorProto. Its elements are in Raw, in the list for their type, or in another file.
type Tensor struct {
	Shape    []int     `field:"1"`
	Elem     int       `field:"2"`
	Floats   []float32 `field:"4"`
	Int32s   []int32   `field:"5"`
	Int64s   []int     `field:"7"`
	Name     string    `field:"8"`
	Raw      []byte    `field:"9"`
	Doubles  []float64 `field:"10"`
	External []Entry   `field:"13"`
	Location int       `field:"14"`
}

// elsewhere is the Location of a tensor that External describes.
const elsewhere = 1

// Entry is a StringStringEntryProto.
type Entry struct {
	Key   string `field:"1"`
	Value string `field:"2"`
}

// Value is a ValueInfoProto.
type Value struct {
	Name string `field:"1"`
	Type Type   `field:"2"`
}

// Type is a TypeProto. Sequences, maps and optionals have no Tensor.
type Type struct {
	Tensor *TensorType `field:"1"`
}

// TensorType is a TypeProto.Tensor. It has no Shape if even the rank is unknown.
type TensorType struct {
	Elem  int    `field:"1"`
	Shape *Shape `field:"2"`
}

// Shape is a TensorShapeProto.
type Shape struct {
	Dims []Dim `field:"1"`
}

// Dim has a size, a symbol or neither.
type Dim struct {
	Size   int    `field:"1"`
	Symbol string `field:"2"`
}
