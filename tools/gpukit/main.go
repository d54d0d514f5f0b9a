// Gpukit tests and times vkquant on a GPU, times its peers on the same card, prints one table and writes JSON.
// It runs from the archive that `make gpu-kit` builds, beside the files that it needs. See docs/gpu-kit.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// usualTime leaves room within 8 minutes to end a step that will not stop.
const usualTime = 7*time.Minute + 45*time.Second

type options struct {
	dir           string // of the kit's files
	device, model string
	llama, python string
	out           string
	only          *regexp.Regexp
	time          time.Duration
	small         bool
}

// stretch is what a longer run multiplies the steps' limits by.
func (o options) stretch() float64 { return max(1, float64(o.time)/float64(usualTime)) }

func parse(dir string, args []string, stderr io.Writer) (options, error) {
	o := options{dir: dir}
	flags := flag.NewFlagSet("gpu-kit", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.StringVar(&o.device, "device", "", "the `gpu:N` to test (default: the one that vkquant prefers)")
	flags.StringVar(&o.model, "model", "", "the `shape` of the random: model (default llama3-8b, or tiny with -small)")
	flags.StringVar(&o.llama, "llama-bench", "", "a llama-bench `program` built for Vulkan (default: the kit's, or else one on PATH)")
	flags.StringVar(&o.python, "python", "python3", "a Python `program` that has PyTorch")
	flags.StringVar(&o.out, "out", "gpu-report.json", "the `file` for the report")
	flags.DurationVar(&o.time, "time", usualTime, "the limit on the whole run; a longer one stretches each step's too")
	flags.BoolVar(&o.small, "small", false, "rehearse with small shapes, as on a software driver")
	only := flags.String("only", "", "run only the steps whose names match this `pattern`")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("it takes only flags, not %q", flags.Arg(0))
	case o.time <= 0:
		return o, fmt.Errorf("-time must be positive, not %v", o.time)
	case o.model == "" && o.small:
		o.model = "tiny"
	case o.model == "":
		o.model = "llama3-8b"
	}
	o.model = "random:" + strings.TrimPrefix(o.model, "random:")
	var err error
	if o.only, err = regexp.Compile(*only); err != nil {
		return o, fmt.Errorf("-only: %w", err)
	}
	return o, nil
}

var errStepFailed = errors.New("some steps did not finish well: the report says why")

func run(ctx context.Context, o options, stdout, stderr io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, o.time)
	defer cancel()
	scratch, err := os.MkdirTemp("", "gpu-kit-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	k := &kit{options: o, scratch: scratch}
	r := newReport(o, scratch)
	steps := k.plan()
	if len(steps) == 0 {
		return fmt.Errorf("-only %s matches no step", o.only)
	}
	if err := r.save(o.out); err != nil {
		return err
	}
	do := func(s step) error {
		s.limit = time.Duration(float64(s.limit) * o.stretch())
		fmt.Fprintf(stderr, "%-20s ", s.name)
		result := r.add(s.do(ctx))
		fmt.Fprintf(stderr, "%5.1f s  %s\n", result.Seconds, result.summary())
		return r.save(o.out)
	}
	for i, first := range []struct {
		step
		doing string
	}{
		{step{"devices", 45 * time.Second, k.findDevice}, "finding the device"},
		{step{"info", 20 * time.Second, k.describeModel}, "checking -model"},
	} {
		if err := do(first.step); err != nil {
			return err
		}
		if r.Steps[i].Status != statusOK {
			return fmt.Errorf("%s %s", first.doing, r.Steps[i].summary())
		}
	}
	k.setup = r.setup
	var saving error
	for _, s := range steps {
		saving = do(s)
	}
	fmt.Fprintln(stdout)
	if err := errors.Join(r.print(stdout), saving); err != nil {
		return err
	}
	fmt.Fprintln(stderr, "The report is in", o.out)
	if r.failed() {
		return errStepFailed
	}
	return nil
}

func main() { os.Exit(exitStatus()) }

func exitStatus() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	self, err := os.Executable()
	var o options
	if err == nil {
		o, err = parse(filepath.Dir(self), os.Args[1:], os.Stderr)
	}
	if err == nil {
		err = run(ctx, o, os.Stdout, os.Stderr)
	}
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return 0
	}
	fmt.Fprintln(os.Stderr, "gpu-kit:", err)
	if errors.Is(err, errStepFailed) {
		return 1
	}
	return 2
}
