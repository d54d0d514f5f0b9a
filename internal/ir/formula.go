package ir

import (
	"fmt"
	"math"
	"strings"

	"github.com/vkquant/vkquant/tensor"
)

// Verb is what one term of a formula does. Each rounds its result to f32, and none is fused with the next.
type Verb uint8

// The verbs, by their number of operands. Those up to Rounded and from Plus to Through are exact on every device.
// Comparisons give 1 or 0.
const (
	Argument Verb = iota + 1 // the Map's operand number A
	Number                   // Value
	Negate
	Magnitude
	Floor
	Nearest // ties to even
	Rounded // to Type: f16 and bf16 overflow to infinity, and e4m3 and e5m2 saturate
	Sqrt
	Exp
	Log
	Tanh
	Erf
	Sigmoid
	Plus
	Minus
	Product
	Quotient
	Lesser  // NaN if either is
	Greater // NaN if either is
	Below
	Equal
	Through // A, with the gradient of B
	Power
	Choose // B if A is not 0, else C
)

func (v Verb) String() string {
	names := strings.Fields(`none argument number negate magnitude floor nearest rounded sqrt exp log tanh erf sigmoid
		plus minus product quotient lesser greater below equal through power choose unknown`)
	return names[min(v, Choose+1)]
}

// Arity returns how many earlier terms the verb reads.
func (v Verb) Arity() int {
	switch {
	case v <= Number:
		return 0
	case v < Plus:
		return 1
	case v < Choose:
		return 2
	}
	return 3
}

// Term is one operation of a formula. A, B and C are the places of earlier terms.
type Term struct {
	Verb    Verb
	A, B, C int
	Value   float32
	Type    tensor.DType
}

// Operands returns the places of the terms that t reads.
func (t Term) Operands() []int { return []int{t.A, t.B, t.C}[:t.Verb.Arity()] }

// Formula is a list of terms, whose last is its result.
type Formula []Term

// MaxTerms bounds a formula, so that kernels can keep its terms in registers.
const MaxTerms = 48

func (f Formula) String() string {
	list := make([]string, len(f))
	for i, t := range f {
		switch t.Verb {
		case Argument:
			list[i] = fmt.Sprint("x", t.A)
		case Number:
			list[i] = fmt.Sprint(t.Value)
		case Rounded:
			list[i] = fmt.Sprint(t.Type, t.Operands())
		default:
			list[i] = fmt.Sprint(t.Verb, t.Operands())
		}
	}
	return "(" + strings.Join(list, " ") + ")"
}

func (f Formula) check(arguments int) error {
	if len(f) == 0 || len(f) > MaxTerms {
		return fmt.Errorf("a formula has 1 to %d terms, not %d", MaxTerms, len(f))
	}
	for i, t := range f {
		valid := t.Verb >= Argument && t.Verb <= Choose && (t.Verb != Argument || t.A >= 0 && t.A < arguments) &&
			(t.Verb != Rounded || t.Type >= tensor.E4M3 && t.Type <= tensor.BF16)
		for _, at := range t.Operands() {
			valid = valid && at >= 0 && at < i
		}
		if !valid {
			return fmt.Errorf("term %d of the formula %v is impossible", i, f)
		}
	}
	return nil
}

// Expr is a formula as it is written. Its term's places are not yet set.
type Expr struct {
	term     Term
	operands []*Expr
}

// Arg stands for an operand of the Map.
func Arg(i int) *Expr { return &Expr{term: Term{Verb: Argument, A: i}} }

// Num is a constant.
func Num(value float32) *Expr { return &Expr{term: Term{Verb: Number, Value: value}} }

// Do applies a verb to e and any further operands.
func (e *Expr) Do(v Verb, rest ...*Expr) *Expr {
	return &Expr{Term{Verb: v}, append([]*Expr{e}, rest...)}
}

// Add is e + x.
func (e *Expr) Add(x *Expr) *Expr { return e.Do(Plus, x) }

// Sub is e − x.
func (e *Expr) Sub(x *Expr) *Expr { return e.Do(Minus, x) }

// Mul is e × x.
func (e *Expr) Mul(x *Expr) *Expr { return e.Do(Product, x) }

// Div is e / x.
func (e *Expr) Div(x *Expr) *Expr { return e.Do(Quotient, x) }

// Clamp keeps e from lo to hi.
func (e *Expr) Clamp(lo, hi *Expr) *Expr { return e.Do(Greater, lo).Do(Lesser, hi) }

// As rounds e to a float type.
func (e *Expr) As(t tensor.DType) *Expr {
	if t == tensor.F32 {
		return e
	}
	return &Expr{Term{Verb: Rounded, Type: t}, []*Expr{e}}
}

// Formula lists e's terms, each distinct one once.
func (e *Expr) Formula() Formula {
	type key struct {
		Term
		bits uint32 // tells −0 from 0, and lets NaN equal itself
	}
	var f Formula
	visited, places := map[*Expr]int{}, map[key]int{}
	var place func(*Expr) int
	place = func(e *Expr) int {
		if at, ok := visited[e]; ok {
			return at
		}
		t := e.term
		for i, x := range e.operands {
			*[]*int{&t.A, &t.B, &t.C}[i] = place(x)
		}
		k := key{t, math.Float32bits(t.Value)}
		k.Value = 0
		if _, ok := places[k]; !ok {
			places[k], f = len(f), append(f, t)
		}
		visited[e] = places[k]
		return places[k]
	}
	place(e)
	return f
}

// Exprs returns an expression for each term, with args in place of the Map's operands.
func (f Formula) Exprs(args ...*Expr) []*Expr {
	exprs := make([]*Expr, len(f))
	for i, t := range f {
		if t.Verb == Argument {
			exprs[i] = args[t.A]
			continue
		}
		exprs[i] = &Expr{term: Term{Verb: t.Verb, Value: t.Value, Type: t.Type}}
		for _, at := range t.Operands() {
			exprs[i].operands = append(exprs[i].operands, exprs[at])
		}
	}
	return exprs
}
