package tokenizer

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

const none = -1

// bpe starts a word as one symbol a character, then joins neighbours, always by the earliest merge that applies.
type bpe struct {
	vocab          map[string]int
	merges         map[pair]merge
	prefix, suffix string
	unknown        int
	byteIDs        [256]int // the ids of <0x00>…<0xFF> under byte fallback
	fuseUnknown    bool
	ignoreMerges   bool
}

type (
	pair  struct{ left, right int32 }
	merge struct{ rank, id int32 }
)

func newBPE(s *modelSpec, vocab map[string]int) (*bpe, error) {
	if s.Dropout != 0 {
		return nil, errors.New(`key "model.dropout" asks for random ids, which serve only training; set it to null`)
	}
	b := &bpe{vocab: vocab, prefix: s.Prefix, suffix: s.Suffix, unknown: none, fuseUnknown: s.FuseUnknown, ignoreMerges: s.IgnoreMerges}
	if s.Unknown != "" {
		var ok bool
		if b.unknown, ok = vocab[s.Unknown]; !ok {
			return nil, fmt.Errorf(`key "model.unk_token" is %q, which is not in the vocabulary`, s.Unknown)
		}
	}
	for i := range b.byteIDs {
		b.byteIDs[i] = none
		if id, ok := vocab[fmt.Sprintf("<0x%02X>", i)]; ok && s.ByteFallback {
			b.byteIDs[i] = id
		}
	}
	pairs, ok := scanMerges(s.Merges)
	if !ok {
		return nil, errors.New(`key "model.merges" should be a list of strings, or of pairs`)
	}
	b.merges = make(map[pair]merge, len(pairs))
	for rank, p := range pairs {
		left, hasLeft := vocab[p[0]]
		right, hasRight := vocab[p[1]]
		joined, hasJoined := vocab[p[0]+strings.TrimPrefix(p[1], b.prefix)]
		if !hasLeft || !hasRight || !hasJoined {
			return nil, fmt.Errorf("merge %d, of %q and %q, needs a token that is not in the vocabulary", rank, p[0], p[1])
		}
		b.merges[pair{int32(left), int32(right)}] = merge{int32(rank), int32(joined)}
	}
	return b, nil
}

func (b *bpe) appendWord(ids []int, word string) []int {
	if b.ignoreMerges {
		if id, ok := b.vocab[word]; ok {
			return append(ids, id)
		}
	}
	start := len(ids)
	ids = b.appendCharacters(ids, word)
	return ids[:start+b.mergeAll(ids[start:])]
}

// appendCharacters drops a character that has no token, no byte tokens and no unknown token to stand for it.
func (b *bpe) appendCharacters(ids []int, word string) []int {
	afterUnknown := false
	for i, r := range word {
		end := i + utf8.RuneLen(r)
		token := word[i:end]
		if i > 0 {
			token = b.prefix + token
		}
		if end == len(word) {
			token += b.suffix
		}
		id, known := b.vocab[token]
		if known {
			ids = append(ids, id)
		} else if ids, known = b.appendBytes(ids, token); !known && b.unknown != none && (!afterUnknown || !b.fuseUnknown) {
			ids = append(ids, b.unknown)
		}
		afterUnknown = !known
	}
	return ids
}

func (b *bpe) appendBytes(ids []int, token string) ([]int, bool) {
	for i := range len(token) {
		if b.byteIDs[token[i]] == none {
			return ids[:len(ids)-i], false
		}
		ids = append(ids, b.byteIDs[token[i]])
	}
	return ids, true
}

// mergeAll merges in place and returns the new length. A linked list and a heap make it O(n log n), which matters
// because a SentencePiece vocabulary sees the whole text as one word.
func (b *bpe) mergeAll(ids []int) int {
	type link struct{ prev, next int }
	var shortLinks [32]link
	var shortQueue [64]uint64
	links, queue := shortLinks[:0], minHeap(shortQueue[:0])
	for i := range ids {
		links = append(links, link{i - 1, i + 1})
	}
	mergeAt := func(i int) (merge, bool) {
		if i < 0 || ids[i] == none || links[i].next == len(ids) {
			return merge{}, false
		}
		m, ok := b.merges[pair{int32(ids[i]), int32(ids[links[i].next])}]
		return m, ok
	}
	offer := func(queue minHeap, i int) minHeap {
		if m, ok := mergeAt(i); ok {
			return queue.push(uint64(m.rank)<<32 | uint64(i))
		}
		return queue
	}
	for i := range ids {
		queue = offer(queue, i)
	}
	for len(queue) > 0 {
		rank, i := int32(queue[0]>>32), int(uint32(queue[0]))
		queue = queue.pop()
		m, ok := mergeAt(i)
		if !ok || m.rank != rank {
			continue // an earlier merge took one of the two
		}
		right := links[i].next
		ids[i], ids[right] = int(m.id), none
		if links[i].next = links[right].next; links[i].next < len(ids) {
			links[links[i].next].prev = i
		}
		queue = offer(offer(queue, links[i].prev), i)
	}
	n := 0
	for i := 0; i < len(ids); i = links[i].next {
		ids[n] = ids[i]
		n++
	}
	return n
}

// minHeap is a binary heap; container/heap would allocate for each element.
type minHeap []uint64

func (h minHeap) push(x uint64) minHeap {
	h = append(h, x)
	for i := len(h) - 1; i > 0 && h[i] < h[(i-1)/2]; i = (i - 1) / 2 {
		h[i], h[(i-1)/2] = h[(i-1)/2], h[i]
	}
	return h
}

func (h minHeap) pop() minHeap {
	h[0] = h[len(h)-1]
	h = h[:len(h)-1]
	for i, child := 0, 1; child < len(h); i, child = child, 2*child+1 {
		if child+1 < len(h) && h[child+1] < h[child] {
			child++
		}
		if h[i] <= h[child] {
			break
		}
		h[i], h[child] = h[child], h[i]
	}
	return h
}
