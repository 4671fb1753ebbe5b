package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/belay-go/belay/examples/customer-service/shop"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/llmtest"
)

// standIn takes the place of a language model, so that the example needs no key.
// It follows script, and streams at a pace that can be watched.
type standIn struct {
	*llmtest.Model
	pace time.Duration // between words
}

const (
	defaultPace = 15 * time.Millisecond
	tourPace    = 8 * time.Millisecond
)

func newStandIn(pace time.Duration) standIn {
	return standIn{&llmtest.Model{Script: script, Forget: true}, pace}
}

func (m standIn) Generate(ctx context.Context, req llm.Request) (llm.Response, error) {
	if emit := req.OnDelta; emit != nil {
		req.OnDelta = func(d llm.Delta) {
			select {
			case <-time.After(m.pace):
				emit(d)
			case <-ctx.Done():
			}
		}
	}
	resp, err := m.Model.Generate(ctx, req)
	return resp, cmp.Or(err, context.Cause(ctx))
}

// turn is one thing that the customer has asked for, and what has been done about it.
type turn struct {
	messages []llm.Message
	said     string
	facts    Facts
	results  map[string]string // of its tool calls, by tool
	failed   *llm.Message
}

// script matches keywords. It depends on the request alone, so a restart changes nothing.
func script(req llm.Request) llmtest.Reply {
	var open []*turn // a message and its postscripts, which are seen to in order
	var facts Facts
	var said, lastOrder, lastReply string
	current := &turn{results: map[string]string{}}
	for _, m := range req.Messages {
		switch m.Role {
		case llm.RoleSystem:
			_, text, _ := strings.Cut(m.Text(), factsHeading)
			facts = parse[Facts](text)
		case llm.RoleUser:
			text, added := strings.CutPrefix(m.Text(), postscript)
			said = complete(plain(text), said, lastReply, lastOrder, added)
			if ids := ordersIn(said); len(ids) == 1 {
				lastOrder = ids[0]
			}
			if !added {
				open = nil
			} else if negation.MatchString(said) { // the customer has thought better of it
				open = slices.DeleteFunc(open, func(t *turn) bool { return t.unfinished() && t.results["refund"] == "" })
			}
			open = append(open, &turn{messages: req.Messages, said: said, facts: facts, results: map[string]string{}})
		case llm.RoleAssistant:
			lastReply = m.Text()
			if len(m.ToolCalls) == 0 {
				open = nil
			} else if i := slices.IndexFunc(open, (*turn).unfinished); i >= 0 {
				current = open[i]
			}
		case llm.RoleTool:
			current.results[m.ToolName] = m.Text()
			if m.IsError {
				current.failed = &m
			}
		}
	}
	var answers []string
	for _, t := range open {
		if t.unfinished() {
			return t.next()
		}
		answers = append(answers, t.next().Text)
	}
	return llmtest.Text(strings.Join(answers, " "))
}

func (t turn) unfinished() bool { return len(t.next().Calls) > 0 }

// complete spells out a message that leans on the ones before it, such as "refund it".
func complete(said, before, reply, lastOrder string, added bool) string {
	bare := bareOrder.FindStringSubmatch(said)
	switch asked := func(p phrase) bool { return reply == p.english || reply == p.chinese }; {
	case asked(whichOrder) && bare != nil:
		return orderMention.ReplaceAllString(before, "") + " order " + bare[1]
	case asked(whichKeyword) && intentOf(said) == unclear:
		return "search " + said
	case len(ordersIn(said)) == 0 && lastOrder != "" && (added || pronoun.MatchString(said)) && slices.Contains([]intent{track, refund, email}, intentOf(said)):
		return said + " order " + lastOrder
	}
	return said
}

func (t turn) next() llmtest.Reply {
	if t.failed != nil {
		return t.explain(*t.failed)
	}
	switch want := intentOf(t.said); want {
	case track, refund, email:
		return t.aboutOrder(want)
	case complain:
		if result, ok := t.results["open_ticket"]; ok {
			return t.say(ticketOpened, parse[shop.Ticket](result).ID)
		}
		return calls(call("open_ticket", ticketArgs{t.said}))
	case sum:
		if result, ok := t.results["calculate"]; ok {
			return t.say(sumIs, sumIn(t.said), result)
		}
		return calls(call("calculate", sumArgs{sumIn(t.said)}))
	case help:
		return t.search()
	case thanks:
		return t.say(welcome)
	}
	return t.say(abilities)
}

func (t turn) search() llmtest.Reply {
	result, ok := t.results["search_help"]
	if !ok {
		return calls(call("search_help", searchArgs{strings.Trim(searchFor.ReplaceAllString(t.said, "$1"), ` :?"'“”`)}))
	}
	if articles := parse[[]shop.Article](result); len(articles) > 0 {
		return llmtest.Text(t.either(articles[0].Text, articles[0].Chinese))
	}
	return t.say(noArticle)
}

func (t turn) aboutOrder(want intent) llmtest.Reply {
	ids := ordersIn(t.said)
	if len(ids) != 1 {
		return t.say(whichOrder)
	}
	if t.facts.OrderID != ids[0] { // a postscript may name another order
		t.facts = Facts{}
	}
	order := cmp.Or(parse[shop.Order](t.results["find_order"]), t.facts.Order)
	shipment := cmp.Or(parse[shop.Shipment](t.results["track_shipment"]), t.facts.Shipment)
	var missing []llm.ToolCall
	if order.ID == "" {
		missing = append(missing, call("find_order", orderArgs{ids[0]}))
	}
	if shipment.Status == "" && want == track {
		missing = append(missing, call("track_shipment", orderArgs{ids[0]}))
	}
	amount := order.Paid
	if m := dollars.FindStringSubmatch(t.said); m != nil {
		n, _ := strconv.ParseFloat(strings.ReplaceAll(m[1]+m[2], ",", ""), 64)
		amount = shop.Cents(math.Round(min(n, 1e6) * 100))
	}
	receipt, wasRefunded := t.results["refund"]
	_, wasEmailed := t.results["send_email"]

	switch {
	case len(missing) > 0:
		return calls(missing...)
	case want == refund && !wasRefunded && order.Refunded > 0:
		return t.say(alreadyRefunded, order.ID, order.Refunded)
	case want == refund && !wasRefunded:
		return calls(call("refund", refundArgs{order.ID, amount}))
	case asks(t.said, emailWord) && !wasEmailed:
		return calls(call("send_email", shop.Email{OrderID: order.ID, Subject: "Your receipt", Body: fmt.Sprintf("One %s, %v.", order.Item, order.Paid)}))
	}

	var sentences []string
	add := func(when bool, p phrase, args ...any) {
		if when {
			sentences = append(sentences, p.in(t.messages, args...))
		}
	}
	add(want == track, orderStatus, order.ID, t.word(order.Item), order.Paid, t.word(shipment.Status), shipment.Tracking)
	add(want == track && order.Refunded > 0, refundSoFar, order.Refunded)
	add(wasRefunded, refunded, cmp.Or(parse[shop.Refund](receipt).Amount, amount), order.ID)
	add(strings.HasSuffix(receipt, bankSettled), settled)
	add(strings.HasSuffix(receipt, bankSilent), notSettled)
	add(wasEmailed, emailed, order.ID)
	return llmtest.Text(strings.Join(sentences, " "))
}

// explain answers a failed call by the label that the tools node gave it.
func (t turn) explain(result llm.Message) llmtest.Reply {
	label, reason, _ := strings.Cut(result.Text(), ": ")
	switch {
	case label == "Unavailable":
		return t.say(outage)
	case label == "Rejected":
		return t.say(notApproved)
	case result.ToolName == "search_help":
		return t.say(whichKeyword)
	}
	reason, _, _ = strings.Cut(reason, "\n")
	return t.say(cannot, t.word(strings.TrimSuffix(reason, ".")))
}

func (t turn) say(p phrase, args ...any) llmtest.Reply {
	return llmtest.Text(p.in(t.messages, args...))
}

func (t turn) word(english string) string {
	return t.either(english, cmp.Or(glossary[english], english))
}

func (t turn) either(english, chinese string) string {
	return phrase{"%[1]s", "%[2]s"}.in(t.messages, english, chinese)
}

func calls(c ...llm.ToolCall) llmtest.Reply { return llmtest.Reply{Calls: c} }

func call[Args any](tool string, args Args) llm.ToolCall {
	data, _ := json.Marshal(args)
	return llm.ToolCall{Name: tool, Arguments: string(data)}
}

// parse reads the first JSON object or list in text, and gives zero if there is none.
func parse[T any](text string) (value T) {
	if start := strings.IndexAny(text, "{["); start >= 0 {
		_ = json.NewDecoder(strings.NewReader(text[start:])).Decode(&value)
	}
	return value
}
