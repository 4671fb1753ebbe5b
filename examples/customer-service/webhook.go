package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/examples/customer-service/shop"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/node"
)

// What the model reads after a refund's receipt.
const (
	bankSettled = "\nThe bank has settled it."
	bankSilent  = "\nThe bank has not confirmed it yet."
)

// onSettled takes the shop's "refund settled" webhook. A signal is kept until the run
// awaits it, and its request id drops a repeat.
func onSettled(threads *graph.Threads) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var refund shop.Refund
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&refund); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		err := threads.Signal(r.Context(), refund.Case, "settled:"+refund.OrderID, refund, graph.RequestID(refund.Key))
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}
}

// awaitBank holds back a refund's result until the webhook has come, or is overdue.
func (d desk) awaitBank(ctx context.Context, call llm.ToolCall, next node.ToolFunc) (llm.Message, error) {
	result, err := next(ctx, call)
	if err != nil || call.Name != "refund" || result.IsError {
		return result, err
	}
	order := parse[shop.Refund](result.Content).OrderID
	_, err = graph.Await[shop.Refund](ctx, "settled:"+order, graph.Expires(d.bankTimeout))
	if errors.Is(err, graph.ErrExpired) {
		result.Content += bankSilent
		return result, nil
	}
	result.Content += bankSettled
	return result, err
}

// subscribe serves the webhook on loopback. One that others can reach must check a signature.
func subscribe(s *shop.Shop, store checkpoint.Store) (stop func()) {
	receiver := httptest.NewServer(onSettled(graph.Open(store)))
	s.SetWebhook(receiver.URL)
	return receiver.Close
}
