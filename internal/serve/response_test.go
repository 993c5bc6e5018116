package serve

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

type deadlineRecorder struct{ *httptest.ResponseRecorder }

func (deadlineRecorder) SetWriteDeadline(time.Time) error { return nil }

func TestAStreamThatHoldsItsOutputBackSendsComments(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := deadlineRecorder{httptest.NewRecorder()}
		c := &Call{ResponseWriter: w, server: new(Server), control: http.NewResponseController(w)}
		err := c.StartEvents()
		for second := 1; second <= 40 && err == nil; second++ {
			if time.Sleep(time.Second); second == 10 {
				c.TextEvent("a")
			}
			err = c.Flush()
		}
		if got := w.Body.String(); err != nil || got != "data: a\n\n: keep-alive\n\n" {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
