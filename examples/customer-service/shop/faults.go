package shop

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
)

// Route is one of the shop's endpoints.
type Route string

// The routes.
const (
	Orders      Route = "order"
	Shipments   Route = "shipment"
	Search      Route = "search"
	Refunds     Route = "refund"
	RefundCheck Route = "check"
	Tickets     Route = "ticket"
	Emails      Route = "email"
	Webhook     Route = "webhook" // from the shop to its caller
)

// Fault is a way for one request to go wrong.
type Fault string

// The faults. A caller cannot tell the last four apart by what it receives.
const (
	Unavailable Fault = "503"  // do nothing, and answer 503
	Drop        Fault = "drop" // do nothing, and cut the connection
	Hang        Fault = "hang" // do nothing, and never answer
	LoseReply   Fault = "lose" // do the work, and cut the connection
	HoldReply   Fault = "hold" // do the work, and never answer
)

// The faults of the Webhook, beside Drop.
const (
	Late  Fault = "late"
	Twice Fault = "twice"
)

// Fail makes the route's next requests go wrong, one for each fault.
func (s *Shop) Fail(route Route, faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[route] = append(s.faults[route], faults...)
}

// ParseFaults reads a route and its faults, as in "search=hang,503".
func ParseFaults(spec string) (route Route, faults []Fault, err error) {
	routes := []Route{Orders, Shipments, Search, Refunds, RefundCheck, Tickets, Emails, Webhook}
	kinds := []Fault{Unavailable, Drop, Hang, LoseReply, HoldReply}
	words := strings.FieldsFunc(strings.ToLower(spec), func(r rune) bool { return strings.ContainsRune("=, ", r) })
	if len(words) < 2 || !slices.Contains(routes, Route(words[0])) {
		return "", nil, fmt.Errorf("want one of the routes %v and faults from %v, as in refund=lose", routes, kinds)
	}
	if Route(words[0]) == Webhook {
		kinds = []Fault{Drop, Late, Twice}
	}
	for _, word := range words[1:] {
		if !slices.Contains(kinds, Fault(word)) {
			return "", nil, fmt.Errorf("%q is not one of the faults %v", word, kinds)
		}
		faults = append(faults, Fault(word))
	}
	return Route(words[0]), faults, nil
}

// Requests returns how many requests the route has received, failed ones included.
func (s *Shop) Requests(route Route) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.requests[route]
}

// Holding signals that the work of a HoldReply request is done.
func (s *Shop) Holding() <-chan struct{} { return s.holding }

// arrive counts a request, and returns its fault, if it has one.
func (s *Shop) arrive(route Route) (fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[route]++
	if next := s.faults[route]; len(next) > 0 {
		fault, s.faults[route] = next[0], next[1:]
	}
	return fault
}

func (s *Shop) faulty(route Route, serve http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		fault := s.arrive(route)
		switch fault {
		case "":
			serve(w, r)
			return
		case Unavailable:
			http.Error(w, "the shop is busy", http.StatusServiceUnavailable)
			return
		case LoseReply:
			serve(httptest.NewRecorder(), r)
		case HoldReply:
			serve(httptest.NewRecorder(), r)
			select {
			case s.holding <- struct{}{}:
			default:
			}
		}
		if fault == Hang || fault == HoldReply {
			_, _ = io.Copy(io.Discard, r.Body) // only then is a closed connection noticed
			<-r.Context().Done()
		}
		panic(http.ErrAbortHandler)
	}
}
