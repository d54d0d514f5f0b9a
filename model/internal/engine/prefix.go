package engine

import (
	"container/list"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
)

// prefixes is a tree of pages, in which a path from a root spells the tokens whose keys and values they hold.
// A page joins it once it is full, or when its sequence closes. Nothing writes to one that is in it, so any number of
// sequences may read it.
type prefixes struct {
	short, long entry    // a root for each of LongRoPE's sets of frequencies
	entries     []*entry // by page
	// idle lists the entries that no sequence reads, the least recently used first. Children come before their parent.
	idle list.List
}

type entry struct {
	page     int32
	tokens   []int // short of a page only in a leaf
	parent   *entry
	children []*entry
	readers  int
	idle     *list.Element
}

// newEntry takes now what the entry usually needs, so that decoding allocates nothing.
func newEntry(page int) *entry {
	return &entry{page: int32(page), tokens: make([]int, 0, ir.PageSize), children: make([]*entry, 0, 1)}
}

// closest returns the child that has most of the start of tokens, and how many that is.
func (n *entry) closest(tokens []int) (best *entry, most int) {
	for _, child := range n.children {
		same := 0
		for same < min(len(tokens), len(child.tokens)) && tokens[same] == child.tokens[same] {
			same++
		}
		if same > most {
			best, most = child, same
		}
	}
	return best, most
}

// spare reports whether nothing depends on the entry.
func (n *entry) spare() bool { return n.idle != nil && len(n.children) == 0 }

// tip returns the last entry that s reads.
func (e *Engine) tip(s *Sequence) *entry {
	switch {
	case s.shared > 0:
		return e.entries[s.pages[s.shared-1]]
	case s.long:
		return &e.long
	}
	return &e.short
}

// adopt extends s with as much of text as the tree has, short of the final token, whose logits are still to come.
func (e *Engine) adopt(s *Sequence, text []int) {
	if s.long && len(s.tokens) == 0 {
		e.forgetShort(text)
	}
	for len(s.tokens) == s.shared*ir.PageSize {
		n, same := e.tip(s).closest(text[len(s.tokens) : len(text)-1])
		switch {
		case same == ir.PageSize:
			s.tokens = append(s.tokens, n.tokens...)
			e.read(s, n)
		case n != nil && n.spare() && 2*same > len(n.tokens):
			// The session cannot copy a page, so s takes this one over, if that saves more than it destroys.
			s.tokens = append(s.tokens, n.tokens[:same]...)
			e.detach(n)
			e.place(s, n.page)
		default:
			return
		}
	}
}

// read makes n the next entry that s reads.
func (e *Engine) read(s *Sequence, n *entry) {
	e.wake(n)
	e.place(s, n.page)
	n.readers++
	s.shared++
}

// place puts a page after those that s shares, and frees any that was there.
func (e *Engine) place(s *Sequence, page int32) {
	if s.shared == len(s.pages) {
		s.pages = append(s.pages, page)
	} else if old := s.pages[s.shared]; old != page {
		e.free, s.pages[s.shared] = append(e.free, old), page
	}
}

// publish gives the tree the full pages of s. Where it already has their like, s reads that instead.
func (e *Engine) publish(s *Sequence) {
	for s.sharing && len(s.tokens) >= (s.shared+1)*ir.PageSize {
		tokens := s.tokens[s.shared*ir.PageSize:][:ir.PageSize]
		n, same := e.tip(s).closest(tokens)
		if same < ir.PageSize {
			n = e.attach(s, tokens)
		}
		e.read(s, n)
	}
}

// attach makes an entry of the first page that s does not share.
func (e *Engine) attach(s *Sequence, tokens []int) *entry {
	n, parent := e.entries[s.pages[s.shared]], e.tip(s)
	n.tokens, n.parent, parent.children = append(n.tokens[:0], tokens...), parent, append(parent.children, n)
	return n
}

// release empties s, and leaves in the tree what it computed.
func (e *Engine) release(s *Sequence) {
	sound, own := s.losses == e.losses, s.pages[s.shared:]
	if rest := s.tokens[s.shared*ir.PageSize:]; s.sharing && sound {
		if _, same := e.tip(s).closest(rest); same < len(rest) {
			n := e.attach(s, rest)
			n.idle, own = e.idle.PushBack(n), own[1:]
		}
	}
	e.free = append(e.free, own...)
	for _, page := range slices.Backward(s.pages[:s.shared]) {
		n := e.entries[page]
		if n.readers--; n.readers == 0 && sound {
			n.idle = e.idle.PushBack(n)
		} else if n.readers == 0 {
			e.forget(n)
		}
	}
	s.tokens, s.pages, s.shared, s.losses = nil, nil, 0, e.losses
}

func (e *Engine) wake(n *entry) {
	if n.idle != nil {
		e.idle.Remove(n.idle)
		n.idle = nil
	}
}

// detach takes a leaf out of the tree.
func (e *Engine) detach(n *entry) {
	e.wake(n)
	n.parent.children = slices.DeleteFunc(n.parent.children, func(child *entry) bool { return child == n })
}

func (e *Engine) forget(n *entry) {
	e.detach(n)
	e.free = append(e.free, n.page)
}

// forgetShort frees the pages that served only a text that has since outgrown LongRoPE's short frequencies.
func (e *Engine) forgetShort(text []int) {
	n := &e.short
	for child, same := n.closest(text); child != nil && same == len(child.tokens); child, same = n.closest(text) {
		n, text = child, text[same:]
	}
	for ; n.spare(); n = n.parent {
		e.forget(n)
	}
}

// forgetAll empties the tree. The pages that sequences still read are freed when those let go.
func (e *Engine) forgetAll() {
	for e.idle.Len() > 0 {
		e.forget(e.idle.Front().Value.(*entry))
	}
	e.short.children, e.long.children = nil, nil
}
