package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/jedib0t/go-pretty/v6/table"

	"github.com/vkquant/vkquant/internal/report"
	"github.com/vkquant/vkquant/runtime"
)

// figure formats a number that may not exist.
func figure(format string, v *float64) string {
	if v == nil {
		return "-"
	}
	return fmt.Sprintf(format, *v)
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

// printable keeps a name from someone else's file from driving the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

func rateHeads() table.Row { return table.Row{"GB/s", "GFLOP/s", "bound", "of ceiling"} }

func rateCells(w runtime.Work) table.Row {
	cells := table.Row{report.Giga(w.BytesPerSecond), report.Giga(w.FlopsPerSecond), "-", "-"}
	if w.CeilingShare != nil {
		cells[2], cells[3] = w.Bound, percent(*w.CeilingShare)
	}
	return cells
}

// deviceRows names a device and its ceilings.
func deviceRows(id, name, kind string, c *runtime.Ceilings) []table.Row {
	rows := []table.Row{{"device", fmt.Sprintf("%s (%s)", id, name)}}
	if kind == "software" {
		rows = append(rows, table.Row{"", "a software driver, whose speed says nothing about a GPU"})
	}
	if c != nil {
		var peaks []string
		for _, kind := range slices.Sorted(maps.Keys(c.FlopsPerSecond)) {
			peaks = append(peaks, kind+" "+report.Giga(c.FlopsPerSecond[kind]))
		}
		rows = append(rows, table.Row{"bandwidth", report.Giga(c.BytesPerSecond) + " GB/s"},
			table.Row{"arithmetic", strings.Join(peaks, ", ") + " GFLOP/s"}, table.Row{"dispatch", report.Duration(c.DispatchSeconds)})
	}
	return append(rows, table.Row{})
}

// printTables prints tables whose columns are aligned apart.
func (c *console) printTables(tables ...[]table.Row) error {
	for _, rows := range tables {
		if len(rows) == 0 {
			continue
		}
		if err := c.printTable(rows...); err != nil {
			return err
		}
	}
	return nil
}
