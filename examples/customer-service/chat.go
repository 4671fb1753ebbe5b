package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/belay-go/belay/examples/customer-service/shop"
	"github.com/belay-go/belay/graph"
)

const chatHelp = `Try: where is order A1002? · refund order 7 · refund order 8 · email the receipt for order 3 · 128 × 32
/fault refund=lose   make the shop's next requests fail     /shop   the shop's records
/resolve yes|no      say whether an unknown write landed    /retry  go on with a stuck turn    /quit
Type while the agent works to add to your request. /fault webhook=late gives you time during a refund.`

// chat is a conversation in the terminal, where one person plays the customer and
// the supervisor.
type chat struct {
	conversation
	shop *shop.Shop
	echo bool // the input is piped, so the terminal does not show it
	snap graph.Snapshot[Case]

	additions chan string // lines that are typed while the agent works
}

func (c *chat) run(ctx context.Context, in io.Reader) (err error) {
	c.help()
	scanner, lines := bufio.NewScanner(in), make(chan string)
	scanner.Buffer(nil, 1<<20)
	c.additions = make(chan string)
	go c.read(scanner, lines) // reading cannot be interrupted, so it happens aside

	if c.snap, err = c.graph.State(ctx, c.thread); err == nil {
		c.term.line("Going on with thread %q, which has %d messages.", c.thread, len(c.snap.State.Messages))
		if c.snap.Status != graph.Cancelled {
			err = c.attend(ctx, "/retry")
		}
	}
	if err != nil && !errors.Is(err, graph.ErrNotFound) {
		return err
	}

	for {
		if len(c.snap.Questions) > 0 {
			c.term.write("supervisor, approve? (y/n)> ")
		} else {
			c.term.write("  you> ")
		}
		select {
		case <-ctx.Done():
			c.term.endLine()
			return ctx.Err()
		case line, ok := <-lines:
			if !ok {
				c.term.endLine()
				if err := scanner.Err(); err != nil {
					return fmt.Errorf("reading a line of up to 1 MiB: %w", err)
				}
				return nil
			}
			if c.echo {
				c.term.line("%.300s", line)
			}
			if isQuit(line) {
				return nil
			}
			if err := c.attend(ctx, line); err != nil {
				return err
			}
		}
	}
}

// read hands each line to the prompt or, if it is a customer's message, to the turn in hand.
// Piped lines were all written beforehand, so each waits for its prompt.
func (c *chat) read(scanner *bufio.Scanner, lines chan<- string) {
	defer close(lines)
	for scanner.Scan() {
		line := strings.TrimSpace(strings.TrimPrefix(scanner.Text(), "\ufeff"))
		_, isAnswer := yesOrNo(line)
		if c.echo || line == "" || isAnswer || isQuit(line) || strings.HasPrefix(plain(line), "/") {
			lines <- line
			continue
		}
		select {
		case lines <- line:
		case c.additions <- line:
		}
	}
}

// attend handles a line, and steers the turn with whatever is typed meanwhile.
func (c *chat) attend(ctx context.Context, line string) error {
	done := make(chan error, 1)
	go func() {
		err := c.handle(ctx, line)
		if err == nil {
			err = c.catchUp(ctx)
		}
		done <- err
	}()
	for {
		select {
		case text := <-c.additions:
			if err := c.add(ctx, text); err != nil {
				return errors.Join(err, <-done)
			}
		case err := <-done:
			if err != nil {
				return err
			}
			return c.catchUp(ctx) // with an addition that crossed the turn's end
		}
	}
}

func (c *chat) catchUp(ctx context.Context) error {
	snap, err := c.finish(ctx, c.snap)
	if err == nil && snap.Checkpoint == c.snap.Checkpoint {
		c.snap = snap
		return nil
	}
	return c.after(snap, err)
}

func (c *chat) handle(ctx context.Context, line string) error {
	switch command, rest, _ := strings.Cut(plain(line), " "); {
	case line == "":
	case command == "/fault":
		route, faults, err := shop.ParseFaults(rest)
		if err != nil {
			c.term.note("%v", err)
			break
		}
		c.shop.Fail(route, faults...)
		c.term.note("the next %s requests will go: %v", route, faults)
	case command == "/shop":
		for _, route := range []shop.Route{shop.Refunds, shop.Tickets, shop.Emails} {
			n, err := c.shop.Recorded(ctx, route)
			if err != nil {
				return err
			}
			c.term.note("%ss: %d", route, n)
		}
	case command == "/resolve":
		return c.resolve(ctx, rest)
	case command == "/retry" && c.snap.Run > 0:
		return c.after(c.resume(ctx))
	case strings.HasPrefix(command, "/"):
		c.help()
	case len(c.snap.Questions) > 0:
		if approve, ok := yesOrNo(line); ok {
			return c.after(c.decide(ctx, c.snap.Questions[0], approve))
		}
		c.term.note("the refund is still waiting: answer y or n, and then say that again")
	default:
		return c.after(c.say(ctx, line))
	}
	return nil
}

// after notes where a run stopped. A turn that is stuck does not end the chat.
func (c *chat) after(snap graph.Snapshot[Case], err error) error {
	if err != nil && snap.Status != graph.Failed && snap.Status != graph.Blocked && snap.Status != graph.Cancelled && !errors.Is(err, graph.ErrNoQuestion) {
		return err
	}
	if c.snap = snap; err != nil {
		c.term.note("this turn stopped (%s): /retry, or write a new message", brief(err))
	}
	if e, ok := c.unknown(); ok {
		c.term.note("did %s %.200s land? /resolve yes or /resolve no. Until then no other is sent", e.Name, e.Input)
	}
	return nil
}

func (c *chat) unknown() (graph.EffectRecord, bool) {
	for _, e := range c.snap.Effects {
		if e.Status == graph.EffectUnknown || e.Note != "" {
			return e, true
		}
	}
	return graph.EffectRecord{}, false
}

func (c *chat) resolve(ctx context.Context, answer string) error {
	e, found := c.unknown()
	landed, ok := yesOrNo(answer)
	if !found || !ok {
		c.term.note("when a write's outcome is unknown, settle it with /resolve yes or /resolve no")
		return nil
	}
	resolution := graph.NotApplied()
	if landed {
		resolution = graph.Applied(nil)
	}
	if err := c.graph.Resolve(ctx, c.thread, e.Key, resolution); err != nil {
		return err
	}
	c.term.note("%s is settled", e.Name)
	if c.snap.Status == graph.Blocked {
		return c.after(c.resume(ctx))
	}
	return c.after(c.graph.State(ctx, c.thread))
}

func (c *chat) help() {
	for line := range strings.SplitSeq(chatHelp, "\n") {
		c.term.line("%s", line)
	}
}

func isQuit(line string) bool {
	word := strings.TrimPrefix(plain(line), "/")
	return word == "quit" || word == "exit"
}

func yesOrNo(text string) (yes, ok bool) {
	switch strings.TrimRight(plain(text), ".!。") {
	case "y", "yes", "yes please", "ok", "approve", "approved", "是", "好", "好的", "同意", "批准":
		return true, true
	case "n", "no", "no thanks", "reject", "deny", "否", "不", "不同意", "拒绝":
		return false, true
	}
	return false, false
}
