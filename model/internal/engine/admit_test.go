package engine

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/vkquant/vkquant/internal/ir"
)

func TestScoringAndRepliesTakeTurnsInAFullPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := New(&hasher{}, Config{Chunk: 64, MaxPool: 4 * ir.PageSize})
		admit := func(ctx context.Context, tokens int, want error) *Sequence {
			s, err := e.Admit(ctx, tokens)
			if !errors.Is(err, want) {
				t.Errorf("%d tokens gave %v, want %v", tokens, err, want)
			}
			return s
		}
		admit(t.Context(), 65, ir.ErrOutOfMemory)

		reply := openReader(t, e, from(7, 40), 3)
		reply.read(t, 1)
		first := admit(t.Context(), 64, nil)
		admitted := make(chan *Sequence, 1)
		impatient, leave := context.WithCancel(t.Context())
		go admit(impatient, 64, context.Canceled)
		go func() { admitted <- admit(t.Context(), 64, nil) }()
		synctest.Wait()
		leave()
		if synctest.Wait(); len(admitted) > 0 {
			t.Fatal("the pool had room for both")
		}
		first.Close()
		second := <-admitted

		go reply.read(t, 2)
		synctest.Wait() // which would never return if the reply spun
		feed(t, second, count(64))
		second.Close()
		if synctest.Wait(); len(reply.said) != 43 {
			t.Errorf("the reply that waited said %v", reply.said)
		}
		atRest(t, e)
	})
}
