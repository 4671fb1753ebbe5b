package server

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/belay-go/belay/checkpoint"
)

// Caller is who made a request.
type Caller struct {
	// Owner names whose threads and memory the caller reaches, and labels the
	// threads that it makes. Only an operator may have none.
	Owner string
	// Operator reaches every thread and all of its state, answers any question,
	// edits state, forks past effects and resolves them.
	Operator bool

	anonymous bool // it has Config.Key and no other identity
}

func (s *Server) configureKeys() error {
	for _, key := range []*string{&s.cfg.Key, &s.cfg.OperatorKey} {
		trimmed := strings.TrimSpace(*key)
		if trimmed == "" && *key != "" {
			return errors.New("a key is blank")
		}
		*key = trimmed
	}
	if s.cfg.Key != "" && s.cfg.Key == s.cfg.OperatorKey {
		return errors.New("the Key and the OperatorKey are the same, which would make every caller an operator")
	}
	return nil
}

func presentedKey(r *http.Request) string {
	if key := r.Header.Get("X-Api-Key"); key != "" {
		return key
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

func sameKey(presented, key string) bool {
	a, b := sha256.Sum256([]byte(presented)), sha256.Sum256([]byte(key))
	return key != "" && subtle.ConstantTimeCompare(a[:], b[:]) == 1
}

func (s *Server) identify(r *http.Request) (Caller, error) {
	key := presentedKey(r)
	switch {
	case sameKey(key, s.cfg.OperatorKey):
		return Caller{Operator: true}, nil
	case (s.cfg.Key != "" || s.cfg.Identify == nil) && !sameKey(key, s.cfg.Key):
		return Caller{}, refuse(http.StatusUnauthorized, "a valid key is needed, in x-api-key or as a bearer token")
	case s.cfg.Identify == nil:
		return Caller{Owner: keyOwner, anonymous: true}, nil
	case key == "" && s.sites.Check(r) != nil: // a browser sends cookies on any site's behalf
		return Caller{}, refuse(http.StatusForbidden, "requests from other sites are not allowed")
	}
	who, err := s.cfg.Identify(r)
	if err != nil || who.Owner == "" && !who.Operator {
		return Caller{}, refuse(http.StatusUnauthorized, "the caller could not be identified")
	}
	if who.Owner != "" && !isName(who.Owner, checkpoint.MaxID) {
		return Caller{}, fmt.Errorf("the owner from Identify is over %d bytes or is not plain text", checkpoint.MaxID)
	}
	return who, nil
}

func isName(s string, limit int) bool {
	return s != "" && len(s) <= limit && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

// needOperator refuses a chat caller.
func (c Caller) needOperator(action string) error {
	if c.Operator {
		return nil
	}
	return refuse(http.StatusForbidden, "only an operator may %s", action)
}

func (s *Server) configureOrigins() error {
	s.sites, s.cfg.Origins = http.NewCrossOriginProtection(), slices.Clone(s.cfg.Origins)
	for i, origin := range s.cfg.Origins {
		s.cfg.Origins[i] = strings.ToLower(strings.TrimSuffix(strings.TrimSpace(origin), "/"))
		if err := s.sites.AddTrustedOrigin(s.cfg.Origins[i]); err != nil {
			return err
		}
	}
	return nil
}

// crossOrigin lets the configured origins read the reply, and reports whether it
// has answered a preflight request.
func (s *Server) crossOrigin(w http.ResponseWriter, r *http.Request) (answered bool) {
	if len(s.cfg.Origins) == 0 {
		return false
	}
	h, origin := w.Header(), r.Header.Get("Origin")
	h.Add("Vary", "Origin")
	if !slices.Contains(s.cfg.Origins, origin) {
		return false
	}
	h.Set("Access-Control-Allow-Origin", origin)
	h.Set("Access-Control-Allow-Credentials", "true")
	h.Set("Access-Control-Expose-Headers", "Content-Location, Location, Retry-After, X-Pagination-Total, X-Pagination-Next")
	if r.Method != http.MethodOptions {
		return false
	}
	h.Set("Access-Control-Allow-Methods", "GET, POST, PUT, PATCH, DELETE")
	h.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	h.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return true
}
