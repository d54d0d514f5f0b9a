package main

import "errors"

type quantizeCommand struct{}

func (*quantizeCommand) Run(*app) error { return errors.ErrUnsupported }
