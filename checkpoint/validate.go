package checkpoint

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

func checkSize(what string, size, limit int) error {
	if size > limit {
		return invalid("%s has %d bytes, and the limit is %d", what, size, limit)
	}
	return nil
}

// checkText accepts the strings that every database stores and compares as they are.
func checkText(what, s string, limit int) error {
	if err := checkSize(what, len(s), limit); err != nil {
		return err
	}
	if !utf8.ValidString(s) || strings.IndexByte(s, 0) >= 0 {
		return invalid("%s %q is not valid UTF-8 without NUL", what, s)
	}
	return nil
}

func checkName(what, s string, limit int) error {
	if s == "" {
		return invalid("%s is empty", what)
	}
	return checkText(what, s, limit)
}

func checkThread(id string) error { return checkName("the thread's ID", id, MaxID) }

func checkKey(key string) error { return checkName("the item's key", key, MaxKey) }

func checkRange(what string, n, low, high int64) error {
	if n < low || n > high {
		return invalid("%s is %d, and must be from %d to %d", what, n, low, high)
	}
	return nil
}

func checkAtLeast(what string, n, low int64) error {
	if n < low {
		return invalid("%s is %d, and must be at least %d", what, n, low)
	}
	return nil
}

func checkTTL(ttl, low time.Duration) error {
	if ttl < low {
		return invalid("the lifetime is %v, and must be at least %v", ttl, low)
	}
	return nil
}

func checkTime(what string, t time.Time) error {
	return checkRange(what, int64(t.UTC().Year()), 1, 9999)
}

func (l Lease) check() error {
	return cmp.Or(checkThread(l.Thread), checkName("the lease's token", l.Token, MaxID))
}

func (s Summary) check() error {
	if len(s.Labels) > MaxLabels {
		return invalid("there are %d labels, and the limit is %d", len(s.Labels), MaxLabels)
	}
	for k, v := range s.Labels {
		if err := cmp.Or(checkText("a label's key", k, MaxID), checkText("a label's value", v, MaxID)); err != nil {
			return err
		}
	}
	return cmp.Or(
		checkText("the graph's name", s.Graph, MaxID),
		checkText("the status", s.Status, MaxID),
		checkTime("the year of the wake time", s.Wake),
	)
}

func (w Write) check() error {
	for _, id := range w.Ack {
		if err := checkMessage(id); err != nil {
			return err
		}
	}
	for id, wake := range w.Park {
		if err := cmp.Or(checkMessage(id), checkTime("the year of the wake time", wake)); err != nil {
			return err
		}
	}
	for _, r := range w.Records {
		if err := checkSize("a record", len(r), MaxRecord); err != nil {
			return err
		}
	}
	if w.Summary != nil {
		if err := w.Summary.check(); err != nil {
			return err
		}
	}
	if len(w.Records) == 0 {
		return cmp.Or(checkRange("the sequence number of a write with no records", w.Seq, 0, 0), checkRange("its base", w.Base, 0, 0))
	}
	return cmp.Or(
		checkRange("the sequence number", w.Seq, 1, MaxSeq-int64(len(w.Records))+1),
		checkRange("the base", w.Base, 0, w.Last()),
	)
}

func (q Query) check() error {
	return cmp.Or(
		Summary{Graph: q.Graph, Status: q.Status, Labels: q.Labels}.check(),
		checkText("the cursor's ID", q.After.ID, MaxID),
		checkTime("the year of the cursor", q.After.Updated),
		checkAtLeast("the limit", int64(q.Limit), 0),
	)
}

func checkMessage(id string) error { return checkName("the message's ID", id, MaxKey) }

func checkTexts(what string, texts []string) error {
	for _, text := range texts {
		if err := checkText(what, text, MaxID); err != nil {
			return err
		}
	}
	return nil
}

func (m Message) check() error {
	return cmp.Or(
		checkThread(m.Thread), checkMessage(m.ID),
		checkText("the graph's name", m.Graph, MaxID), checkText("the owner", m.Owner, MaxID),
		checkTime("the year of the wake time", m.Wake), checkSize("the message", len(m.Body), MaxRecord),
	)
}

func (q MailQuery) check() error {
	return cmp.Or(
		checkTexts("a thread's ID", q.Threads), checkTexts("the prefix, owner or cursor", []string{q.Prefix, q.Owner, q.AfterThread}),
		checkAtLeast("the limit", int64(q.Limit), 0),
	)
}

func (q Take) check() error {
	return cmp.Or(
		checkName("the lease's token", q.Token, MaxID), checkTTL(q.TTL, 1),
		checkAtLeast("the number of graphs", int64(len(q.Graphs)), 1), checkTexts("a graph's name", q.Graphs),
		checkTexts("an owner", q.Skip), checkAtLeast("the limit", int64(q.Limit), 1),
	)
}
