package promisetest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/node"
	"github.com/belay-go/belay/resilience"
)

const (
	clerkTool    = "clerk"
	approvalTime = 10 * time.Minute
	smallAmount  = 100
)

// What a tool's author says of its writes.
const (
	bare       = "bare"
	oneRequest = "OneRequest"
	idempotent = "Idempotent"
	checked    = "Check"
)

// A toolKind is a generated tool. Its author is honest: all that it declares is true.
type toolKind struct {
	name       string
	writes     int
	remedy     string
	ownEffects bool
	driftingID bool // its own effects' ids change with each process
	backup     bool
	approval   bool
}

func newToolKind(d dice, name string) *toolKind {
	k := &toolKind{name: name, writes: pick(d, 1, 2), remedy: pick(d, bare, bare, oneRequest, idempotent, checked)}
	k.ownEffects, k.approval = d.chance(30), d.chance(35)
	k.driftingID = k.ownEffects && d.chance(20)
	k.backup = !k.ownEffects && d.chance(30)
	if k.remedy == oneRequest && !k.ownEffects {
		k.writes = 1
	}
	return k
}

func (k *toolKind) String() string { return fmt.Sprintf("%+v", *k) }

// A release is what a deploy can change.
type release struct {
	limit     int // above which a call needs approval; negative if the rule is gone
	arguments int // which of the argument types the tools take
	renamed   bool
}

func (r release) nameOf(k *toolKind) string {
	if r.renamed {
		return k.name + "_v2"
	}
	return k.name
}

type arguments interface{ asOrder() order }

type reordered struct {
	Memo    string `json:"memo"`
	Amount  int    `json:"amount"`
	Invoice int    `json:"invoice"`
}

type extended struct {
	Currency string `json:"currency,omitempty"`
	order
}

// strict refuses calls that earlier releases took.
type strict struct{ order }

func (o order) asOrder() order     { return o }
func (r reordered) asOrder() order { return order{r.Invoice, r.Amount, r.Memo} }

func (s strict) Validate() error {
	if s.Amount > smallAmount {
		return errors.New("the amount is too large")
	}
	return nil
}

var toolMakers = []func(*program, *toolKind) node.Tool{makeTool[order], makeTool[reordered], makeTool[extended], makeTool[strict]}

// A program is a release, in one process.
type program struct {
	*world
	release
	process int
}

var retry = resilience.Retry{Attempts: 3, Base: time.Second}

func makeTool[In arguments](p *program, k *toolKind) node.Tool {
	run := func(ctx context.Context, in In) (string, error) { return p.payAll(ctx, k, in.asOrder()) }
	opts := []node.ToolOption{node.Timeout(sendTimeout), node.Retry(retry)}
	switch {
	case k.ownEffects:
		opts = append(opts, node.OwnEffects(), node.Timeout(time.Hour))
	case k.remedy == oneRequest:
		opts = append(opts, node.OneRequest())
	case k.remedy == idempotent:
		opts = append(opts, node.Idempotent())
	case k.remedy == checked:
		opts = append(opts, node.Check(func(ctx context.Context, _ In) (string, bool, error) {
			return p.find(graph.IdempotencyKey(ctx), k.writes)
		}, settleTime))
	}
	tool := node.NewTool(p.nameOf(k), "", run, opts...)
	if k.backup {
		tool = tool.With(node.Backup(node.NewTool(k.name+"_backup", "", run, opts...)))
	}
	if p.renamed {
		tool = tool.With(node.Formerly(k.name))
	}
	if k.approval && p.limit >= 0 {
		tool = tool.With(node.NeedsApprovalIf(func(in In) bool { return in.asOrder().Amount > p.limit }, graph.Expires(approvalTime)))
	}
	return tool
}

// payAll is a tool's function.
func (p *program) payAll(ctx context.Context, k *toolKind, o order) (string, error) {
	var receipts []string
	for leg := range k.writes {
		r := request{order: o, leg: leg, call: callOf(ctx), dedup: k.remedy == idempotent}
		var receipt string
		var err error
		if k.ownEffects {
			r.effect = fmt.Sprintf("%s_write%d", k.name, leg+1)
			receipt, err = p.effect(r, k.remedy).Do(ctx, p.effectID(k), fmt.Sprint(o, leg))
		} else {
			r.key = graph.IdempotencyKey(ctx)
			receipt, err = p.pay(ctx, &r)
		}
		if errors.Is(err, errRefused) && leg == 0 && !k.ownEffects {
			err = resilience.Refused(err)
		}
		if err != nil {
			return "", fmt.Errorf("write %d: %w", leg+1, err)
		}
		receipts = append(receipts, receipt)
	}
	return strings.Join(receipts, " "), nil
}

func (p *program) effectID(k *toolKind) string {
	if k.driftingID {
		return fmt.Sprint("process ", p.process)
	}
	return "only"
}

// effect returns an Effect that makes requests like this one.
func (w *world) effect(like request, remedy string) graph.Effect[string, string] {
	e := graph.Effect[string, string]{Name: like.effect, Idempotent: like.dedup, Timeout: sendTimeout, Retry: retry}
	e.Send = func(ctx context.Context, key, _ string) (string, error) {
		r := like
		r.key = key
		receipt, err := w.pay(ctx, &r)
		if errors.Is(err, errRefused) {
			err = resilience.Refused(err)
		}
		return receipt, err
	}
	if remedy == checked {
		e.Settle = settleTime
		e.Check = func(_ context.Context, key, _ string) (string, bool, error) { return w.find(key, 1) }
	}
	return e
}

// find is a Check. Work that is half done is neither found nor missing.
func (w *world) find(key string, writes int) (result string, found bool, err error) {
	w.Lock()
	defer w.Unlock()
	payments := w.statement(key)
	if 0 < len(payments) && len(payments) < writes {
		return "", false, errors.New("it is half done")
	}
	return receiptsOf(payments), len(payments) > 0, nil
}

func receiptsOf(payments []*request) string {
	var receipts []string
	for _, p := range payments {
		receipts = append(receipts, p.receipt)
	}
	return strings.Join(receipts, " ")
}

// compile returns an agent that has the tools, and a clerk that has them too.
func (p *program) compile(store checkpoint.Store) (*graph.Graph[node.AgentState], error) {
	cfg := node.AgentConfig{Model: model{p}, MaxReplies: -1, Middleware: []node.Middleware{{Tool: p.follow}}}
	for i, inv := range p.invoices {
		if i == 0 || inv.tool != p.invoices[i-1].tool {
			cfg.Tools = append(cfg.Tools, toolMakers[p.arguments](p, inv.tool))
		}
	}
	clerk, err := node.Agent[node.AgentState](clerkTool, cfg).Compile(nil)
	if err != nil {
		return nil, err
	}
	cfg.Tools = append(cfg.Tools, node.AgentTool(clerkTool, "", clerk))
	if p.fee {
		cfg.Before = "fee"
	}
	b := node.Agent[node.AgentState]("payer", cfg)
	if p.fee {
		b.Node("fee", p.chargeFee)
		b.Edge("fee", node.ModelNode)
	}
	return b.Compile(store, graph.Lease(leaseTime), graph.Listen(func(context.Context, graph.Event) {}))
}

// chargeFee makes the same request in every turn.
func (p *program) chargeFee(ctx context.Context, _ *node.AgentState) error {
	remedy := []string{bare, idempotent, checked}[p.seed%3]
	fee := request{order: order{Invoice: -1}, effect: "fee", dedup: remedy == idempotent}
	_, err := p.effect(fee, remedy).Do(ctx, "fee", "$1")
	return err
}

type callKey struct{}

func callOf(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// follow lets the bank know which call a request is made for, and notes when that ran.
func (w *world) follow(ctx context.Context, tc llm.ToolCall, next node.ToolFunc) (llm.Message, error) {
	var c *call
	running := strings.HasSuffix(graph.Here(ctx).Node, node.ToolsNode) // else it is only being recalled
	w.locked(func() {
		c = w.calls[tc.ID]
		if running && c.began == 0 {
			c.began = len(w.story)
		}
	})
	defer w.locked(func() {
		if running {
			c.ended = len(w.story)
		}
	})
	return next(context.WithValue(ctx, callKey{}, c), tc)
}
