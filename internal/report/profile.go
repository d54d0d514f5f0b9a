package report

import (
	"errors"
	"io"

	"github.com/vkquant/vkquant/runtime"
)

// Profile writes the page for a profile.
func Profile(w io.Writer, of Subject, p *runtime.Profile) error {
	if p == nil {
		return errors.New("there is no profile to report")
	}
	data := profileData{p, newTimeline(p.Runs, mostSteps)}
	summary := profileSummary{profileData: data}
	for _, phase := range p.Phases {
		summary.Rates = append(summary.Rates, newPhaseRates(phase))
	}
	return page{kind: "profile", scripts: []string{"timeline.js", "roofline.js", "profile.js"}, summary: summary, data: data}.write(w, of)
}

type profileData struct {
	*runtime.Profile
	Timeline timeline `json:"timeline"`
}

type profileSummary struct {
	profileData
	Rates []phaseRates
}

// phaseRates adds what a template cannot compute. A rate is nil for a phase with no tokens.
type phaseRates struct {
	runtime.PhaseProfile
	TokensPerSecond, DispatchesPerToken *float64
	OverheadPercent                     float64
}

func newPhaseRates(p runtime.PhaseProfile) phaseRates {
	r := phaseRates{PhaseProfile: p, OverheadPercent: 100 * p.Overhead}
	if tokens := float64(p.Tokens); tokens > 0 {
		if r.DispatchesPerToken = new(float64(p.Dispatches) / tokens); p.UntimedSeconds > 0 {
			r.TokensPerSecond = new(tokens / p.UntimedSeconds)
		}
	}
	return r
}
