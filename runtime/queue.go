package runtime

import (
	"context"
	"fmt"
	"slices"

	"github.com/vkquant/vkquant/internal/ir"
	"github.com/vkquant/vkquant/tensor"
)

// follows reports whether a run can follow the one that was started last. If not, nothing may be compiled for it,
// since that could close the program whose run is still to be read.
func (s *Session) follows(inputs, outputs map[string]*tensor.Tensor) bool {
	return slices.Contains(s.programs, s.started) && s.serves(s.started, inputs, outputs)
}

func (s *Session) start(ctx context.Context, p *program, q *ir.Queue) error {
	err := p.Program.(ir.Starter).Start(ctx, &p.call, q.Feedback, q.Follows)
	if err == nil {
		s.started, q.Waiter = p, waiter{s}
	}
	return err
}

// waiter keeps Wait out of a Session's methods.
type waiter struct{ session *Session }

func (w waiter) Wait() error {
	s := w.session
	return s.use(context.Background(), func() error {
		if !slices.Contains(s.programs, s.started) {
			return fmt.Errorf("the program of a started run is %w", ErrClosed)
		}
		return s.started.Program.(ir.Starter).Wait()
	})
}
