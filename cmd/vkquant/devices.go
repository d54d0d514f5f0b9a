package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/vkquant/vkquant/runtime"
)

type devicesCommand struct{}

type deviceEntry struct {
	ID     string           `json:"id"`
	Name   string           `json:"name"`
	Kind   string           `json:"kind"`
	Tiers  []string         `json:"tiers"`
	Memory *int64           `json:"memory_bytes"`
	Limits map[string]int64 `json:"limits"`
	Tuned  bool             `json:"tuned"`
	Auto   bool             `json:"auto"`
	Reason string           `json:"reason,omitempty"`
}

func (*devicesCommand) Run(a *app) error {
	opts := runtime.Options{Threads: a.Threads}
	// Opening comes first, since a GPU's first use may drop a tier.
	auto, err := runtime.Open(opts)
	if err != nil {
		return err
	}
	defer auto.Close()
	infos, err := runtime.Devices(opts)
	if err != nil {
		return err
	}

	var entries []deviceEntry
	for _, info := range infos {
		e := deviceEntry{ID: info.ID, Name: info.Name, Kind: info.Kind, Tiers: info.Tiers, Limits: map[string]int64{}}
		maps.Copy(e.Limits, info.Limits)
		e.Tuned = info.Limits["tuned_shapes"] > 0
		if info.Memory > 0 {
			e.Memory = &info.Memory
		}
		if e.Auto = info.ID == auto.Info().ID; e.Auto {
			e.Reason = auto.Reason()
		}
		entries = append(entries, e)
	}
	if a.JSON {
		return a.printJSON(entries)
	}
	var rows []table.Row
	for _, e := range entries {
		rows = append(rows, table.Row{e.ID, e.Name}, table.Row{"  kind", e.Kind}, table.Row{"  tiers", strings.Join(e.Tiers, ", ")})
		if e.Memory != nil {
			rows = append(rows, table.Row{"  free memory", megabytes(*e.Memory)})
		}
		for _, name := range slices.Sorted(maps.Keys(e.Limits)) {
			rows = append(rows, table.Row{"  " + name, e.Limits[name]})
		}
		rows = append(rows, table.Row{})
	}
	return a.printTable(append(rows, table.Row{"auto", fmt.Sprintf("%s: %s", auto.Info().ID, auto.Reason())})...)
}
