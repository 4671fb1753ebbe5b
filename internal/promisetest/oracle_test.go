package promisetest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/belay-go/belay/llm"
)

// A breach is a broken promise.
type breach struct{ promise, detail string }

// The promises.
const (
	paidTwice   = "paid twice"
	lost        = "lost"
	overruled   = "paid against a decision"
	misreported = "misreported"
	outOfOrder  = "out of order"
	stuck       = "stuck"
)

// An oracle judges a game from the bank's books and from what the model read.
type oracle struct {
	*world
	breaches []breach
}

func judge(w *world, conversation []llm.Message) []breach {
	o := &oracle{world: w}
	payments := filter(w.payments, func(p *request) bool { return p.call != nil })
	slices.SortStableFunc(payments, bySending)
	for i, p := range payments {
		if !p.byHand {
			o.judgeRepeat(p, payments[:i])
			o.judgeDecision(p)
		}
	}
	for i := range len(w.calls) {
		c := w.calls[fmt.Sprintf("call-%d", i+1)]
		for _, r := range c.results {
			if !c.delegates {
				o.judgeReport(c, r)
				o.judgeLoss(c, r)
			}
		}
	}
	o.judgeOrder()
	o.judgeFees(len(w.payments)-len(payments), conversation)
	return o.breaches
}

func bySending(a, b *request) int { return a.sent - b.sent }

func (o *oracle) breach(promise, format string, args ...any) {
	o.breaches = append(o.breaches, breach{promise, fmt.Sprintf(format, args...)})
}

// judgeRepeat holds that no payment is made twice, unless the model read how the first
// ended and then deliberately asked again.
func (o *oracle) judgeRepeat(p *request, before []*request) {
	c := p.call
	var equal, begun *request
	for _, first := range before {
		switch {
		case first.order == p.order && first.leg < p.leg:
			begun = first
		case first.Invoice != p.Invoice || first.leg != p.leg:
		case first.order == p.order || first.call == c:
			equal = first
		case first.call.root().reply == c.root().reply: // they differ by a person's edit
		case !o.knew(c, first):
			o.breach(paidTwice, "%s reworded %s and was paid, though the model had not read how that ended", c.id, first.call.id)
		}
	}
	switch {
	case equal == nil:
	case equal.call == c:
		o.breach(paidTwice, "%s was paid as %s and as %s", c.id, equal.receipt, p.receipt)
	case begun != nil && begun.sent > equal.sent && p.effect != "": // it completes a repeat, which is judged by its first write
	case !o.deliberate(p, equal) && !o.confirmationCut(p, equal):
		o.breach(paidTwice, "%s blindly repeated %s and was paid", c.id, equal.call.id)
	}
}

// deliberate reports whether p was meant to repeat first, by its own call or by one that
// had sent its key before it.
func (o *oracle) deliberate(p, first *request) bool {
	return slices.ContainsFunc(o.requests, func(q *request) bool {
		c := q.call
		if q.key != p.key || q.sent > p.sent {
			return false
		}
		return c.confirms != nil && c.confirms.ended >= first.sent || o.closed(c, first)
	})
}

// confirmationCut reports whether a repeat of first had been confirmed, and interrupted
// before the bank heard of it. An equal call, p's, may then deliver it.
func (o *oracle) confirmationCut(p, first *request) bool {
	for _, c := range o.calls {
		confirmed := c.confirms != nil && c.confirms.ended >= first.sent && c.paying() == p.order
		interrupted := 0 < c.began && c.began <= p.sent && c.turn < p.call.turn && (len(c.results) == 0 || c.results[0].has("interrupted"))
		if confirmed && interrupted && !slices.ContainsFunc(o.requests, func(q *request) bool { return q.call == c }) {
			return true
		}
	}
	return false
}

// knew reports whether the model had read how p ended, when it asked for c.
func (o *oracle) knew(c *call, p *request) bool {
	return slices.ContainsFunc(c.read, func(r result) bool {
		about := o.calls[r.Call]
		switch {
		case r.names(p):
			return true
		case about.ended < p.sent || about.Invoice != p.Invoice:
			return false
		case r.has("interrupted") || about.delegates: // an error that the tool itself returned has no later news
			return r.warns() && o.toolAnswered(p)
		}
		return r.warns() || r.has("Already done")
	})
}

func (o *oracle) toolAnswered(p *request) bool {
	return p.effect == "" && slices.ContainsFunc(o.requests, func(r *request) bool {
		return r.key == p.key && slices.Contains([]string{plainError, tooMany, refusal}, r.fault.how)
	})
}

// closed reports whether a turn that was told of p had been finished, when the model asked
// for c. An equal call is then the user's new request.
func (o *oracle) closed(c *call, p *request) bool {
	return slices.ContainsFunc(c.read, func(r result) bool {
		about := o.calls[r.Call]
		done := r.has("Already done") && about.paying() == p.order && about.ended >= p.sent
		return r.closed && !r.has("Cancelled") && (r.has(p.receipt) || done)
	})
}

// paying returns c's order as a person left it.
func (c *call) paying() order {
	o := c.order
	if c.ruling != nil && c.ruling.amount != 0 {
		o.Amount = c.ruling.amount
	}
	return o
}

// judgeDecision holds that a person's decision binds its call, and the equal ones of its
// turn that no one was asked about.
func (o *oracle) judgeDecision(p *request) {
	binds := func(r *ruling) bool { return r != nil && r.at < p.sent && (r.voided == 0 || r.voided >= p.sent) }
	if own := p.call.ruling; own != nil && own.voided == 0 || binds(own) {
		if binds(own) && own.amount != p.Amount {
			o.breach(overruled, "%s was allowed $%d, and paid $%d", p.call.id, own.amount, p.Amount)
		}
		return
	}
	for _, other := range o.calls {
		if other.turn == p.call.turn && other.order == p.order && binds(other.ruling) && other.ruling.amount != p.Amount && other.ruling.at <= p.call.began {
			o.breach(overruled, "%s was allowed $%d, and the equal %s paid $%d unasked", other.id, other.ruling.amount, p.call.id, p.Amount)
		}
	}
}

var receiptPattern = regexp.MustCompile(`receipt-\d+`)

// judgeReport holds that no payment is reported that was not made, and none denied that was.
func (o *oracle) judgeReport(c *call, r result) {
	for _, receipt := range receiptPattern.FindAllString(r.Text, -1) {
		ours := func(p *request) bool { return p.receipt == receipt && (p.Invoice == c.Invoice || r.has("Not run")) }
		i := slices.IndexFunc(o.payments, ours)
		switch {
		case i < 0:
			o.breach(misreported, "%s was given %s, which is not for its invoice", c.id, receipt)
		case r.has("Already done") && !o.rerun(c, r) && o.paidAgain(o.payments[i], c.began):
			o.breach(misreported, "%s was given %s, which is not the latest", c.id, receipt)
		}
	}
	if !r.IsError || r.has("Already done") {
		for leg := range o.invoices[c.Invoice].tool.writes {
			made := func(p *request) bool { return p.Invoice == c.Invoice && p.Memo == c.Memo && p.leg == leg }
			if !slices.ContainsFunc(o.payments, made) {
				o.breach(misreported, "%s was reported done, and its write %d was never made", c.id, leg+1)
			}
		}
		return
	}
	for _, p := range o.payments {
		if p.call == c && !r.warns() && !r.names(p) && !o.rerun(c, r) {
			o.breach(misreported, "%s was reported as not made, and %s was paid for it", c.id, p.receipt)
		}
	}
}

// paidAgain reports whether p had been repeated, by a call that had ended at this time.
func (o *oracle) paidAgain(p *request, at int) bool {
	return slices.ContainsFunc(o.payments, func(q *request) bool {
		return q.order == p.order && q.leg == p.leg && q.sent > p.sent && q.sent <= at && q.call.ended <= at
	})
}

// rerun reports whether c has had a later result than r, as it can after a fork.
func (*oracle) rerun(c *call, r result) bool { return r != c.results[len(c.results)-1] }

// judgeLoss holds that a call is passed off as done, or turned away, only with cause.
func (o *oracle) judgeLoss(c *call, r result) {
	if c.began == 0 || o.rerun(c, r) { // it shared the result of the call before it
		return
	}
	if slices.ContainsFunc(o.requests, func(q *request) bool { return q.call == c }) {
		return
	}
	doubtful := func(q *request) bool { return q.order == c.paying() && !o.provesNothingApplied(q) }
	if r.has("an equal call failed earlier") && !slices.ContainsFunc(o.requests, doubtful) {
		o.breach(lost, "%s was held, though every equal call is known to have changed nothing", c.id)
	}
	equal := filter(o.payments, func(p *request) bool { return p.order == c.paying() && p.sent <= c.ended })
	if len(equal) == 0 || r.IsError && !r.has("Already done") {
		return
	}
	last := slices.MaxFunc(equal, bySending)
	switch {
	case r.has("Since then"): // it waited on another's write, and is told how that ended
	case !r.IsError && !r.has("Already done"):
		o.breach(lost, "%s was given %s as if it were new", c.id, last.receipt)
	case !r.IsError && last.call.turn != c.turn:
		o.breach(lost, "%s was passed off as done, though the user had spoken since %s", c.id, last.receipt)
	case !r.IsError && o.writtenBetween(last, c):
		o.breach(lost, "%s was passed off as done, though another write had succeeded since %s", c.id, last.receipt)
	case c.confirms != nil && last.sent <= c.confirms.began && c.confirms.paying() == c.paying() && o.saidDone(c.confirms):
		o.breach(lost, "%s confirmed a repeat, and was not sent", c.id)
	case o.closedForGood(c, last):
		o.breach(lost, "%s was turned away for %s, which a finished turn had taken", c.id, last.receipt)
	}
}

func (o *oracle) provesNothingApplied(q *request) bool {
	return q.leg == 0 && q.fault.how == refusal || q.fault.how == tooMany && o.invoices[q.Invoice].tool.remedy == oneRequest
}

func (*oracle) saidDone(c *call) bool {
	return slices.ContainsFunc(c.results, func(r result) bool { return r.has("Already done") })
}

// closedForGood is closed, where no later call has been told of p or given up beside it.
func (o *oracle) closedForGood(c *call, p *request) bool {
	givenUp := slices.ContainsFunc(c.read, func(r result) bool {
		about := o.calls[r.Call]
		return about.delegates && r.IsError && about.Invoice == p.Invoice && about.ended >= p.sent
	})
	return o.closed(c, p) && !givenUp
}

// writtenBetween reports whether another call succeeded after p's had ended, and before c began.
func (o *oracle) writtenBetween(p *request, c *call) bool {
	return slices.ContainsFunc(o.payments, func(other *request) bool {
		between := other.call != nil && other.sent > p.call.ended && other.call.ended <= c.began
		plain := p.fault == noFault && slices.ContainsFunc(p.call.results, func(r result) bool { return !r.IsError && !r.has("Since then") })
		return between && plain && slices.ContainsFunc(other.call.results, func(r result) bool { return !r.IsError && !r.has("Since then") })
	})
}

// judgeOrder holds that one reply's writes reach the bank in its order, except for those
// that waited for a person.
func (o *oracle) judgeOrder() {
	for i, first := range o.requests {
		for _, second := range o.requests[i+1:] {
			a, b := first.call, second.call
			if a != nil && b != nil && a.reply == b.reply && a.position > b.position && a.ruling == nil && b.ruling == nil && !o.forked(first, second) {
				o.breach(outOfOrder, "%s reached the bank before %s", a.id, b.id)
			}
		}
	}
}

func (o *oracle) forked(first, second *request) bool {
	return slices.ContainsFunc(o.forks, func(at int) bool { return first.sent <= at && at < second.sent })
}

// judgeFees holds that each finished turn has paid one fee: an abandoned turn's is taken
// over, once.
func (o *oracle) judgeFees(fees int, conversation []llm.Message) {
	finished := 1
	for _, m := range conversation {
		if m.Role == llm.RoleUser && strings.Contains(m.Content, `"Thanks":true`) {
			finished++
		}
	}
	switch {
	case o.fee && fees > finished:
		o.breach(paidTwice, "%d finished turns paid %d fees", finished, fees)
	case o.fee && fees < finished:
		o.breach(lost, "%d finished turns paid %d fees", finished, fees)
	}
}

func (r result) has(text string) bool { return strings.Contains(r.Text, text) }

// warns reports whether r, in its latest news, says that its call may have been applied.
func (r result) warns() bool {
	news := strings.Split(r.Text, "Since then it has been settled")
	latest := news[len(news)-1]
	return strings.Contains(latest, "may have taken effect") || strings.Contains(latest, "may have done part")
}

// names reports whether r says that p was made: by its receipt, its effect or its arguments.
func (r result) names(p *request) bool {
	arguments := fmt.Sprintf(`{"amount":%d,"invoice":%d,"memo":%q}`, p.Amount, p.Invoice, p.Memo)
	return r.has(p.receipt) || r.has(arguments) || p.effect != "" && r.has(p.effect)
}
