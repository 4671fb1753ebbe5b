package journal

// EffectStatus is what is known of an effect.
type EffectStatus string

// The statuses of an effect.
const (
	EffectPending   EffectStatus = "pending"
	EffectSucceeded EffectStatus = "succeeded"
	EffectFailed    EffectStatus = "failed"
	EffectUnknown   EffectStatus = "unknown"
	EffectInDoubt   EffectStatus = "in_doubt"
)

// Intent describes an effect before it is first sent.
type Intent struct {
	Name       string `cbor:"1,keyasint"`
	ID         string `cbor:"2,keyasint,omitempty"`
	Path       string `cbor:"3,keyasint,omitempty"`
	Input      []byte `cbor:"4,keyasint,omitempty"`
	Shape      []byte `cbor:"5,keyasint,omitempty"` // of the result; nil when the effect is a whole node
	Undoes     string `cbor:"6,keyasint,omitempty"` // the key of another effect
	Idempotent bool   `cbor:"7,keyasint,omitempty"`
	Tool       bool   `cbor:"9,keyasint,omitempty"` // it is a whole tool call, not a part of one
	intent1
}

// IsNode reports whether the effect is an AtMostOnce node.
func (i *Intent) IsNode() bool { return i.Shape == nil }

// Effect is an entry of the ledger.
type Effect struct {
	Key      string       `cbor:"1,keyasint"`
	Intent   Intent       `cbor:"2,keyasint"`
	Run      int          `cbor:"3,keyasint"`
	Step     int          `cbor:"4,keyasint"`
	Status   EffectStatus `cbor:"5,keyasint"`
	Doubt    bool         `cbor:"6,keyasint,omitempty"` // an earlier send may have landed
	Sends    int          `cbor:"7,keyasint"`
	Tries    int          `cbor:"8,keyasint,omitempty"` // sends since attempts were last granted
	RetryAt  int64        `cbor:"9,keyasint,omitempty"` // 0 if no send is to follow a failure
	Started  int64        `cbor:"10,keyasint"`
	Updated  int64        `cbor:"11,keyasint"`
	Seq      int64        `cbor:"12,keyasint"` // the record of its last send
	Result   []byte       `cbor:"13,keyasint,omitempty"`
	Failure  *Failure     `cbor:"14,keyasint,omitempty"`
	Checked  bool         `cbor:"15,keyasint,omitempty"`
	Resolved bool         `cbor:"16,keyasint,omitempty"`
	Undone   bool         `cbor:"17,keyasint,omitempty"`
	Deadline int64        `cbor:"20,keyasint,omitempty"` // until when a driver that may be alive may be sending it
	Order    int          `cbor:"21,keyasint,omitempty"` // the thread's Writes as of its outcome

	// Whose it is. See claim.go.
	Made       int    `cbor:"22,keyasint,omitempty"` // the turn that sent it
	Turn       int    `cbor:"23,keyasint,omitempty"` // the last turn that held it
	Unclaimed  int64  `cbor:"24,keyasint,omitempty"` // since when no work holds it, or 0
	Inherited  bool   `cbor:"25,keyasint,omitempty"` // it was released while it was unsettled
	Late       int64  `cbor:"26,keyasint,omitempty"` // the record that then found it applied
	Calls      []Call `cbor:"27,keyasint,omitempty"` // the tool call that made it, then those that were told of it
	TurnedAway bool   `cbor:"28,keyasint,omitempty"` // a call was, because this is in doubt
	effect1
}

// Unsettled reports whether the effect is being sent, or its outcome is unknown.
func (e *Effect) Unsettled() bool { return e.Status == EffectPending || e.Status == EffectUnknown }

// Applied reports whether the effect has landed, and stands.
func (e *Effect) Applied() bool { return e.Status == EffectSucceeded && !e.Undone }

// MayStand reports whether the effect is applied, or may be.
func (e *Effect) MayStand() bool { return e.Status != EffectFailed && !e.Undone }

// Effect returns the ledger's entry for key, or nil.
func (t *Thread) Effect(key string) *Effect { return t.index.byKey[key] }

// Send is the intent to send an effect, once.
type Send struct {
	At       int64   `cbor:"1,keyasint"`
	Scope    int64   `cbor:"2,keyasint"`
	Key      string  `cbor:"3,keyasint"`
	Intent   *Intent `cbor:"4,keyasint,omitempty"` // on a call's first send, or with a new input
	Cleared  bool    `cbor:"5,keyasint,omitempty"` // a check showed that no earlier send landed
	Deadline int64   `cbor:"6,keyasint,omitempty"`
	Call     *Call   `cbor:"7,keyasint,omitempty"` // that it is made for
}

func (*Send) code() code { return codeSend }

func (op *Send) apply(t *Thread) error {
	s, err := t.scope(op.Scope)
	if err != nil {
		return err
	}
	e := t.Effect(op.Key)
	if e == nil {
		e = &Effect{Key: op.Key}
		t.Ledger = append(t.Ledger, e)
		t.index.add(e)
	}
	e.Doubt = e.Doubt && !op.Cleared
	if !e.Doubt { // the receiver has not seen the key, so the effect starts here, as this call's own
		e.Started, e.Made, e.Inherited = op.At, t.Run.Turn, false
		if op.Call != nil && !e.MadeBy(op.Call.ID) {
			e.Calls = nil
		}
	}
	t.claim(e, op.Call)
	if op.Intent != nil {
		e.Intent, e.Tries = *op.Intent, 0
	}
	e.Run, e.Step, e.Seq, e.Updated = t.Run.Number, t.Root.Frame.Step+1, t.Seq, op.At
	e.Status, e.RetryAt, e.Resolved, e.Deadline = EffectPending, 0, false, op.Deadline
	e.Sends++
	e.Tries++
	s.Effect = op.Key
	mark(s)
	return nil
}

// Outcome is what became of a send, or what a check or a person found.
type Outcome struct {
	At       int64        `cbor:"1,keyasint"`
	Key      string       `cbor:"2,keyasint"`
	Status   EffectStatus `cbor:"3,keyasint"`
	Result   []byte       `cbor:"4,keyasint,omitempty"`
	Failure  *Failure     `cbor:"5,keyasint,omitempty"`
	RetryAt  int64        `cbor:"6,keyasint,omitempty"`
	Checked  bool         `cbor:"7,keyasint,omitempty"`
	Resolved bool         `cbor:"8,keyasint,omitempty"`
}

func (*Outcome) code() code { return codeOutcome }

func (op *Outcome) apply(t *Thread) error {
	e := t.Effect(op.Key)
	if e == nil || op.Status != EffectSucceeded && op.Failure == nil {
		return damaged("it has a wrong outcome for effect %q", op.Key)
	}
	e.Status, e.Result, e.Failure, e.RetryAt, e.Updated = op.Status, op.Result, op.Failure, op.RetryAt, op.At
	e.Checked, e.Resolved, e.Deadline, e.TurnedAway = op.Checked, op.Resolved, 0, false
	e.Doubt = op.Status == EffectUnknown || op.Status == EffectInDoubt
	if op.Resolved {
		e.Tries = 0
	}
	if op.RetryAt != 0 {
		t.Run.Retries++
	}
	switch op.Status {
	case EffectSucceeded:
		t.applied(e)
	case EffectFailed:
		e.Inherited = false
	}
	e.Order = t.Writes
	return nil
}

func (t *Thread) applied(e *Effect) {
	t.Writes++
	if e.Inherited {
		e.Late = t.Seq
	}
	if undone := t.Effect(e.Intent.Undoes); undone != nil {
		undone.Undone = true
	}
	for _, visit := range t.Root.Children {
		visit.Crashes = 0
	}
}
