package tokenizer

import (
	"errors"
	"strconv"
	"strings"
	"unicode/utf8"
)

// sink takes tokens one by one, and then the end of the text.
type sink struct {
	put func(token string)
	end func()
}

// decoder makes one stage of a Stream, with fresh state, that feeds next.
type decoder func(next sink) sink

// decoderChain collects stages. The tokenizers library defines decoders on lists of tokens, and Fuse and ByteLevel
// join the list into one. A stream cannot wait for that, so the stages after them are told to expect chunks of a token.
type decoderChain struct {
	stages []decoder
	fused  bool
}

func newDecoders(c *component) ([]decoder, error) {
	if c == nil {
		return []decoder{firstAndRest(func(s string) string { return s }, func(s string) string { return " " + s })}, nil
	}
	var d decoderChain
	err := d.add(c)
	return d.stages, err
}

func (d *decoderChain) add(c *component) error {
	if c == nil {
		return nil
	}
	switch c.Type {
	case "Sequence":
		for _, part := range c.Decoders {
			if err := d.add(part); err != nil {
				return err
			}
		}
	case "Fuse":
		d.fused = true
	case "ByteLevel":
		d.onTokens(byteLevelDecoder)
		d.fused = true
	case "ByteFallback":
		d.onTokens(byteFallbackDecoder)
	case "BPEDecoder":
		d.onTokens(suffixDecoder(c.Suffix))
	case "WordPiece":
		d.onTokens(wordPieceDecoder(c))
	case "Strip":
		if utf8.RuneCountInString(c.Content) != 1 {
			return errors.New("a Strip decoder's content should be one character")
		}
		d.stages = append(d.stages, stripDecoder(c, d.fused))
	case "Replace":
		replace, err := newReplacer(c)
		if err != nil {
			return err
		}
		if utf8.RuneCountInString(c.Pattern.String) == 1 { // no match can span two chunks
			d.stages = append(d.stages, firstAndRest(replace, replace))
		} else {
			d.onTokens(firstAndRest(replace, replace))
		}
	case "Metaspace":
		scheme, err := metaspaceScheme(c)
		if err != nil {
			return err
		}
		rest := strings.NewReplacer(c.Replacement, " ").Replace
		first := strings.NewReplacer(c.Replacement, "").Replace
		if scheme == "never" {
			first = rest
		}
		d.onTokens(firstAndRest(first, rest))
	default:
		return unsupported("decoder", c.Type)
	}
	return nil
}

// onTokens adds a stage that needs whole tokens.
func (d *decoderChain) onTokens(stage decoder) {
	if d.fused {
		d.stages = append(d.stages, gather)
	}
	d.stages = append(d.stages, stage)
}

func gather(next sink) sink {
	var all strings.Builder
	return sink{func(chunk string) { all.WriteString(chunk) }, func() { next.put(all.String()); next.end() }}
}

// firstAndRest rewrites the first token with one function and the others with another.
func firstAndRest(first, rest func(string) string) decoder {
	return func(next sink) sink {
		rewrite := first
		return sink{func(token string) { next.put(rewrite(token)); rewrite = rest }, next.end}
	}
}

// suffixDecoder turns the end-of-word suffix into a space, except in the last token.
func suffixDecoder(suffix string) decoder {
	return func(next sink) sink {
		held := ""
		release := func(space string) {
			if held != "" {
				next.put(strings.ReplaceAll(held, suffix, space))
			}
		}
		return sink{func(token string) { release(" "); held = token }, func() { release(""); next.end() }}
	}
}

// stripDecoder removes up to Start copies of Content from the start of each token, and Stop from its end.
func stripDecoder(c *component, fused bool) decoder {
	return func(next sink) sink {
		left, held := c.Start, ""
		return sink{func(text string) {
			if !fused {
				left, held = c.Start, ""
			}
			for ; left > 0 && strings.HasPrefix(text, c.Content); left-- {
				text = text[len(c.Content):]
			}
			if text != "" {
				left = 0
			}
			text = held + text
			end := len(text)
			for n := 0; n < c.Stop && strings.HasSuffix(text[:end], c.Content); n++ {
				end -= len(c.Content)
			}
			held = text[end:]
			next.put(text[:end])
		}, next.end}
	}
}

func byteLevelDecoder(next sink) sink {
	var pending string
	release := func(final bool) {
		var text string
		text, pending = wholeCharacters(pending, final, false)
		next.put(text)
	}
	return sink{func(token string) { pending += unspellBytes(token); release(false) }, func() { release(true); next.end() }}
}

// byteFallbackDecoder turns <0xNN> tokens into characters. Where a run of them holds an invalid byte, the tokenizers
// library replaces the whole run; we keep its valid characters, which a stream has already given out.
func byteFallbackDecoder(next sink) sink {
	var pending string
	release := func(final bool) {
		var text string
		if text, pending = wholeCharacters(pending, final, true); text != "" {
			next.put(text)
		}
	}
	return sink{func(token string) {
		if len(token) == len("<0x00>") && strings.HasPrefix(token, "<0x") && token[5] == '>' {
			if b, err := strconv.ParseUint(token[3:5], 16, 8); err == nil {
				pending += string([]byte{byte(b)})
				release(false)
				return
			}
		}
		release(true)
		next.put(token)
	}, func() { release(true); next.end() }}
}

// wholeCharacters splits bytes into valid text and, unless final, the start of an unfinished character.
// A broken character becomes one U+FFFD, or one for each of its bytes.
func wholeCharacters(bytes string, final, perByte bool) (text, rest string) {
	var out strings.Builder
	for bytes != "" && (final || utf8.FullRuneInString(bytes)) {
		r, n := utf8.DecodeRuneInString(bytes)
		if r == utf8.RuneError && n == 1 && !perByte {
			for n < len(bytes) && !utf8.FullRuneInString(bytes[:n+1]) {
				n++
			}
		}
		out.WriteRune(r)
		bytes = bytes[n:]
	}
	return out.String(), bytes
}
