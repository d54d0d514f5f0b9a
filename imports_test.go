package vkquant_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/vkquant/vkquant/"

// layers lists the packages from the bottom up. A package may import those of earlier rows.
// An entry that ends in /... also stands for the packages below it, which may import each other.
var layers = [][]string{
	{"float8", "internal/atomicfile", "internal/codec", "internal/glob", "internal/hostmem", "internal/measure", "internal/parallel", "internal/testenv", "internal/textfile"},
	{"tensor"},
	{"internal/format/...", "internal/minmax", "internal/random", "internal/slab"},
	{"internal/network", "internal/search"},
	{"internal/collective", "internal/collective/mpitest", "internal/convert", "internal/oracle"},
	{"quant"},
	{"internal/fake", "internal/ir"},
	{"internal/excerpt", "internal/graphfile", "internal/shadow", "internal/stopwatch"},
	{"internal/reference"},
	{"internal/autodiff", "internal/onnx"},
	{"internal/lower", "internal/rewrite"},
	{"internal/saved"},
	{"graph"},
	{"cpu/...", "internal/bound", "internal/plant", "internal/testnets"},
	{"internal/split"},
	{"shaders", "internal/conformance/...", "internal/tune"},
	{"gpu/..."},
	{"runtime"},
	{"train", "internal/report"},
	{"quant/..."},
	{"model/..."},
	{"glfw/...", "internal/server/..."},
	{"cmd/...", "examples/..."},
}

var testOnly = []string{"internal/collective/mpitest", "internal/conformance/conformancetest", "internal/oracle", "internal/plant", "internal/testenv", "internal/testnets"}

// place returns the entry for a package, preferring an exact one, and its row. The row is −1 if there is none.
func place(pkg string) (entry string, row int) {
	for entry, dir := pkg, pkg; ; entry, dir = dir+"/...", path.Dir(dir) {
		row := slices.IndexFunc(layers, func(entries []string) bool { return slices.Contains(entries, entry) })
		if row >= 0 || entry == "./..." {
			return entry, row
		}
	}
}

// sources parses the module's Go files, other than tests, whatever their build constraints.
func sources(t *testing.T) map[string]*ast.File {
	files := map[string]*ast.File{}
	err := filepath.WalkDir(".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && name != "." && (name == "tools" || d.Name() == "testdata" || strings.ContainsAny(d.Name()[:1], "._")):
			return filepath.SkipDir
		case strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go"):
			files[filepath.ToSlash(name)], err = parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		}
		return err
	})
	if err != nil || files["tensor/tensor.go"] == nil {
		t.Fatalf("found %d files, with error %v", len(files), err)
	}
	return files
}

func TestImportsPointUpTheTable(t *testing.T) {
	for name, file := range sources(t) {
		pkg := path.Dir(name)
		entry, row := place(pkg)
		if row < 0 {
			t.Errorf("%s: add package %s to the table of layers", name, pkg)
			continue
		}
		for _, spec := range file.Imports {
			full, _ := strconv.Unquote(spec.Path.Value)
			imported, ours := strings.CutPrefix(full, module)
			importedEntry, importedRow := place(imported)
			switch {
			case (full == "testing" || ours && slices.Contains(testOnly, imported)) && !slices.Contains(testOnly, pkg):
				t.Errorf("%s imports %s, which is for tests", name, imported)
			case ours && importedRow >= row && importedEntry != entry:
				t.Errorf("%s imports %s, which is not in an earlier layer", name, imported)
			case pkg == "float8" && strings.Contains(full, "."):
				t.Errorf("%s imports %s, but float8 has no dependencies", name, full)
			}
		}
	}
}

// loud reports whether a name from the standard library reaches the process's own streams or logger, or ends it.
func loud(pkg, name string) bool {
	switch pkg {
	case "":
		return name == "print" || name == "println"
	case "fmt":
		return strings.HasPrefix(name, "Print")
	case "os":
		return name == "Stdout" || name == "Stderr" || name == "Exit"
	case "slog":
		return slices.Contains([]string{"Default", "SetDefault", "With", "Log", "LogAttrs", "Debug", "Info", "Warn", "Error"}, strings.TrimSuffix(name, "Context"))
	}
	return false
}

func TestLibrariesAreQuietAndRegisterNothing(t *testing.T) {
	for name, file := range sources(t) {
		if file.Name.Name == "main" {
			continue
		}
		ast.Inspect(file, func(node ast.Node) bool {
			switch n := node.(type) {
			case *ast.ImportSpec:
				if n.Path.Value == `"log"` {
					t.Errorf("%s imports log: use the caller's *slog.Logger", name)
				}
			case *ast.FuncDecl:
				if n.Recv == nil && n.Name.Name == "init" {
					t.Errorf("%s has an init function", name)
				}
			case *ast.CallExpr:
				if f, ok := n.Fun.(*ast.Ident); ok && loud("", f.Name) {
					t.Errorf("%s calls %s", name, f.Name)
				}
			case *ast.SelectorExpr:
				if pkg, ok := n.X.(*ast.Ident); ok && loud(pkg.Name, n.Sel.Name) {
					t.Errorf("%s uses %s.%s", name, pkg.Name, n.Sel.Name)
				}
			}
			return true
		})
	}
}
