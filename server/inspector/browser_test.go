package inspector_test

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/server/inspector"
)

func TestInChromium(t *testing.T) {
	browser := chromium(t)
	for name, test := range map[string]func(*testing.T, *rod.Browser, *shop){
		"the key is asked for":                 askedForKey,
		"a question is answered by keyboard":   answeredByKeyboard,
		"each type of answer has a form":       formsByType,
		"an effect is resolved as applied":     resolvedAsApplied,
		"an effect is resolved as not applied": resolvedAsNotApplied,
		"an effect in doubt is resolved":       resolvedInDoubt,
		"a failed run is resumed":              resumed,
		"without graphs, a worker resumes":     resumedByWorker,
		"a fork past an effect needs consent":  forked,
		"a run is cancelled":                   cancelled,
		"the path follows the run":             followedLive,
		"joins and fallbacks are traced":       joinsAndFallbacks,
		"stored text stays text":               shownAsText,
		"a narrow window holds everything":     narrow,
		"a long thread is paged":               paged,
		"health shows breakers and advice":     health,
		"a count of one is in the singular":    singularCounts,
	} {
		t.Run(name, func(t *testing.T) { test(t, browser, newShop(t)) })
	}
}

func askedForKey(t *testing.T, browser *rod.Browser, s *shop) {
	s.run("t", 0, "")
	p := open(t, browser, s.url, "thread=t")
	p.MustElement("#key").MustInput("wröng").MustType(input.Enter)
	p.see(".problem", "refused")
	p.MustElement("#key").MustInput(" " + key).MustType(input.Enter)
	p.seeStatus("done")

	p = open(t, browser, s.url, at("t", "state"))
	p.seeStatus("done")
	assert.NotContains(t, p.MustInfo().URL, key)
	p.MustReload()
	p.seeStatus("done")
}

func answeredByKeyboard(t *testing.T, browser *rod.Browser, s *shop) {
	s.run("t", 7, "")
	s.run("newer", 0, "")
	p := open(t, browser, s.url, "key="+key)
	p.see("h2", "NEEDS A PERSON")
	p.Keyboard.MustType(input.Slash, input.ArrowDown, input.Enter)
	p.see(".card", "damaged sheath")
	p.MustWait(`() => document.activeElement.tagName === 'MAIN'`)
	p.Keyboard.MustType(input.Tab, input.Tab, input.Space, input.Tab)
	p.MustInsertText("lots").Keyboard.MustType(input.Enter)
	p.see(".card .problem", "cents")
	p.MustElement("[name=cents]").MustSelectAllText()
	p.MustInsertText("9007199254740993").Keyboard.MustType(input.Tab)
	p.MustInsertText(`a "fair" claim`).Keyboard.MustType(input.Tab, input.Enter, input.Enter) // twice, as a hasty hand does
	p.seeStatus("done")
	assert.Equal(t, decision{true, 9007199254740993, `a "fair" claim`}, s.await("t", graph.Done).State.Decision)
	assert.EqualValues(t, 1, s.refunds.Load())
}

func singularCounts(t *testing.T, browser *rod.Browser, s *shop) {
	b := graph.New[ticket]("counts")
	b.Node("spend", func(ctx context.Context, _ *ticket) error {
		graph.Spend(ctx, "replies", 1)
		graph.Spend(ctx, "retries", 2)
		graph.Spend(ctx, "tokens", 1)
		return nil
	})
	b.Edge(graph.Start, "spend")
	b.Edge("spend", graph.End)
	g, err := b.Compile(s.store)
	require.NoError(t, err)
	_, err = g.Run(t.Context(), "t", nil)
	require.NoError(t, err)

	open(t, browser, s.url, at("t", "")).see(".heading p", "1 reply · 2 retries · 1 token ·")
}

func formsByType(t *testing.T, browser *rod.Browser, s *shop) {
	type answers struct {
		Sure bool
		Code string
		List []uint64
	}
	b := graph.New[answers]("quiz")
	b.Node("ask", func(ctx context.Context, a *answers) error {
		var errs [3]error
		a.Sure, errs[0] = graph.Ask[bool](ctx, "sure", "Are you sure?")
		if errs[0] == nil {
			a.Code, errs[1] = graph.Ask[string](ctx, "code", nil)
		}
		if errs[0] == nil && errs[1] == nil {
			a.List, errs[2] = graph.Ask[[]uint64](ctx, "list", []int{1})
		}
		return errors.Join(errs[:]...)
	})
	b.Edge(graph.Start, "ask")
	b.Edge("ask", graph.End)
	g, err := b.Compile(s.store)
	require.NoError(t, err)
	_, err = g.Run(t.Context(), "t", nil)
	require.NoError(t, err)

	p := open(t, browser, serve(t, s.store, inspector.Config{Graphs: []inspector.Graph{inspector.Drive(g)}}), at("t", ""))
	p.press("Yes")
	p.MustElement("textarea:not(.code)").MustInput("007")
	p.press("Send answer")
	list := p.MustElement("textarea.code").MustInput("[18446744073709551615")
	p.press("Send answer")
	p.see(".problem", "not valid JSON")
	list.MustInput("]")
	p.press("Send answer")
	p.seeStatus("done")
	snap, err := g.State(t.Context(), "t")
	require.NoError(t, err)
	assert.Equal(t, answers{true, "007", []uint64{math.MaxUint64}}, snap.State)
}

func resolvedAsApplied(t *testing.T, browser *rod.Browser, s *shop) {
	s.run("t", 7, "lost reply")
	p := open(t, browser, s.url, at("t", "effects"))
	p.see(".card", "connection reset")
	p.press("It was applied")
	p.MustElement("#result").MustInput(`{"id": "x"}`)
	p.confirm("Record as applied")
	p.MustElement("dialog .problem")
	p.MustElement("#result").MustSelectAllText().MustInput(`{"id": 9223372036854775807}`)
	p.confirm("Record as applied")
	p.seeStatus("done")
	p.see(".effect", "resolved by an operator")
	p.see(".effect", "9223372036854775807")
	assert.Equal(t, receipt{math.MaxInt64}, s.await("t", graph.Done).State.Receipt)
	assert.EqualValues(t, 1, s.refunds.Load())
}

func resolvedAsNotApplied(t *testing.T, browser *rod.Browser, s *shop) {
	s.run("t", 7, "lost reply")
	s.mended.Store(true)
	p := open(t, browser, s.url, at("t", ""))
	p.press("It was not applied")
	p.confirm("Record as not applied")
	p.seeStatus("done")
	assert.EqualValues(t, 2, s.refunds.Load())
}

func resumed(t *testing.T, browser *rod.Browser, s *shop) {
	s.run("t", 7, "outage")
	p := open(t, browser, s.url, at("t", "timeline"))
	p.see(".card", "the account is locked")
	s.mended.Store(true)
	p.press("Resume")
	p.seeStatus("waiting")
	p.see(".moment", "asked")
}

func resumedByWorker(t *testing.T, browser *rod.Browser, _ *shop) {
	s := newUnservedShop(t)
	s.run("t", 0, "", graph.BreakBefore("reply"))
	p := open(t, browser, serve(t, s.store, inspector.Config{}), at("t", ""))
	p.see(".note", "breakpoint, before reply")
	p.press("Resume")
	p.see(".note", "takes a worker")
	_, err := s.graph.Drive(t.Context(), "t")
	require.NoError(t, err)
	p.seeStatus("done")
	p.press("Health")
	p.see(".empty", "has only the store")
}

func forked(t *testing.T, browser *rod.Browser, s *shop) {
	s.mended.Store(true)
	s.run("t", 7, "lost reply")
	p := open(t, browser, s.url, at("t", "timeline"))
	p.press("look_up")
	p.see(".changes", "Alpine rope")
	p.press("Fork from here")
	p.confirm("Fork")
	p.see("dialog .problem", `"refund"`)
	assert.EqualValues(t, 1, s.refunds.Load())
	p.press("Let those effects happen")
	p.confirm("Fork")
	p.see("summary", "left by a fork")
	assert.Equal(t, 2, s.await("t", graph.Done).Run)
	assert.EqualValues(t, 2, s.refunds.Load())
}

func cancelled(t *testing.T, browser *rod.Browser, s *shop) {
	s.run("t", 7, "")
	p := open(t, browser, s.url, at("t", ""))
	p.press("Cancel run")
	p.MustElement("dialog[open]")
	p.Keyboard.MustType(input.Escape)
	p.MustWait(`() => !document.querySelector('dialog') && document.activeElement.textContent.startsWith('Cancel run')`)
	s.await("t", graph.Waiting)
	p.press("Cancel run")
	p.confirm("Cancel the run")
	p.seeStatus("cancelled")
	assert.Empty(t, s.await("t", graph.Cancelled).Questions)
	assert.Empty(t, p.texts(".node.current"))
}

func followedLive(t *testing.T, browser *rod.Browser, s *shop) {
	s.run("t", 7, "slow")
	p := open(t, browser, s.url, at("t", "timeline"))
	p.see(".moment", "timed out · attempt 1 · retry after")
	soFar := []string{"start → triage", "triage → look_up", "look_up → approve"}
	assert.ElementsMatch(t, soFar, p.texts(".edge.taken title"))
	assert.Equal(t, []string{"approve"}, p.texts(".node.current title"))

	_, err := s.graph.Resume(t.Context(), "t", graph.Answer("", json.RawMessage(`{"approve":false}`)))
	require.NoError(t, err)
	p.seeStatus("done")
	assert.ElementsMatch(t, append(soFar, "approve → reply", "reply → end"), p.texts(".edge.taken title"))
	p.press("New turn")
	p.press("State here")
	assert.NotContains(t, p.see(".state", "my money back").MustText(), "Alpine rope")
}

func joinsAndFallbacks(t *testing.T, browser *rod.Browser, s *shop) {
	pass := func(context.Context, *ticket) error { return nil }
	b := graph.New[ticket]("join")
	b.Node("short", pass, graph.Fallback("join"))
	b.Node("long", func(context.Context, *ticket) error { return errors.New("no route to it") }, graph.Fallback("spare"))
	for _, name := range []string{"usual", "spare", "join"} {
		b.Node(name, pass)
	}
	b.Edge(graph.Start, "short", "long")
	b.Edge("long", "usual")
	for _, name := range []string{"short", "usual", "spare"} {
		b.Edge(name, "join")
	}
	b.Edge("join", graph.End)
	g, err := b.Compile(s.store)
	require.NoError(t, err)
	_, err = g.Run(t.Context(), "t", nil)
	require.NoError(t, err)

	p := open(t, browser, s.url, at("t", "timeline"))
	p.seeStatus("done")
	assert.ElementsMatch(t, []string{"start → short", "start → long", "long → spare", "spare → join", "short → join", "join → end"},
		p.texts(".edge.taken title"))
	assert.Contains(t, p.texts(".moment .reason"), "no route to it")
}

func shownAsText(t *testing.T, browser *rod.Browser, s *shop) {
	const markup = `<b id=x>bold</b><img src=x.png>`
	b := graph.New[ticket](markup)
	b.Node("constructor", func(ctx context.Context, c *ticket) error {
		call := llm.ToolCall{Name: markup, Arguments: `{"type":"b","props":{"id":"x"},"n":9007199254740993}`}
		c.Order = math.MinInt64
		c.Messages = []llm.Message{
			llm.User(markup+"\u202e", llm.Part{ImageURL: "http://127.0.0.1:1/x.png"}), llm.Assistant(markup, call), llm.ToolError(call, markup),
		}
		return nil
	})
	b.Node("<b id=x>", func(ctx context.Context, _ *ticket) error {
		_, err := graph.Ask[map[string]string](ctx, "q", map[string]string{markup: markup})
		return err
	})
	b.Edge(graph.Start, "constructor")
	b.Edge("constructor", "<b id=x>")
	b.Edge("<b id=x>", graph.End)
	g, err := b.Compile(s.store)
	require.NoError(t, err)
	_, err = g.Run(t.Context(), markup+"&tab=x#", nil, graph.Label(markup, markup))
	require.NoError(t, err)

	p := open(t, browser, s.url, "key="+key)
	p.press(markup)
	p.see("h1", markup+"&tab=x#")
	p.see(".card dd", markup)
	p.see(".message", markup+`\u202e`)
	p.see(".call", "9007199254740993")
	assert.Contains(t, p.texts(".node title"), "<b id=x>")
	assert.Empty(t, p.texts("#x, main img"))
	p.see("nav a", "State").MustClick()
	p.see(".state", `"order": -9223372036854775808`)
	assert.Empty(t, p.texts("#x, main img"))
}

func narrow(t *testing.T, browser *rod.Browser, s *shop) {
	const id = "a-thread-whose-id-is-a-good-deal-wider-than-the-window-of-a-phone"
	s.run(id, 7, "slow")
	p := open(t, browser, s.url, "key="+key)
	p.MustSetViewport(340, 640, 1, false)
	for _, step := range [][2]string{{id, ".conversation"}, {"Timeline", ".timeline"}, {"Health", "table"}, {"Threads", "[data-open=list]"}} {
		p.press(step[0])
		p.MustElement(step[1])
		assert.LessOrEqual(t, p.MustEval(`() => document.documentElement.scrollWidth`).Int(), 340, step[0])
	}
}

func paged(t *testing.T, browser *rod.Browser, s *shop) {
	longThread(t, s.store, 120)
	p := open(t, browser, s.url, at("long", ""))
	p.see(".message", "Message 120")
	assert.ElementsMatch(t, []string{"start → step", "step → step", "step → end"}, p.texts(".edge.taken title"))
	p.press("Show earlier (20 messages)")
	p.MustWait(`() => document.querySelectorAll('.message').length === 120`)
	p.press("Timeline")
	newest := *p.MustElement(".checkpoint").MustAttribute("data-checkpoint")
	p.press("Older checkpoints")
	p.MustWait(`(id) => document.querySelector('.checkpoint').dataset.checkpoint !== id`, newest)
	p.press("Older checkpoints")
	p.see("summary", "New turn")
}

func health(t *testing.T, browser *rod.Browser, s *shop) {
	s.run("slow", 7, "slow")
	s.run("done", 0, "")
	p := open(t, browser, s.url, "view=health&key="+key)
	assert.Contains(t, p.see("tr", "orders").MustText(), "closed")
	assert.Regexp(t, `^look_up\s+node\s+2\s+1\s+1\s.*s \*$`, p.see("tr", "look_up").MustText())
	p.see("p", "For a whole run of 3 steps")
}
