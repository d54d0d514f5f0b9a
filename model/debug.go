package model

import (
	"fmt"
	"os"
)

func debugf(f string, a ...any) {
	if os.Getenv("QD") != "" {
		fmt.Fprintf(os.Stderr, f, a...)
	}
}
