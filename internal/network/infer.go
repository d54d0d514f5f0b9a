package network

import "cmp"

// ResultElem returns the type of one of a node's outputs, from the types of the values before it.
func (n *Node) ResultElem(output int, elems map[string]Elem) Elem {
	in, asked := func(i int) Elem { return elems[n.Input(i)] }, Elem(Attr(n, "output_dtype", 0))
	switch n.Op {
	case "Not", "IsNaN", "IsInf", "And", "Or", "Xor", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual":
		return Bool
	case "Shape", "Size", "ArgMax", "ArgMin":
		return Int64
	case "ConvInteger", "MatMulInteger":
		return Int32
	case "Cast":
		return Elem(Attr(n, "to", 0))
	case "CastLike", "Where", "RMSNormalization":
		return in(1)
	case "Constant", "ConstantOfShape":
		return cmp.Or(n.Literal(), Floats(nil)).Elem
	case "QuantizeLinear":
		return cmp.Or(in(2), asked, Uint8)
	case "DequantizeLinear":
		return cmp.Or(asked, in(1))
	case "DynamicQuantizeLinear":
		return []Elem{Uint8, F32}[output%2]
	case "QLinearConv", "QLinearMatMul":
		return in(7)
	case Quantize:
		return F32
	}
	if output > 0 && n.Op != "Split" {
		return map[string]Elem{"LayerNormalization": F32, "Dropout": Bool, "MaxPool": Int64}[n.Op]
	}
	return in(0)
}
