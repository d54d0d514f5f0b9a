package report

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"io"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vkquant/vkquant/runtime"
)

const hostile = `</script></title><!--<script><img src=x onerror="alert(1)">'{{.}}&amp;` + "`${x}`\u2028\\"

// comparison has a node that passes, one that fails with NaNs, and an index. Every name begins with name.
func comparison(name string) *runtime.Comparison {
	return &runtime.Comparison{
		FirstFailure: name + "down", Device: name + "gpu:0", DeviceName: name + "card", Against: name + "reference",
		Nodes: []runtime.NodeComparison{
			{
				Name: name + "up", Op: name + "Linear", Kernel: name + "gemm", OK: true, OwnSQNR: new(300.0), DriftSQNR: new(91.5),
				Histogram: runtime.Histogram{Zeros: 1, LeastExponent: -3, Counts: []int64{4, 0, 9}},
			},
			{
				Name: name + "down", Kernel: name + "matvec", Kernels: []string{name + "matvec"}, Fused: []string{name + "down", name},
				Failure: name + "is NaN", NaNs: 3, QuantizationSQNR: new(12.5),
			},
			{Name: name + "best", Op: "ArgMax", OK: true, Infs: 1},
		},
	}
}

// profile has a run of prefill and some of decoding, each of so many steps. Every name begins with name.
func profile(name string, tokens, steps int) *runtime.Profile {
	rows := []runtime.ProfileRow{{
		Name: name + "gemm", Phase: name + "decode", Kernel: name + "gemm", Share: 1, Statistics: map[string]float64{name + "Registers": 64},
		Work: runtime.Work{Calls: 1, Seconds: 1, Bytes: 1e9, Flops: 2e9, BytesPerSecond: 1e9, FlopsPerSecond: 2e9},
	}}
	p := &runtime.Profile{
		Device: name + "gpu:0", DeviceName: name + "card", DeviceKind: "discrete", Kernels: rows, Roles: rows, Layers: rows,
		Ceilings: &runtime.Ceilings{BytesPerSecond: 12.5e9, FlopsPerSecond: map[string]float64{name + "f32": 2e12}},
		Phases: []runtime.PhaseProfile{
			{Name: name + "prefill"},
			{Name: name + "decode", Tokens: 10, WallSeconds: 0.5, UntimedSeconds: 0.4, Overhead: 0.25},
		},
	}
	var now time.Duration
	for i := range 1 + tokens {
		r := runtime.TimedRun{Phase: p.Phases[min(i, 1)].Name, Start: now}
		for j := range steps {
			s := runtime.TimedStep{Name: fmt.Sprint(name, "layers.", j), Kernel: name + "gemm", Bytes: 123456, Flops: 654321}
			if j%19 == 0 { // attention does more at each token
				s.Flops += int64(i)
			}
			s.Start = now + time.Duration(250-j%300) // on a GPU, steps may overlap
			s.End = s.Start + time.Duration(20_000+i+j)
			r.Steps, now = append(r.Steps, s), s.End
		}
		r.End, now = now+500, now+900
		p.Runs = append(p.Runs, r)
	}
	return p
}

func render[T any](t *testing.T, write func(io.Writer, Subject, T) error, name string, of T) string {
	t.Helper()
	var page strings.Builder
	if err := write(&page, Subject{Model: name + "model", Scheme: name + "int4"}, of); err != nil {
		t.Fatal(err)
	}
	return page.String()
}

func pages(t *testing.T, name string) map[string]string {
	return map[string]string{"compare": render(t, Comparison, name, comparison(name)), "profile": render(t, Profile, name, profile(name, 2, 3))}
}

func between(t *testing.T, page, start, end string) string {
	t.Helper()
	_, rest, opened := strings.Cut(page, start)
	inside, _, closed := strings.Cut(rest, end)
	if !opened || !closed {
		t.Fatalf("the page has no %s…%s", start, end)
	}
	return inside
}

func embedded[T any](t *testing.T, page string) (data T) {
	t.Helper()
	if err := json.Unmarshal([]byte(between(t, page, `type="application/json">`, "</script>")), &data); err != nil {
		t.Fatal(err)
	}
	return data
}

// says checks the text that shows without scripts. A phrase that begins with ! must be absent.
func says(t *testing.T, page string, phrases ...string) {
	t.Helper()
	text := html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(between(t, page, "<body>", "<script"), ""))
	for _, phrase := range phrases {
		if phrase, absent := strings.CutPrefix(phrase, "!"); strings.Contains(text, phrase) == absent {
			t.Errorf("%q: want present = %t in\n%s", phrase, !absent, text)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	plain, tags := pages(t, ""), regexp.MustCompile(`<[/!]?[\w-]*`)
	for kind, page := range pages(t, hostile) {
		if !slices.Equal(tags.FindAllString(page, -1), tags.FindAllString(plain[kind], -1)) {
			t.Errorf("%s: names changed the markup", kind)
		}
		says(t, page, hostile+"model", hostile+"int4", hostile+"gpu:0", hostile+"card")
		if sink := regexp.MustCompile(`(inner|outer|Adjacent)HTML|document\.write|\beval\(|DOMParser`).FindString(page); sink != "" {
			t.Errorf("%s: a script uses %s", kind, sink)
		}
	}
}

func TestPagesAreSelfContained(t *testing.T) {
	for kind, page := range pages(t, "") {
		outside := regexp.MustCompile(`(?i)\w+://|\b(src|href)\b\s*["=:]|<link|url\(|@import|\b(fetch|import)\(`)
		if found := outside.FindString(strings.ReplaceAll(page, `NS("http://www.w3.org/2000/svg"`, "")); found != "" {
			t.Errorf("%s refers to something outside: %s", kind, found)
		}
		// A wrong hash would leave the page blank.
		want := []string{"default-src 'none'"}
		for _, tag := range []string{"style", "script"} {
			sum := sha256.Sum256([]byte(between(t, page, "<"+tag+">", "</"+tag+">")))
			want = append(want, fmt.Sprintf("%s-src 'sha256-%s'", tag, base64.StdEncoding.EncodeToString(sum[:])))
		}
		policy := html.UnescapeString(between(t, page, `"Content-Security-Policy" content="`, `"`))
		if got := slices.DeleteFunc(strings.Split(policy, "; "), func(d string) bool { return !strings.Contains(d, "-src") }); !slices.Equal(got, want) {
			t.Errorf("%s allows %q, want %q", kind, got, want)
		}
	}
}

func TestScriptsFindTheirElements(t *testing.T) {
	for kind, page := range pages(t, "") {
		for _, use := range regexp.MustCompile(`byId\("(\w+)"\)`).FindAllStringSubmatch(page, -1) {
			if n := strings.Count(page, ` id="`+use[1]+`"`); n != 1 {
				t.Errorf("%s has %d elements for %s", kind, n, use[0])
			}
		}
	}
}

func TestComparisonPage(t *testing.T) {
	c := comparison(hostile)
	if got := embedded[comparisonData](t, render(t, Comparison, "", c)); !reflect.DeepEqual(got, comparisonData{c.Nodes, 1}) {
		t.Errorf("the page holds %+v", got)
	}
	c = comparison("")
	says(t, render(t, Comparison, "", c), "FAIL 1 of 3 nodes", "down, in kernel matvec", "is NaN", "down (3 NaN, 0 infinite)",
		"down: drift –, quantization 12.5 dB", "!PASS", "!reference agrees")
	c.OK, c.FirstFailure, c.Nodes[1].OK = true, "", true
	says(t, render(t, Comparison, "", c), "PASS 3 of 3 nodes", "reference agrees", "!FAIL", "!First failure")
}

func TestAPassStartsOnTheWorstNode(t *testing.T) {
	c := &runtime.Comparison{OK: true, Nodes: []runtime.NodeComparison{
		{}, {OwnSQNR: new(300.0), QuantizationSQNR: new(30.0)}, {OwnSQNR: new(300.0), QuantizationSQNR: new(9.0)}, {OwnSQNR: new(300.0)},
	}}
	if got := firstToShow(c); got != 2 {
		t.Errorf("with no own error, starts on %d, want 2", got)
	}
	c.Nodes[3].OwnSQNR = new(120.0)
	if got := firstToShow(c); got != 3 {
		t.Errorf("starts on %d, want 3", got)
	}
}

func TestProfilePage(t *testing.T) {
	p := profile(hostile, 2, 3)
	got := embedded[profileData](t, render(t, Profile, "", p))
	if got.Runs = unpack(got.Timeline); !reflect.DeepEqual(got.Profile, p) {
		t.Errorf("the page holds %+v, want %+v", got.Profile, p)
	}
	p = profile("", 2, 3)
	says(t, render(t, Profile, "", p), "memory 12.5 GB/s, f32 2000 GFLOP/s", "decode1025.0", "500.00 ms", "+25.0%",
		"!NaN", "!Inf", "!software", "!no roof", "!one run in")
	p.DeviceKind, p.Ceilings = "software", nil
	says(t, render(t, Profile, "", p), "its speed is not a GPU's", "no roof")
}

// unpack does what timeline.js does.
func unpack(t timeline) (runs []runtime.TimedRun) {
	for _, r := range t.Runs {
		timed, now := runtime.TimedRun{Phase: r.Phase, Start: r.Start, End: r.End}, r.Start
		for s := range slices.Chunk(r.Steps, 3) {
			c, start := t.Calls[s[0]], now+time.Duration(s[1])
			now = start + time.Duration(s[2])
			timed.Steps = append(timed.Steps, runtime.TimedStep{Name: c.Name, Kernel: c.Kernel, Start: start, End: now, Bytes: c.Bytes, Flops: c.Flops})
		}
		runs = append(runs, timed)
	}
	return runs
}

func TestLongProfilesStaySmall(t *testing.T) {
	for tokens, stride := range map[int]int{128: 1, 512: 4} {
		p := profile("", tokens, 577)
		page := render(t, Profile, "", p)
		if len(page) > 1600e3 {
			t.Errorf("%d tokens take %d bytes", tokens, len(page))
		}
		if stride > 1 {
			says(t, page, fmt.Sprintf("one run in %d has its steps", stride))
		}
		for i := range p.Runs[1:] {
			if i%stride != 0 {
				p.Runs[1+i].Steps = nil
			}
		}
		if !reflect.DeepEqual(unpack(embedded[profileData](t, page).Timeline), p.Runs) {
			t.Errorf("%d tokens: want every run, and the steps of one in %d of each phase", tokens, stride)
		}
	}
}

func TestEmptyInputs(t *testing.T) {
	says(t, render(t, Comparison, "", &runtime.Comparison{OK: true}), "PASS 0 of 0", "!Error by depth")
	says(t, render(t, Comparison, "", &runtime.Comparison{FirstFailure: "gone", Nodes: make([]runtime.NodeComparison, 1)}), "FAIL 1 of 1")
	says(t, render(t, Profile, "", &runtime.Profile{}), "!Timeline")
	says(t, render(t, Profile, "", &runtime.Profile{Phases: []runtime.PhaseProfile{{Tokens: 1}}, Runs: make([]runtime.TimedRun, 1)}), "Timeline", "!Inf")
}

func TestErrors(t *testing.T) {
	var page strings.Builder
	if Comparison(&page, Subject{}, nil) == nil || Profile(&page, Subject{}, nil) == nil ||
		Profile(&page, Subject{}, &runtime.Profile{DispatchesPerToken: math.NaN()}) == nil || page.Len() > 0 {
		t.Errorf("want errors and no page, got %d bytes", page.Len())
	}
	r, w := io.Pipe()
	r.Close()
	if err := Comparison(w, Subject{}, comparison("")); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v, want the writer's error", err)
	}
}
