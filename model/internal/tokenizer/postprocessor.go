package tokenizer

import (
	"errors"
	"fmt"
	"slices"
)

// frame is all that a post-processor does to the ids of a single text: it puts special tokens round them.
type frame struct{ before, after []int }

func (f *frame) add(c *component, vocabSize int) (err error) {
	if c == nil {
		return nil
	}
	var outer frame
	switch c.Type {
	case "ByteLevel": // it changes only offsets
	case "Sequence":
		for _, part := range c.Processors {
			if err := f.add(part, vocabSize); err != nil {
				return err
			}
		}
	case "TemplateProcessing":
		if outer, err = templateFrame(c); err != nil {
			return err
		}
	case "BertProcessing", "RobertaProcessing":
		cls, hasCLS := c.CLS[1].(float64)
		sep, hasSEP := c.SEP[1].(float64)
		if !hasCLS || !hasSEP {
			return errors.New(`the post_processor needs "cls" and "sep", each a token and its id`)
		}
		outer = frame{[]int{int(cls)}, []int{int(sep)}}
	default:
		return unsupported("post_processor", c.Type)
	}
	for _, id := range slices.Concat(outer.before, outer.after) {
		if id < 0 || id >= vocabSize {
			return fmt.Errorf("the post_processor adds the id %d, but the vocabulary has %d tokens", id, vocabSize)
		}
	}
	*f = frame{slices.Concat(outer.before, f.before), slices.Concat(f.after, outer.after)}
	return nil
}

func templateFrame(c *component) (f frame, err error) {
	side, sequences := &f.before, 0
	for _, item := range c.Single {
		if item.Sequence != nil {
			side = &f.after
			sequences++
		} else if item.SpecialToken != nil {
			token, ok := c.SpecialTokens[item.SpecialToken.ID]
			if !ok {
				return f, fmt.Errorf(`key "post_processor.special_tokens" lacks %q`, item.SpecialToken.ID)
			}
			*side = append(*side, token.IDs...)
		}
	}
	if sequences != 1 {
		return f, errors.New(`key "post_processor.single" should hold the text exactly once`)
	}
	return f, nil
}
