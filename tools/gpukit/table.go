package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
)

// row is a line of the table. A figure of 0 is one that is missing.
type row struct {
	Work     string  `json:"work"`
	Unit     string  `json:"unit"`
	Measured float64 `json:"measured,omitempty"`
	// Wrong says that the kernel's result was, so that its speed is left out.
	Wrong bool `json:"wrong,omitempty"`
	// The targets are for an H100, whatever the card is.
	Target      float64 `json:"target,omitempty"`
	Peer        string  `json:"peer,omitempty"`
	PeerFigure  float64 `json:"peer_measured,omitempty"`
	Ratio       float64 `json:"ratio,omitempty"`
	TargetRatio float64 `json:"target_ratio,omitempty"`
}

func quotient(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}

func (r *report) rows() []row {
	rows := append(r.modelRows(), r.kernelRows()...)
	// The targets are for the full shapes.
	if r.Small {
		for i := range rows {
			rows[i].Target, rows[i].TargetRatio = 0, 0
		}
	}
	return rows
}

func (r *report) modelRows() (rows []row) {
	for _, m := range []struct {
		scheme string
		peer   blockType
		target float64
	}{{"fp8", q8_0, 250}, {"int8", q8_0, 0}, {"int4", q4_0, 400}} {
		ours := last[struct {
			Prefill float64 `json:"prefill_tokens_per_s"`
			Decode  float64 `json:"decode_tokens_per_s"`
		}](r.values("bench " + m.scheme))
		var prefill, decode float64
		for _, t := range decodeAll[llamaTest](r.values("llama-bench " + m.peer.name)) {
			switch {
			case !t.ranOn(r.Device):
			case t.Prompt > 0:
				prefill = max(prefill, t.Rate)
			default:
				decode = max(decode, t.Rate)
			}
		}
		if r.Model != "random:llama3-8b" {
			m.target = 0
		}
		peer := "llama.cpp Vulkan " + m.peer.name
		rows = append(rows, row{
			Work: "decode " + m.scheme, Unit: "tokens/s", Measured: ours.Decode, Target: m.target,
			Peer: peer, PeerFigure: decode, Ratio: quotient(ours.Decode, decode), TargetRatio: 1.3,
		}, row{
			Work: fmt.Sprintf("prefill %s, %d tokens", m.scheme, r.Sizes.Prefill), Unit: "tokens/s", Measured: ours.Prefill,
			Peer: peer, PeerFigure: prefill, Ratio: quotient(ours.Prefill, prefill), TargetRatio: 1.1,
		})
	}
	return rows
}

// timing is a product as `vkquant bench op:` or peer_torch.py gives it.
type timing struct {
	Work     string  `json:"work"`
	Call     string  `json:"call"`
	Seconds  float64 `json:"seconds"`
	Bytes    float64 `json:"bytes"`
	Flops    float64 `json:"flops"`
	OK       bool    `json:"ok"`
	Ceilings struct {
		Bandwidth float64 `json:"bytes_per_s"`
	} `json:"ceilings"`
}

func (r *report) kernelRows() (rows []row) {
	peers := map[string]timing{}
	for _, t := range decodeAll[timing](r.values("torch")) {
		peers[t.Work] = t
	}
	for _, k := range []struct {
		work, peer string
		target     float64
	}{
		{"matvec fp8", "matvec fp8", 80}, {"matvec int8", "matvec int8", 80}, {"matvec int4", "matvec int4", 80},
		{"gemm fp8", "gemm fp8", 400}, {"gemm fp8", "gemm bf16", 400}, {"gemm int8", "gemm int8", 700}, {"gemm int8", "gemm bf16", 700},
	} {
		ours, peer, z := last[timing](r.values(k.work)), peers[k.peer], r.Sizes
		one := row{Work: fmt.Sprintf("%s, %d³", k.work, z.Cube), Unit: "TOP/s", Target: k.target, Peer: "PyTorch " + strings.Fields(k.peer)[1]}
		figure := func(t timing) float64 { return quotient(t.Flops, t.Seconds) / 1e12 }
		if strings.HasPrefix(k.work, "matvec") {
			one.Work, one.Unit = fmt.Sprintf("%s, %d×%d", k.work, z.N, z.K), "% of bandwidth"
			figure = func(t timing) float64 { return 100 * quotient(t.Bytes, t.Seconds*ours.Ceilings.Bandwidth) }
		}
		one.Peer, one.PeerFigure = strings.TrimSpace(one.Peer+" "+peer.Call), figure(peer)
		if one.Wrong = ours.Seconds > 0 && !ours.OK; !one.Wrong {
			one.Measured, one.Ratio = figure(ours), quotient(peer.Seconds, ours.Seconds)
		}
		rows = append(rows, one)
	}
	return rows
}

// cell gives three digits, or all those before the point.
func cell(v float64, suffix string) string {
	switch {
	case v == 0:
		return "-"
	case v >= 100:
		return strconv.FormatFloat(v, 'f', 0, 64) + suffix
	}
	return strconv.FormatFloat(v, 'g', 3, 64) + suffix
}

func (r *report) print(w io.Writer) error {
	fmt.Fprintf(w, "vkquant %s on %s (%s; tiers %s), %s\n", r.Version, r.Device.Name, r.Device.Kind, strings.Join(r.Device.Tiers, ", "), r.Model)
	if !r.GPU {
		fmt.Fprintln(w, "NOT A GPU: this is a software driver. The figures are the processor's, and say nothing about any card.")
	}
	if r.Small {
		fmt.Fprintln(w, "A rehearsal with small shapes, to which no target applies.")
	}
	if values := r.values("selftest"); values != nil {
		t := last[struct {
			Passed, Failed int
			Driver         string
		}](values)
		fmt.Fprintf(w, "selftest: %d passed and %d failed, with driver %s\n", t.Passed, t.Failed, t.Driver)
	}
	for _, scheme := range []string{"fp8", "int4"} {
		if p := last[struct {
			Dispatches float64 `json:"dispatches_per_token"`
		}](r.values("profile " + scheme)); p.Dispatches > 0 {
			fmt.Fprintf(w, "profile %s: %.4g dispatches for each decoded token\n", scheme, p.Dispatches)
		}
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nwork\tunit\tmeasured\tH100 target\tpeer, same run\tits figure\tour speed/its\ttarget")
	for _, one := range r.Table {
		measured := cell(one.Measured, "")
		if one.Wrong {
			measured = "WRONG"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", one.Work, one.Unit, measured, cell(one.Target, ""),
			one.Peer, cell(one.PeerFigure, ""), cell(one.Ratio, "×"), cell(one.TargetRatio, "×"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintln(w)
	for _, s := range r.Steps {
		if s.Status != statusOK {
			fmt.Fprintf(w, "%s %s\n", s.Name, s.summary())
		}
	}
	_, err := fmt.Fprintf(w, "%.0f s in all\n", r.Seconds)
	return err
}
