package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/vkquant/vkquant/model"
)

// console is the three streams. Results go to stdout, and everything else to stderr, a line at a time.
type console struct {
	stdin, stdout, stderr *os.File

	mu    sync.Mutex
	stage string // what the last progress was of
	bar   *progressbar.ProgressBar
}

func newConsole(stdin, stdout, stderr *os.File) *console {
	return &console{stdin: stdin, stdout: stdout, stderr: stderr}
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// interruptible returns a context that Ctrl-C cancels. A second Ctrl-C ends the process as usual.
func interruptible() (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}

// say writes a message to stderr as one line.
func (c *console) say(message string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clearBar()
	fmt.Fprintln(c.stderr, printable(strings.NewReplacer("\r", "", "\n", "; ").Replace(strings.TrimSpace(message))))
}

func (c *console) clearBar() {
	if c.bar != nil {
		_ = c.bar.Clear()
		c.bar = nil
	}
}

// progress draws a bar on a terminal. Elsewhere it gives one line for each large download.
func (c *console) progress(p model.Progress) {
	const small = 1e6
	c.mu.Lock()
	defer c.mu.Unlock()
	stage := cmp.Or(p.Task, "loading")
	if p.File != "" {
		stage = "downloading " + p.File
	}
	begins := stage != c.stage
	if c.stage = stage; begins {
		c.clearBar()
	}
	switch {
	case p.Total < small && p.Task == "":
	case !isTerminal(c.stderr):
		if begins && p.File != "" {
			fmt.Fprintf(c.stderr, "%s (%s)\n", stage, megabytes(p.Total))
		}
	case p.Done >= p.Total:
		c.clearBar()
	default:
		if c.bar == nil {
			c.bar = progressbar.NewOptions64(p.Total, progressbar.OptionSetWriter(c.stderr), progressbar.OptionSetDescription(stage),
				progressbar.OptionShowBytes(p.Task == ""), progressbar.OptionShowCount(), progressbar.OptionFullWidth(),
				progressbar.OptionThrottle(100*time.Millisecond))
		}
		_ = c.bar.Set64(p.Done)
	}
}

// steps returns a function that draws the progress of a task.
func (c *console) steps(task string) func(done, total int) {
	return func(done, total int) { c.progress(model.Progress{Task: task, Done: int64(done), Total: int64(total)}) }
}

func (c *console) logger() *slog.Logger { return slog.New(plainHandler{console: c}) }

// plainHandler prints a log record as its message, then the values of its attributes.
type plainHandler struct {
	console *console
	attrs   string
}

func (plainHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h plainHandler) Handle(_ context.Context, r slog.Record) error {
	line := r.Message + h.attrs
	for a := range r.Attrs {
		line += ": " + a.Value.String()
	}
	h.console.say(line)
	return nil
}

func (h plainHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, a := range attrs {
		h.attrs += ": " + a.Value.String()
	}
	return h
}

func (h plainHandler) WithGroup(string) slog.Handler { return h }

func (c *console) printJSON(value any) error {
	encoder := json.NewEncoder(c.stdout)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// printTable aligns rows in columns, with no rules.
func (c *console) printTable(rows ...table.Row) error {
	t := table.NewWriter()
	t.Style().Options = table.OptionsNoBordersAndSeparators
	t.Style().Box.PaddingLeft, t.Style().Box.PaddingRight = "", "  "
	t.SuppressTrailingSpaces()
	t.AppendRows(rows)
	_, err := fmt.Fprintln(c.stdout, t.Render())
	return err
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }
