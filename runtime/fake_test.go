package runtime

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/internal/reference"
	"github.com/vkquant/vkquant/tensor"
)

var (
	software   = ir.Info{Name: "llvmpipe", Kind: "software", Memory: 64 << 30}
	integrated = ir.Info{Name: "32 GiB integrated", Kind: "integrated", Memory: 32 << 30}
	discrete   = ir.Info{Name: "12 GiB discrete", Kind: "discrete", Memory: 12 << 30}
)

// machine is a set of fake devices that compute with the reference, fail when told to, and count what is open.
type machine struct {
	gpus    []ir.Info
	noList  error
	broken  []string         // names of GPUs that do not open
	faults  map[string]error // what the next "upload", "compile" or "run" gives
	log     bytes.Buffer
	devices []*fake
}

func (m *machine) open(name string) (*Device, error) {
	m.faults = map[string]error{}
	return open(Options{Device: name, Logger: slog.New(slog.NewTextHandler(&m.log, nil))}, backends{
		listGPUs: func() ([]ir.Info, error) { return m.gpus, m.noList },
		openCPU:  func() (ir.Device, error) { return m.add(ir.Info{ID: "cpu", Name: "processor", Kind: "cpu"}), nil },
		openGPU: func(index int) (ir.Device, error) {
			info := m.gpus[index]
			if info.ID = fmt.Sprint("gpu:", index); slices.Contains(m.broken, info.Name) {
				return nil, errors.New(info.Name + " does not open")
			}
			return m.add(info), nil
		},
	})
}

func (m *machine) add(info ir.Info) *fake {
	d := &fake{Device: reference.New(), machine: m, info: info}
	m.devices = append(m.devices, d)
	return d
}

func (m *machine) fault(call string) error {
	defer delete(m.faults, call)
	return m.faults[call]
}

type fake struct {
	ir.Device
	machine                     *machine
	info                        ir.Info
	buffers, programs, compiled int
	closes                      int
}

func (d *fake) Info() ir.Info { return d.info }

func (d *fake) Close() error {
	d.closes++
	return d.Device.Close()
}

func (d *fake) Upload(ctx context.Context, src tensor.Source, use ir.Use) (ir.Buffer, error) {
	b, err := d.Device.Upload(ctx, src, use)
	if err = errors.Join(err, d.machine.fault("upload")); err != nil {
		return nil, err
	}
	d.buffers++
	return fakeBuffer{b, d}, nil
}

func (d *fake) Compile(g *ir.Graph, opts ir.CompileOptions) (ir.Program, error) {
	bind := opts.Bind
	opts.Bind = func(n *ir.Node, use ir.Use) (ir.Buffer, error) {
		b, err := bind(n, use)
		return b.(fakeBuffer).Buffer, err
	}
	p, err := d.Device.Compile(g, opts)
	if err = errors.Join(err, d.machine.fault("compile")); err != nil {
		return nil, err
	}
	d.programs, d.compiled = d.programs+1, d.compiled+1
	return fakeProgram{p, d}, nil
}

type fakeBuffer struct {
	ir.Buffer
	device *fake
}

func (b fakeBuffer) Close() error {
	b.device.buffers--
	return b.Buffer.Close()
}

type fakeProgram struct {
	ir.Program
	device *fake
}

func (p fakeProgram) Run(ctx context.Context, call *ir.Call) error {
	if err := p.device.machine.fault("run"); err != nil {
		return err
	}
	return p.Program.Run(ctx, call)
}

func (p fakeProgram) Close() error {
	p.device.programs--
	return p.Program.Close()
}
