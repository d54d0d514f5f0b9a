// Typecheck checks a module as other platforms see it. It compiles nothing, so it takes seconds where a build takes a minute.
//
//	typecheck ROOT OS/ARCH[/TAG]...
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/tools/go/packages"
)

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: typecheck ROOT OS/ARCH[/TAG]...")
		os.Exit(2)
	}
	for _, platform := range os.Args[2:] {
		if err := check(os.Args[1], platform); err != nil {
			fmt.Fprintf(os.Stderr, "typecheck: %s: %v\n", platform, err)
			os.Exit(1)
		}
	}
}

func check(root, platform string) error {
	system, rest, _ := strings.Cut(platform, "/")
	arch, tag, _ := strings.Cut(rest, "/")
	list, err := packages.Load(&packages.Config{
		Mode: packages.LoadAllSyntax, Dir: root, BuildFlags: []string{"-tags=" + tag},
		Env: append(os.Environ(), "GOOS="+system, "GOARCH="+arch, "CGO_ENABLED=0"),
	}, "./...")
	if err == nil && len(list) == 0 {
		return errors.New("there are no packages")
	}
	for p := range packages.Postorder(list) {
		for _, fault := range p.Errors {
			err = errors.Join(err, fault)
		}
	}
	return err
}
