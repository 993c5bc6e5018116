package cpu

import (
	"cmp"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

type collective struct {
	*op.Collective
	m       *machine
	out, in *value
}

func (m *machine) newCollective(o *op.Collective) *collective {
	absent := &value{}
	return &collective{o, m, cmp.Or(m.values[o.Out], absent), cmp.Or(m.values[o.In], absent)}
}

func (c *collective) name() string { return c.Kind.String() }

func (c *collective) run() {
	if c.m.linkErr == nil {
		c.m.linkErr = c.m.host.Run(c.Collective, kernel.View[byte](c.out.numbers), kernel.View[byte](c.in.numbers), c.rows())
	}
}

func (c *collective) rows() (rows [op.RowSets]int) {
	for set := range rows {
		rows[set] = c.m.pass.count(op.RowSet(set))
	}
	return rows
}

func (c *collective) cost() (bytes, flops int) {
	for peer := range c.Ranks {
		sent, received := c.Regions(c.m.pass.placement, peer, c.rows())
		bytes += 4 * (sent.Size() + received.Size())
	}
	return bytes, 0
}
