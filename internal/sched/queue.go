package sched

import "container/list"

// queue holds the waiting requests by falling priority, and in order within one. No operation
// depends on its length.
type queue struct {
	levels [2*MaxPriority + 1]list.List
}

func levelOf(r *Request) int { return MaxPriority - r.priority }

func (q *queue) pushBack(r *Request)  { r.queued = q.levels[levelOf(r)].PushBack(r) }
func (q *queue) pushFront(r *Request) { r.queued = q.levels[levelOf(r)].PushFront(r) }

func (q *queue) remove(r *Request) {
	q.levels[levelOf(r)].Remove(r.queued)
	r.queued = nil
}

// first and after return nil at the end of the queue.
func (q *queue) first() *Request { return q.firstFrom(0) }

func (q *queue) after(r *Request) *Request {
	if next := r.queued.Next(); next != nil {
		return next.Value.(*Request)
	}
	return q.firstFrom(levelOf(r) + 1)
}

func (q *queue) firstFrom(level int) *Request {
	for ; level < len(q.levels); level++ {
		if front := q.levels[level].Front(); front != nil {
			return front.Value.(*Request)
		}
	}
	return nil
}
