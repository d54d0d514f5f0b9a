package main

import (
	"fmt"
	"runtime/debug"

	"github.com/alecthomas/kong"
)

type versionFlag bool

// BeforeReset answers before kong asks for a command.
func (versionFlag) BeforeReset(parser *kong.Kong) error {
	info, _ := debug.ReadBuildInfo()
	_, err := fmt.Fprintln(parser.Stdout, "vkquant", info.Main.Version)
	parser.Exit(0)
	return err
}
