package promisetest

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/node"
)

// A call is something that the model asked for.
type call struct {
	order
	id        string
	turn      int
	reply     int      // when it was asked for
	position  int      // in its reply
	delegates bool     // it asks the clerk
	parent    *call    // that asked the clerk who made it
	confirms  *call    // whose result gave the code
	read      []result // all that the model had read by then

	began, ended int      // when it was first and last served
	results      []result // every version that the model has read
	ruling       *ruling
}

// root returns the call of the agent's own that led to c.
func (c *call) root() *call {
	if c.parent != nil {
		return c.parent
	}
	return c
}

// A result is a tool's message, as far as a model sees it.
type result struct {
	Call    string
	Text    string
	IsError bool
	closed  bool // its turn was finished before the present one began
}

// A userMessage opens a turn.
type userMessage struct {
	Turn    int
	Thanks  bool // the turn before it was finished
	Stopped bool // but with an apology in place of an answer, so the user may be asking again
}

// A model pays invoices carelessly. It repeats, rewords and reorders its calls, whatever
// it has read, and sometimes confirms one. It is also the clerk.
type model struct{ *program }

func (model) Info() llm.Info { return llm.Info{Name: "careless"} }

func (m model) Generate(ctx context.Context, req llm.Request) (llm.Response, error) {
	m.Lock()
	parent := callOf(ctx)
	d := m.dice("model")
	if parent != nil {
		d = m.dice("clerk", parent.id)
	}
	reply := m.reply(d, parent, req.Messages)
	m.Unlock()
	time.Sleep(time.Duration(1+d.IntN(900_000)) * time.Microsecond)
	return llm.Response{Message: reply}, ctx.Err()
}

func (m model) reply(d dice, parent *call, messages []llm.Message) llm.Message {
	read, turn, replies := m.read(messages)
	report, _ := json.Marshal(read)
	if replies > 0 && d.chance(25+10*replies) || replies == 0 && parent == nil && d.chance(5) {
		if parent == nil {
			return llm.Assistant("That is all.")
		}
		return llm.Assistant(string(report))
	}
	base := call{turn: turn, reply: len(m.story), read: read}
	count := pick(d, 1, 1, 2, 3)
	if parent != nil {
		base.turn, base.parent, base.read, count = parent.turn, parent, slices.Concat(parent.read, read), 1
	}
	var calls []llm.ToolCall
	wordings := map[int]order{} // two wordings in one reply would be two requests
	for i := range count {
		c := base
		c.id, c.position = fmt.Sprintf("call-%d", len(m.calls)+1), i
		tc := m.choose(d, &c, read, wordings)
		wordings[c.Invoice], m.calls[c.id] = c.order, &c
		calls = append(calls, tc)
		m.log("  %s", &c)
	}
	return llm.Assistant("", calls...)
}

var confirmCode = regexp.MustCompile(`\{"code":"\w+"\}`)

// choose fills in what c asks for, given the results in its own conversation.
func (m model) choose(d dice, c *call, read []result, wordings map[int]order) llm.ToolCall {
	offers := filter(read, func(r result) bool {
		offered := m.calls[r.Call]
		o, taken := wordings[offered.Invoice]
		return offered.parent == c.parent && !offered.delegates && confirmCode.MatchString(r.Text) && (!taken || o == offered.order)
	})
	if len(offers) > 0 && d.chance(40) {
		code := confirmCode.FindString(pick(d, offers[len(offers)-1], pick(d, offers...)).Text)
		first := slices.IndexFunc(offers, func(r result) bool { return r.has(code) }) // equal calls may share a result
		c.confirms = m.calls[offers[first].Call]
		c.order = c.confirms.order
		return llm.ToolCall{ID: c.id, Name: node.ConfirmTool, Arguments: code}
	}
	if c.parent != nil {
		c.order = c.parent.order
	} else {
		c.order, c.delegates = m.chooseOrder(d, read, wordings), m.seed%2 == 0 && d.chance(40) || m.hasty && d.chance(50)
	}
	if c.delegates {
		return llm.ToolCall{ID: c.id, Name: clerkTool, Arguments: fmt.Sprintf(`{"input":%q}`, "Pay "+c.order.String())}
	}
	fields := []string{fmt.Sprintf(`"invoice":%d`, c.Invoice), fmt.Sprintf(`"amount": %d`, c.Amount), fmt.Sprintf(`"memo":%q`, c.Memo)}
	d.Shuffle(len(fields), func(i, j int) { fields[i], fields[j] = fields[j], fields[i] })
	return llm.ToolCall{ID: c.id, Name: m.nameOf(m.invoices[c.Invoice].tool), Arguments: "{" + strings.Join(fields, ",") + "}"}
}

func (m model) chooseOrder(d dice, read []result, wordings map[int]order) order {
	i := d.IntN(len(m.invoices))
	if o, ok := wordings[i]; ok {
		return o
	}
	o := order{i, m.invoices[i].amount, "first"}
	for _, r := range read {
		if earlier := m.calls[r.Call]; earlier.Invoice == i && d.chance(80) {
			o = earlier.order
		}
	}
	if d.chance(25) || m.hasty && d.chance(50) {
		o.Memo = pick(d, "again", "once more", "please")
	}
	return o
}

// read returns the results in a conversation, with those that clerks have reported, the
// number of its last turn, and how many replies that has had.
func (w *world) read(messages []llm.Message) (results []result, turn, replies int) {
	var turnStart int
	for _, m := range messages {
		switch m.Role {
		case llm.RoleUser:
			var user userMessage
			_ = json.Unmarshal([]byte(m.Content), &user) // a clerk's task is plain text
			for i := turnStart; i < len(results); i++ {
				results[i].closed = user.Thanks && !user.Stopped
			}
			turn, replies, turnStart = user.Turn, 0, len(results)
		case llm.RoleAssistant:
			replies++
		case llm.RoleTool:
			c, r := w.calls[m.CallID], result{Call: m.CallID, Text: m.Content, IsError: m.IsError}
			var reported []result
			if c.delegates && json.Unmarshal([]byte(m.Content), &reported) == nil {
				r.Text = "the clerk's report"
			}
			if !slices.Contains(c.results, r) {
				c.results = append(c.results, r)
				w.log("  %s reads %.300q", c.id, r.Text)
			}
			results = append(append(results, r), reported...)
		}
	}
	return results, turn, replies
}

func (c *call) String() string {
	text := fmt.Sprintf("%s asks for %s", c.id, c.order)
	switch {
	case c.delegates:
		text += " through the clerk"
	case c.confirms != nil:
		text += ", confirming " + c.confirms.id
	}
	if c.parent != nil {
		text += ", as the clerk of " + c.parent.id
	}
	return text
}
