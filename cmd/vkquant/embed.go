package main

import "errors"

type embedCommand struct{}

func (*embedCommand) Run(*app) error { return errors.ErrUnsupported }
