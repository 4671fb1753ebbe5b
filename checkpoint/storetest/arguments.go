package storetest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/belay-go/belay/checkpoint"
)

// everyCall calls each method but Watch and Close, on the thread and the item that l names.
func (s *subject) everyCall(ctx context.Context, l checkpoint.Lease) map[string]error {
	return map[string]error{
		"Claim":   errorOf(s.Claim(ctx, l, long, true)),
		"Renew":   s.Renew(ctx, l, long),
		"Append":  s.Append(ctx, l, write(2, "b")),
		"Read":    errorOf(s.Read(ctx, l.Thread, 0, 0)),
		"Thread":  errorOf(s.Thread(ctx, l.Thread)),
		"List":    errorOf(s.List(ctx, checkpoint.Query{Graph: l.Thread})),
		"Post":    errorOf(s.Post(ctx, letter(l.Thread, "m"))),
		"Mail":    errorOf(s.Mail(ctx, checkpoint.MailQuery{Threads: []string{l.Thread}})),
		"Take":    errorOf(s.Take(ctx, newTake(1, l.Thread))),
		"Compact": s.Compact(ctx, l.Thread, l.Token, checkpoint.Record{Seq: 1}),
		"Release": s.Release(ctx, l),
		"Delete":  s.Delete(ctx, l),
		"Put":     errorOf(s.Put(ctx, item(l.Thread, "v", 0), 0)),
		"Get":     errorOf(s.Get(ctx, l.Thread)),
		"Scan":    errorOf(s.Scan(ctx, l.Thread, "", 1)),
		"Remove":  s.Remove(ctx, l.Thread, checkpoint.AnyVersion),
	}
}

// noise returns text that does not compress.
func noise(seed uint64, n int) string {
	random, text := rand.New(rand.NewPCG(seed, 0)), make([]byte, n)
	for i := range text {
		text[i] = byte('!' + random.IntN(94))
	}
	return string(text)
}

var argumentChecks = []check{
	{"NamesAreLiteral", func(ctx context.Context, s *subject) {
		names := []string{
			"a", "A", "a ", "ab", "a%", "a_", "%", "*", "a?", "[a]", "a'", `a"`, `a\`, "a/b", "../a", "a:b", "{a}", "a,b", "a=a",
			"'; DROP TABLE threads; --", "$.a", "$1", "NULL", "null", "1", "01", "1.0", "é", "e\u0301", "<&>\u2028", "a\n\x01", "🧗",
		}
		for _, name := range names {
			s.save(name, checkpoint.Summary{Graph: name, Status: name, Labels: labels{name: "v", "k": name}})
			s.put(name+"|", name, 0, 0)
		}
		for _, name := range names {
			s.Equal(checkpoint.Summary{Graph: name, Status: name, Labels: labels{name: "v", "k": name}}, s.row(name).Summary)
			s.log(name, 0, 0, 1, "r")
			for _, q := range []checkpoint.Query{{Graph: name}, {Status: name}, {Labels: labels{name: "v"}}, {Labels: labels{"k": name}}} {
				s.lists(q, name)
			}
			s.scans(name+"|", "", 9, name+"|")
		}
		for _, name := range names {
			s.post(message{Thread: name + "|", ID: name, Graph: name + "|", Owner: name, Body: []byte("m")})
		}
		for _, name := range names {
			for _, q := range []checkpoint.MailQuery{{Threads: []string{name + "|"}}, {Prefix: name + "|"}, {Owner: name}} {
				s.mails(q, name)
			}
			q := newTake(9, name+"|")
			q.Skip = []string{name}
			s.takes(q)
			q.Skip = nil
			s.takes(q, name+"|")
			s.append(checkpoint.Lease{Thread: name + "|", Token: q.Token}, checkpoint.Write{Park: wakes{name: checkpoint.Never()}})
			s.mails(checkpoint.MailQuery{Owner: name, Due: true})
			s.append(checkpoint.Lease{Thread: name + "|", Token: q.Token}, checkpoint.Write{Ack: []string{name}})
		}
		s.mails(allMail)
		s.save("split", checkpoint.Summary{Graph: "x:y", Status: "z", Labels: labels{"x:y": "z", "x=y": "z"}})
		s.lists(checkpoint.Query{Graph: "x", Status: "y:z"})
		s.lists(checkpoint.Query{Labels: labels{"x": "y:z"}})
		s.lists(checkpoint.Query{Labels: labels{"x": "y=z"}})
	}},
	{"LongestNamesFit", func(ctx context.Context, s *subject) {
		id, key := noise(1, checkpoint.MaxID), noise(2, checkpoint.MaxKey)
		summary := checkpoint.Summary{Graph: noise(3, checkpoint.MaxID), Status: noise(4, checkpoint.MaxID), Labels: labels{}}
		for i := range uint64(checkpoint.MaxLabels) {
			summary.Labels[noise(100+i, checkpoint.MaxID)] = noise(200+i, checkpoint.MaxID)
		}
		s.save(id, summary)
		s.Equal(summary, s.row(id).Summary)
		s.lists(checkpoint.Query{Graph: summary.Graph, Status: summary.Status, Labels: summary.Labels}, id)
		m := s.post(message{Thread: noise(5, checkpoint.MaxID), ID: key, Graph: summary.Graph, Owner: noise(6, checkpoint.MaxID)})
		s.mails(checkpoint.MailQuery{Owner: m.Owner}, key)
		s.takes(newTake(1, m.Graph), m.Thread)
		s.put(key, "v", 0, 0)
		s.scans(key, "", 1, key)
	}},
	{"BadNamesAreRefused", func(ctx context.Context, s *subject) {
		l := s.start("t")
		for _, bad := range []string{"a\x00b", "\xff", strings.Repeat("x", checkpoint.MaxKey+1)} {
			for method, err := range s.everyCall(ctx, newLease(bad)) {
				s.ErrorIs(err, checkpoint.ErrInvalid, method)
			}
			for _, summary := range []checkpoint.Summary{{Graph: bad}, {Status: bad}, {Labels: labels{bad: "v"}}, {Labels: labels{"k": bad}}} {
				s.ErrorIs(s.Append(ctx, l, summarized(write(1, "a"), summary)), checkpoint.ErrInvalid)
			}
		}
		s.Zero(s.row("t").Last)
	}},
	{"LimitsAreEnforced", func(ctx context.Context, s *subject) {
		l, huge, many := s.start("t"), make([]byte, checkpoint.MaxRecord+1), labels{}
		for i := range checkpoint.MaxLabels + 1 {
			many[fmt.Sprint(i)] = "v"
		}
		for what, err := range map[string]error{
			"empty ID":       errorOf(s.Claim(ctx, newLease(""), long, true)),
			"long ID":        errorOf(s.Claim(ctx, newLease(noise(1, checkpoint.MaxID+1)), long, true)),
			"empty token":    errorOf(s.Claim(ctx, checkpoint.Lease{Thread: "u"}, long, true)),
			"no lifetime":    s.Renew(ctx, l, 0),
			"seq of nothing": s.Append(ctx, l, write(1)),
			"seq 0":          s.Append(ctx, l, write(0, "a")),
			"seq too high":   s.Append(ctx, l, write(checkpoint.MaxSeq, "a", "b")),
			"base past last": s.Append(ctx, l, checkpoint.Write{Seq: 1, Records: [][]byte{{1}}, Base: 2}),
			"huge record":    s.Append(ctx, l, checkpoint.Write{Seq: 1, Records: [][]byte{{1}, huge}}),
			"many labels":    s.Append(ctx, l, summarized(write(1, "a"), checkpoint.Summary{Labels: many})),
			"distant wake":   s.Append(ctx, l, summarized(write(1, "a"), checkpoint.Summary{Wake: time.Unix(1<<50, 0)})),
			"huge snapshot":  s.Compact(ctx, "t", l.Token, checkpoint.Record{Seq: 1, Data: huge}),
			"huge message":   errorOf(s.Post(ctx, message{Thread: "t", ID: "m", Body: huge})),
			"no message ID":  errorOf(s.Post(ctx, letter("t", ""))),
			"no graphs":      errorOf(s.Take(ctx, newTake(1))),
			"empty batch":    errorOf(s.Take(ctx, newTake(0, "g"))),
			"negative from":  errorOf(s.Read(ctx, "t", -1, 0)),
			"negative limit": errorOf(s.List(ctx, checkpoint.Query{Limit: -1})),
			"empty key":      errorOf(s.Put(ctx, item("", "v", 0), 0)),
			"huge value":     errorOf(s.Put(ctx, checkpoint.Item{Key: "k", Value: huge}, 0)),
			"negative ttl":   errorOf(s.Put(ctx, item("k", "v", 0), -1)),
		} {
			s.ErrorIs(err, checkpoint.ErrInvalid, what)
		}
		s.Zero(s.row("t").Last)
	}},
	{"NothingIsSharedWithTheCaller", func(ctx context.Context, s *subject) {
		l, data, tags := s.start("t"), []byte("data"), labels{"k": "v"}
		w := checkpoint.Write{Seq: 1, Records: [][]byte{data, data}, Summary: &checkpoint.Summary{Labels: tags}}
		s.append(l, w)
		s.NoError(s.Compact(ctx, "t", l.Token, checkpoint.Record{Seq: 1, Data: data}))
		s.post(message{Thread: "t", ID: "m", Body: data})
		s.NoError(errorOf(s.Put(ctx, checkpoint.Item{Key: "k", Value: data}, 0)))
		s.Equal([][]byte{[]byte("data"), []byte("data")}, w.Records)

		clear(data)
		clear(tags)
		clear(w.Records)
		clear(s.row("t").Labels)
		clear(s.mailbox("t")[0].Body)
		clear(s.get("k").Value)
		s.log("t", 0, 0, 1, "data", "data")
		s.Equal(labels{"k": "v"}, s.row("t").Labels)
		s.Equal("data", string(s.mailbox("t")[0].Body))
		s.Equal("data", string(s.get("k").Value))
	}},
	{"EndedContextChangesNothing", func(ctx context.Context, s *subject) {
		l := s.start("t", "a")
		before := s.row("t")
		ended, cancel := context.WithCancel(ctx)
		cancel()
		for method, err := range s.everyCall(ended, l) {
			s.ErrorIs(err, context.Canceled, method)
		}
		s.Equal(before, s.row("t"))
	}},
	{"ClosedStoreRefusesEveryCall", func(ctx context.Context, s *subject) {
		l := s.start("t", "a")
		s.NoError(s.Close())
		for method, err := range s.everyCall(ctx, l) {
			s.ErrorIs(err, checkpoint.ErrClosed, method)
		}
	}},
}
