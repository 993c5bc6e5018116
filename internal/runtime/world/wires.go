package world

import (
	"context"

	"github.com/aloft/aloft/internal/op"
)

// wires connects the ranks of one process, for host collectives. It is indexed by [from][to].
type wires [][]wire

// wire passes the sender's buffer to the receiver, which copies it and then acknowledges.
type wire struct {
	offered chan []byte
	taken   chan struct{}
}

func newWires(ranks int) wires {
	all := make(wires, ranks)
	for from := range all {
		for range ranks {
			all[from] = append(all[from], wire{make(chan []byte, 1), make(chan struct{}, 1)})
		}
	}
	return all
}

// wiredLink is one rank's op.Link.
type wiredLink struct {
	ctx   context.Context
	wires wires
	rank  int
}

func (l *wiredLink) Context() context.Context { return l.ctx }

func (l *wiredLink) Exchange(sends, receives []op.Message) error {
	if err := context.Cause(l.ctx); err != nil {
		return err
	}
	for _, m := range sends {
		l.wires[l.rank][m.Rank].offered <- m.Data
	}
	for _, m := range receives {
		w := l.wires[m.Rank][l.rank]
		data, err := await(l.ctx, w.offered)
		if err != nil {
			return err
		}
		copy(m.Data, data)
		w.taken <- struct{}{}
	}
	for _, m := range sends {
		if _, err := await(l.ctx, l.wires[l.rank][m.Rank].taken); err != nil {
			return err
		}
	}
	return nil
}

// await receives from c, unless the world fails first.
func await[T any](ctx context.Context, c <-chan T) (value T, err error) {
	select {
	case value = <-c:
		return value, nil
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}
