package sample

import "strings"

// Stopper passes text on until a stop string appears. It holds back whatever may be the start of one.
type Stopper struct {
	// Stops must not be empty strings.
	Stops []string
	held  string
}

// Add takes the next text and returns what is now safe to show, and whether a stop string ended it.
func (s *Stopper) Add(text string) (safe string, stopped bool) {
	text = s.held + text
	end := len(text)
	for _, stop := range s.Stops {
		if i := strings.Index(text, stop); i >= 0 {
			end, stopped = min(end, i), true
		}
	}
	if stopped {
		s.held = ""
		return text[:end], true
	}
	for _, stop := range s.Stops {
		for i := max(len(text)-len(stop)+1, 0); i < end; i++ {
			if strings.HasPrefix(stop, text[i:]) {
				end = i
			}
		}
	}
	s.held = text[end:]
	return text[:end], false
}

// Flush returns the text held back, when no more will come.
func (s *Stopper) Flush() string {
	text := s.held
	s.held = ""
	return text
}
