package server

import "net/http"

// A route answers a request from a known caller. It returns the value to send as
// JSON, or nil if it has written the reply itself.
type route func(*request) (any, error)

// onThread finds the thread in the path, if the caller may see it, for fn.
func (s *Server) onThread(fn func(*request, *thread) (any, error)) route {
	return func(r *request) (any, error) {
		t, err := s.findThread(r.Context(), r.Caller, r.PathValue("thread"))
		if err != nil {
			return nil, err
		}
		return fn(r, t)
	}
}

// onRun is onThread for a path that also names a run.
func (s *Server) onRun(fn func(*request, *thread, *run) (any, error)) route {
	return s.onThread(func(r *request, t *thread) (any, error) {
		found, err := s.findRun(r.Context(), t.id, canonical(r.PathValue("run")))
		if err != nil {
			return nil, err
		}
		if found.Erased {
			return nil, errNoRun
		}
		return fn(r, t, found)
	})
}

func (s *Server) table() map[string]route {
	return map[string]route{
		"POST /assistants/search":             s.searchAssistants,
		"GET /assistants/{assistant}":         s.onAssistant(s.viewAssistant),
		"GET /assistants/{assistant}/graph":   s.onAssistant(viewGraph),
		"GET /assistants/{assistant}/schemas": s.onAssistant(viewSchemas),

		"POST /threads":                            s.createThread,
		"POST /threads/search":                     s.searchThreads,
		"GET /threads/{thread}":                    s.onThread(s.getThread),
		"DELETE /threads/{thread}":                 s.onThread(s.deleteThread),
		"GET /threads/{thread}/state":              s.onThread(s.getState),
		"GET /threads/{thread}/state/{checkpoint}": s.onThread(s.getState),
		"POST /threads/{thread}/state/checkpoint":  s.onThread(s.getState),
		"POST /threads/{thread}/state":             s.onThread(s.updateState),
		"POST /threads/{thread}/history":           s.onThread(s.getHistory),

		"GET /threads/{thread}/effects":                s.onThread(s.listEffects),
		"POST /threads/{thread}/effects/{key}/resolve": s.onThread(s.resolveEffect),

		"POST /runs":                               s.startRun(inBackground),
		"POST /runs/wait":                          s.startRun(awaited),
		"POST /runs/stream":                        s.startRun(streamed),
		"POST /threads/{thread}/runs":              s.startRun(inBackground),
		"POST /threads/{thread}/runs/wait":         s.startRun(awaited),
		"POST /threads/{thread}/runs/stream":       s.startRun(streamed),
		"GET /threads/{thread}/runs":               s.onThread(s.listRuns),
		"GET /threads/{thread}/runs/{run}":         s.onRun(s.getRun),
		"GET /threads/{thread}/runs/{run}/join":    s.join(awaited),
		"GET /threads/{thread}/runs/{run}/stream":  s.join(streamed),
		"POST /threads/{thread}/runs/{run}/cancel": s.onRun(s.cancelRun),

		"PUT /store/items":         s.onMemory(putItem),
		"GET /store/items":         s.onMemory(getItem),
		"DELETE /store/items":      s.onMemory(deleteItem),
		"POST /store/items/search": s.onMemory(s.searchItems),
		"POST /store/namespaces":   s.onMemory(listNamespaces),
	}
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /ok", func(w http.ResponseWriter, _ *http.Request) {
		if s.ctx.Err() != nil {
			writeJSON(w, http.StatusServiceUnavailable, object{"ok": false})
			return
		}
		writeJSON(w, http.StatusOK, object{"ok": true})
	})
	mux.HandleFunc("GET /info", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, object{"version": "belay", "flags": object{"assistants": true, "crons": false, "langsmith": false}})
	})
	for pattern, fn := range s.table() {
		mux.Handle(pattern, s.serve(fn))
	}
	mux.Handle("/", s.serve(func(r *request) (any, error) {
		return nil, refuse(http.StatusNotFound, "%s %q is not supported by this server", r.Method, clip(r.URL.Path))
	}))
	return mux
}

func (s *Server) serve(fn route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, raw *http.Request) {
		r := &request{Request: raw, w: w}
		var result any
		var err error
		if s.ctx.Err() != nil {
			err = errClosing
		} else if r.Caller, err = s.identify(raw); err == nil {
			if err = r.readBody(s.cfg.MaxBody); err == nil {
				result, err = fn(r)
			}
		}
		s.reply(r, result, err)
	})
}
