package sched

import "container/list"

// queue holds the waiting requests, highest priority first and FIFO within a priority. No operation's cost
// depends on its length.
type queue struct {
	levels [levels]list.List
}

const levels = 2*MaxPriority + 1

func levelOf(r *Request) int { return MaxPriority - r.priority }

func (q *queue) pushBack(r *Request)  { r.queued = q.levels[levelOf(r)].PushBack(r) }
func (q *queue) pushFront(r *Request) { r.queued = q.levels[levelOf(r)].PushFront(r) }

// remove takes a request out, and queues the next request of its list that has not been stopped.
func (q *queue) remove(r *Request) {
	if r.follows {
		return
	}
	q.levels[levelOf(r)].Remove(r.queued)
	next := r.follower
	r.queued, r.follower = nil, nil
	for next != nil && len(next.live) == 0 {
		next = next.follower
	}
	if next != nil {
		next.follows = false
		q.pushBack(next)
	}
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
