package server

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/belay-go/belay/node/memory"
)

// memoryOwnerHeader is how an operator names whose memory a store route is to serve.
const memoryOwnerHeader = "X-Memory-Owner"

type space = memory.Space[json.RawMessage]

// onMemory finds the caller's memory, which the nodes of its threads share, for fn.
func (s *Server) onMemory(fn func(*request, space) (any, error)) route {
	return func(r *request) (any, error) {
		if err := r.needIdentity("use the store"); err != nil {
			return nil, err
		}
		owner := cmp.Or(r.Header.Get(memoryOwnerHeader), r.Owner)
		if owner != r.Owner && !r.Operator {
			return nil, r.needOperator("use another owner's memory")
		}
		top := memory.New[json.RawMessage](s.store)
		if owner != "" {
			top = top.For(owner)
		}
		if s.cfg.Embedder != nil {
			top = top.WithEmbedder(s.cfg.Embedder)
		}
		return fn(r, top)
	}
}

type itemBody struct {
	Namespace []string        `json:"namespace"`
	Key       string          `json:"key"`
	Value     json.RawMessage `json:"value"`
	Index     json.RawMessage `json:"index"` // false, or the fields to embed
	TTL       float64         `json:"ttl"`   // in minutes
}

const maxTTL = 100 * 365 * 24 * 60

func putItem(r *request, top space) (any, error) {
	var body itemBody
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	switch {
	case len(body.Value) == 0 || body.Value[0] != '{':
		return nil, invalid("value must be an object")
	case body.TTL < 0 || body.TTL > maxTTL:
		return nil, invalid("ttl must be from 0 to %d minutes", maxTTL)
	case slices.ContainsFunc(body.Namespace, func(label string) bool { return strings.Contains(label, ".") }):
		return nil, invalid("a namespace's labels cannot contain dots")
	}
	opts := []memory.PutOption{memory.Lifetime(time.Duration(body.TTL * float64(time.Minute)))}
	switch string(body.Index) {
	case "", "null", "true":
	case "false":
		opts = append(opts, memory.Index())
	default:
		var indexed []string
		if err := json.Unmarshal(body.Index, &indexed); err != nil {
			return nil, malformed("index", err)
		}
		opts = append(opts, memory.Index(indexed...))
	}
	return noContent{}, top.In(body.Namespace...).Put(r.Context(), body.Key, body.Value, opts...)
}

func getItem(r *request, top space) (any, error) {
	var namespace []string
	if joined := r.URL.Query().Get("namespace"); joined != "" {
		namespace = strings.Split(joined, ".")
	}
	item, err := top.In(namespace...).Get(r.Context(), r.URL.Query().Get("key"))
	if errors.Is(err, memory.ErrNotFound) {
		return json.RawMessage("null"), nil
	}
	item.Namespace = orEmpty(item.Namespace)
	return item, err
}

func deleteItem(r *request, top space) (any, error) {
	var body itemBody
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	return noContent{}, top.In(body.Namespace...).Delete(r.Context(), body.Key)
}

func (s *Server) searchItems(r *request, top space) (any, error) {
	var body struct {
		page
		Prefix []string                   `json:"namespace_prefix"`
		Filter map[string]json.RawMessage `json:"filter"`
		Query  string                     `json:"query"`
	}
	if err := cmp.Or(r.decode(&body), body.check()); err != nil {
		return nil, err
	}
	if body.Query != "" && s.cfg.Embedder == nil {
		return nil, unsupported("searching by meaning")
	}
	q := memory.Query{Text: body.Query, Filter: memory.Filter{}, Limit: body.Limit, Offset: body.Offset}
	for name, test := range body.Filter {
		q.Filter[name] = test
	}
	items, err := top.In(body.Prefix...).Search(r.Context(), q)
	for i := range items {
		items[i].Namespace = orEmpty(items[i].Namespace)
	}
	return object{"items": orEmpty(items)}, err
}

func listNamespaces(r *request, top space) (any, error) {
	var body struct {
		page
		Prefix   []string `json:"prefix"`
		Suffix   []string `json:"suffix"`
		MaxDepth int      `json:"max_depth"`
	}
	if err := cmp.Or(r.decode(&body), body.check()); err != nil {
		return nil, err
	}
	found, err := top.In(body.Prefix...).Namespaces(r.Context(),
		memory.Listing{Suffix: body.Suffix, MaxDepth: body.MaxDepth, Limit: body.Limit, Offset: body.Offset})
	for i := range found {
		found[i] = orEmpty(found[i])
	}
	return object{"namespaces": orEmpty(found)}, err
}

// orEmpty returns a slice that JSON does not write as null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
