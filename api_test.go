package vkquant_test

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite testdata/api.txt")

// What a release has exported is promised for good. Additions pass, and `go test . -run API -update` records them.
func TestTheAPIKeepsWhatItPromised(t *testing.T) {
	const list = "testdata/api.txt"
	var now []string
	for name, file := range sources(t) {
		if pkg := path.Dir(name); file.Name.Name != "main" && !slices.Contains(strings.Split(pkg, "/"), "internal") {
			for _, line := range exported(file) {
				now = append(now, pkg+": "+line+"\n")
			}
		}
	}
	slices.Sort(now)
	now = slices.Compact(now)
	if *update {
		if err := os.WriteFile(list, []byte(strings.Join(now, "")), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	promised, err := os.ReadFile(list)
	if err != nil || len(promised) == 0 {
		t.Fatalf("%s has %d bytes, with error %v", list, len(promised), err)
	}
	for line := range strings.Lines(string(promised)) {
		if line = strings.TrimSpace(line); !slices.Contains(now, line+"\n") {
			t.Errorf("removed or changed: %s", line)
		}
	}
}

func TestTheAPIListHasWhatCallersDependOn(t *testing.T) {
	file, err := parser.ParseFile(token.NewFileSet(), "", `package p
		const (A Kind = iota + 1; b; C)
		var Err, hidden = errors.New("a"), 1
		type T struct { Base; X, y int "json:\"x\"" ; Visit func(at int) error }
		type I interface { M(a, b int) }
		type private struct { X int }
		func (t *T) Do(ctx Context, a, b int) (n int, err error)
		func (private) Do()`, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"const A Kind = iota + 1, where iota is 0", "const C Kind = iota + 1, where iota is 2", "var Err",
		"type T struct", "field T.Base", `field T.X int "json:\"x\""`, "field T.Visit func(int) error",
		"type I interface{M(int, int)}", "method (*T) Do(Context, int, int) (int, error)",
	}
	if got := exported(file); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

// exported gives a line for each exported name. An interface is one line, since a new method breaks those who implement it.
func exported(file *ast.File) (lines []string) {
	for _, decl := range file.Decls {
		switch d := decl.(type) {
		case *ast.FuncDecl:
			signature := d.Name.Name + strings.TrimPrefix(spell(d.Type), "func")
			if d.Name.IsExported() && d.Recv == nil {
				lines = append(lines, "func "+signature)
			} else if d.Name.IsExported() {
				if receiver := spell(d.Recv.List[0].Type); ast.IsExported(strings.TrimPrefix(receiver, "*")) {
					lines = append(lines, "method ("+receiver+") "+signature)
				}
			}
		case *ast.GenDecl:
			var last *ast.ValueSpec // which a bare constant repeats
			for i, spec := range d.Specs {
				switch s := spec.(type) {
				case *ast.TypeSpec:
					lines = append(lines, exportedType(s)...)
				case *ast.ValueSpec:
					if s.Values != nil || d.Tok == token.VAR {
						last = s
					}
					lines = append(lines, exportedValues(d.Tok, s.Names, last, i)...)
				}
			}
		}
	}
	return lines
}

func exportedType(s *ast.TypeSpec) []string {
	fields, isStruct := s.Type.(*ast.StructType)
	switch {
	case !s.Name.IsExported():
		return nil
	case !isStruct:
		return []string{"type " + s.Name.Name + " " + spell(s.Type)}
	}
	lines := []string{"type " + s.Name.Name + " struct"}
	for _, f := range fields.Fields.List {
		kind, tag := spell(f.Type), ""
		if f.Tag != nil {
			tag = " " + f.Tag.Value
		}
		if f.Names == nil && ast.IsExported(kind[strings.LastIndexAny(kind, "*.")+1:]) {
			lines = append(lines, "field "+s.Name.Name+"."+kind+tag)
		}
		for _, name := range f.Names {
			if name.IsExported() {
				lines = append(lines, "field "+s.Name.Name+"."+name.Name+" "+kind+tag)
			}
		}
	}
	return lines
}

func exportedValues(tok token.Token, names []*ast.Ident, s *ast.ValueSpec, index int) (lines []string) {
	for i, name := range names {
		line := fmt.Sprint(tok, " ", name.Name)
		if s.Type != nil {
			line += " " + spell(s.Type)
		}
		if tok == token.CONST {
			if line += " = " + spell(s.Values[i]); strings.Contains(line, "iota") {
				line += fmt.Sprint(", where iota is ", index)
			}
		}
		if name.IsExported() {
			lines = append(lines, line)
		}
	}
	return lines
}

// spell prints an expression without the names of parameters and results, which are free to change.
func spell(expr ast.Expr) string {
	ast.Inspect(expr, func(node ast.Node) bool {
		if f, ok := node.(*ast.FuncType); ok {
			f.Params, f.Results = unnamed(f.Params), unnamed(f.Results)
		}
		return true
	})
	return types.ExprString(expr)
}

func unnamed(list *ast.FieldList) *ast.FieldList {
	if list == nil {
		return nil
	}
	var fields []*ast.Field
	for _, f := range list.List {
		fields = append(fields, slices.Repeat([]*ast.Field{{Type: f.Type}}, max(len(f.Names), 1))...)
	}
	return &ast.FieldList{List: fields}
}
