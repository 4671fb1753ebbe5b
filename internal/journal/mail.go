package journal

import (
	"cmp"
	"slices"
	"strconv"
)

// Receipt is what became of a turn that came by mail.
type Receipt struct {
	Request string `cbor:"1,keyasint"`
	Mark    string `cbor:"2,keyasint,omitempty"`
	Posted  int64  `cbor:"3,keyasint"`
	Meta    []byte `cbor:"4,keyasint,omitempty"`
	Guest   bool   `cbor:"20,keyasint,omitempty"`
	Found   int64  `cbor:"21,keyasint,omitempty"` // the newest checkpoint before it was taken

	// Set by the fold.
	Run   int      `cbor:"5,keyasint,omitempty"`  // that took it; 0 if it was dropped
	Seq   int64    `cbor:"6,keyasint,omitempty"`  // the record that took or dropped it
	Rest  *Stop    `cbor:"7,keyasint,omitempty"`  // the first since then at which the run had ended or needed someone
	Head  int64    `cbor:"8,keyasint,omitempty"`  // the checkpoint at that stop
	Ended *Request `cbor:"9,keyasint,omitempty"`  // how the run ended, once another has followed
	Cause *Failure `cbor:"10,keyasint,omitempty"` // the run's, if it had Failed when it was given up

	Start  int64 `cbor:"22,keyasint,omitempty"` // the checkpoint from which the run went on with it
	Sequel bool  `cbor:"23,keyasint,omitempty"` // no one posted it
}

// Receipt returns that of the turn with this request id, or nil.
func (t *Thread) Receipt(request string) *Receipt { return t.receipts[request] }

// Seen reports whether the thread has had a turn with this request id.
func (t *Thread) Seen(request string) bool {
	_, earlier := t.Requests[request]
	return earlier || t.receipts[request] != nil || request != "" && request == t.Run.Request
}

func (t *Thread) indexReceipt(r *Receipt) {
	if t.receipts == nil {
		t.receipts = map[string]*Receipt{}
	}
	t.receipts[r.Request] = r
}

// current returns the receipts of the current run, newest first.
func (t *Thread) current() (receipts []*Receipt) {
	for _, r := range slices.Backward(t.Receipts) {
		if r.Seq < t.Run.Begun {
			break
		}
		if r.Run == t.Run.Number {
			receipts = append(receipts, r)
		}
	}
	return receipts
}

// rest notes on the run's receipts that it has stopped.
func (t *Thread) rest(stop Stop) {
	for _, r := range t.current() {
		if r.Rest == nil {
			r.Rest, r.Head = &stop, t.Head
		}
	}
}

// keepCause notes on the receipts of a run that is being given up why it had Failed, if it had.
func (t *Thread) keepCause() {
	if t.Status != Failed {
		return
	}
	for _, r := range t.current() {
		r.Cause = t.Failure
	}
}

// sequel gives a receipt to a run that goes on after it needed someone, with no turn to move
// it. Only a run with Meta gets one: its server lists every stretch of work.
func (t *Thread) sequel(at int64) {
	neededSomeone := t.Status == Waiting || t.Status == Blocked || t.Status == Failed
	if !neededSomeone || t.Run.Meta == nil {
		return
	}
	r := &Receipt{
		Request: "sequel/" + strconv.FormatInt(t.Seq, 10), Posted: at, Meta: t.Run.Meta, Guest: t.GuestsOwn(),
		Run: t.Run.Number, Seq: t.Seq, Start: t.Head, Sequel: true,
	}
	t.Receipts = append(t.Receipts, r)
	t.indexReceipt(r)
}

// GuestsOwn reports whether it was a guest's turn that left the run at its newest checkpoint.
func (t *Thread) GuestsOwn() bool {
	receipts := t.current()
	return len(receipts) > 0 && receipts[0].Guest && receipts[0].Head == t.Head
}

// Accept says that the current run has taken a turn.
type Accept struct {
	Receipt Receipt           `cbor:"1,keyasint"`
	Labels  map[string]string `cbor:"2,keyasint,omitempty"`
	Steers  bool              `cbor:"3,keyasint,omitempty"` // it has joined the run before the current step
}

func (*Accept) code() code { return codeAccept }

func (op *Accept) apply(t *Thread) error {
	r := op.Receipt
	r.Run, r.Seq, r.Start = t.Run.Number, t.Seq, t.Head
	if last := len(t.Receipts) - 1; last >= 0 && t.Receipts[last].Sequel && t.Receipts[last].Seq == t.Seq {
		delete(t.receipts, t.Receipts[last].Request) // it was this turn that moved the run
		t.Receipts = t.Receipts[:last]
	}
	t.Receipts = append(t.Receipts, &r)
	t.indexReceipt(&r)
	t.label(op.Labels)
	if r.Meta != nil {
		t.Run.Meta = r.Meta
	}
	if op.Steers {
		t.Heard = t.Writes + 1
		for _, v := range t.Root.Children {
			v.Steered = true
		}
	}
	return nil
}

// Drop says that a turn will never run: it was withdrawn or superseded or, with a
// Failure, refused.
type Drop struct {
	At      int64    `cbor:"1,keyasint"`
	Receipt Receipt  `cbor:"2,keyasint"`
	Failure *Failure `cbor:"3,keyasint,omitempty"`
}

func (*Drop) code() code { return codeDrop }

func (op *Drop) apply(t *Thread) error {
	r := op.Receipt
	r.Seq, r.Head, r.Rest = t.Seq, t.Head, &Stop{At: op.At, Status: Cancelled, Failure: op.Failure}
	t.Receipts = append(t.Receipts, &r)
	t.indexReceipt(&r)
	return nil
}

// Note remembers a letter that is not a turn, so that a repeat of it is known.
type Note struct {
	ID   string `cbor:"1,keyasint"`
	Mark string `cbor:"2,keyasint,omitempty"`
}

func (*Note) code() code { return codeNote }

func (op *Note) apply(t *Thread) error {
	if t.Noted == nil {
		t.Noted = map[string]string{}
	}
	t.Noted[op.ID] = op.Mark
	return nil
}

// Work holds the signals that it has taken, as it does its effects, until its run ends.

// ID is that of the signal's message. One event may send signals of several names.
func (s Signal) ID() string { return "signal/" + Digest([]byte(s.Name)) + "/" + s.Request }

// Signals returns those that s and all below it hold.
func (s *Scope) Signals() (signals []Signal) {
	for c := range s.All() {
		signals = append(signals, c.Taken...)
	}
	return signals
}

// Offer puts signals that were taken on offer again, ahead of the mailbox's, or Withdraws
// some from there.
type Offer struct {
	Scopes    []int64  `cbor:"1,keyasint,omitempty"` // whose signals they are
	Signals   []Signal `cbor:"2,keyasint,omitempty"` // and these, which no scope holds
	Withdraws []string `cbor:"3,keyasint,omitempty"`
}

func (*Offer) code() code { return codeOffer }

func (op *Offer) apply(t *Thread) error {
	signals := slices.Clone(op.Signals)
	for _, id := range op.Scopes {
		s, err := t.scope(id)
		if err != nil {
			return err
		}
		for c := range s.All() {
			signals, c.Taken = append(signals, c.Taken...), nil
		}
	}
	for _, signal := range signals {
		t.unoffer(signal.ID())
		t.Offered = append(t.Offered, signal)
	}
	for _, id := range op.Withdraws {
		t.unoffer(id)
	}
	slices.SortStableFunc(t.Offered, func(a, b Signal) int { return cmp.Compare(a.Posted, b.Posted) })
	return nil
}

func (t *Thread) unoffer(id string) {
	t.Offered = slices.DeleteFunc(slices.Clone(t.Offered), func(s Signal) bool { return s.ID() == id })
}
