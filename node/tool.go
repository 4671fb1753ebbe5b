package node

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/belay-go/belay/internal/schema"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/resilience"
)

const (
	defaultToolTimeout = 30 * time.Second
	defaultToolBackoff = 500 * time.Millisecond
	maxToolName        = 64
)

var notInToolName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// Tool is something that a model can call. Make one with [NewTool], [RawTool],
// [TextTool] or [AgentTool]. Its mistakes are reported when a graph is compiled.
type Tool struct {
	spec      llm.Tool
	shape     *schema.Shape
	in, out   reflect.Type
	checkType func(json.RawMessage) (json.RawMessage, error)
	formerly  []string
	run       func(context.Context, json.RawMessage) (json.RawMessage, error)
	peer      string // that it transfers the conversation to

	readOnly, ownEffects, idempotent, repeatable, oneRequest bool
	agent                                                    bool // it is a child agent, which runs beside a reply's other calls

	check    func(context.Context, string, json.RawMessage) (json.RawMessage, bool, error)
	settle   time.Duration
	timeout  time.Duration
	retry    resilience.Retry
	breaker  *resilience.Breaker
	backup   *Tool
	approval *approval
	mistakes []error
}

// NewTool makes a tool of fn. In is a struct, from which the model gets a JSON
// Schema: a field is required unless it is omitempty or omitzero, and its
// `jsonschema` tag describes it. Arguments are validated before fn runs. In may add
// to that with either of these methods:
//
//	RefineSchema(*jsonschema.Schema) // of github.com/google/jsonschema-go, for enums and bounds
//	Validate() error
//
// The model reads a string result as it is, and any other as JSON. It reads a
// plain error too, which is not retried. Wrap other errors with %w, so that outages
// are told from answers.
//
// Unless an option says otherwise, the tool is a write: a [graph.Effect] with the
// tool's name, whose key is [graph.IdempotencyKey] of fn's context. After a
// timeout, a transport error, a 5xx, a panic or a crash, its outcome is unknown.
// After any other error it is in doubt, and an equal call is not sent. So return
// [resilience.Refused] for an error that has changed nothing.
func NewTool[In, Out any](name, description string, fn func(context.Context, In) (Out, error), opts ...ToolOption) Tool {
	sh, err := shapeOf[In]()
	return newTool(name, description, sh, err, fn).With(opts...)
}

// RawTool is [NewTool] for arguments that have a JSON Schema and no Go type. They
// are validated against it, and reach fn as a JSON object.
func RawTool[Out any](name, description string, jsonSchema json.RawMessage, fn func(context.Context, json.RawMessage) (Out, error), opts ...ToolOption) Tool {
	sh, err := schema.Parse(jsonSchema)
	return newTool(name, description, sh, err, fn).With(opts...)
}

// TextCaller is a tool that takes and returns text, such as any of langchaingo's.
type TextCaller interface {
	Name() string
	Description() string
	Call(ctx context.Context, input string) (string, error)
}

// TextInput is the arguments of a [TextTool] or an [AgentTool].
type TextInput struct {
	Input string `json:"input"`
}

// TextTool makes a tool of t, a write unless an option says otherwise. Characters
// that providers refuse in a name become underscores.
func TextTool(t TextCaller, opts ...ToolOption) Tool {
	name := notInToolName.ReplaceAllString(t.Name(), "_")
	return NewTool(name[:min(len(name), maxToolName)], t.Description(), func(ctx context.Context, in TextInput) (string, error) {
		return t.Call(ctx, in.Input)
	}, opts...)
}

func newTool[In, Out any](name, description string, sh *schema.Shape, err error, fn func(context.Context, In) (Out, error)) Tool {
	t := Tool{
		spec: llm.Tool{Name: name, Description: description}, shape: sh, in: reflect.TypeFor[In](), out: reflect.TypeFor[Out](),
		checkType: checkAs[In], timeout: defaultToolTimeout, mistakes: []error{err},
	}
	if err == nil {
		t.spec.Schema = sh.Shown
	}
	if fn != nil {
		t.run = func(ctx context.Context, arguments json.RawMessage) (json.RawMessage, error) {
			in, err := schema.Decode[In](arguments)
			if err != nil {
				return nil, resilience.NotApplied(err)
			}
			out, err := fn(ctx, in)
			if err != nil {
				return nil, err
			}
			return encodeResult(out), nil
		}
	}
	return t.With(Retry(resilience.Retry{}), Breaker(resilience.Breaker{}))
}

// checkAs holds arguments to their Go type. It returns them as that type writes them, if
// that loses nothing, so that a field left out equals one set to zero.
func checkAs[In any](arguments json.RawMessage) (json.RawMessage, error) {
	in, err := decodeValid[In](arguments)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(in)
	if err != nil {
		return nil, nil
	}
	again, err := schema.Decode[In](encoded)
	if err != nil || !reflect.DeepEqual(in, again) {
		return nil, nil
	}
	return schema.Canonical(encoded), nil
}

// encodeResult cannot fail, since by now the tool has done its work.
func encodeResult(out any) json.RawMessage {
	data, err := schema.Encode(out)
	if err != nil {
		data, _ = schema.Encode("The call succeeded, but its result cannot be shown: " + err.Error())
	}
	return data
}

// With returns a copy of t with more options.
func (t Tool) With(opts ...ToolOption) Tool {
	t.mistakes = slices.Clip(t.mistakes)
	for _, opt := range opts {
		if opt != nil {
			opt(&t)
		}
	}
	return t
}

// Spec returns the tool as a model sees it.
func (t Tool) Spec() llm.Tool { return t.spec }

// Err returns the mistakes in the tool's declaration, as Compile would report them.
func (t Tool) Err() error {
	errs := append(slices.Clip(t.mistakes), t.retry.Validate())
	name := t.spec.Name
	if name == "" || len(name) > maxToolName || notInToolName.MatchString(name) {
		errs = append(errs, fmt.Errorf("its name must be 1 to %d ASCII letters, digits, underscores or hyphens", maxToolName))
	}
	if name == ConfirmTool {
		errs = append(errs, errors.New("its name is that of an agent's own tool"))
	}
	if t.run == nil {
		errs = append(errs, errors.New("it has no function"))
	}
	if t.readOnly && t.ownEffects {
		errs = append(errs, errors.New("it is both ReadOnly and OwnEffects"))
	}
	if !t.writes() && (t.idempotent || t.check != nil) {
		errs = append(errs, errors.New("only a write takes Idempotent or Check, and it is ReadOnly or OwnEffects"))
	}
	if b := t.backup; b != nil {
		if errs = append(errs, b.Err()); b.spec.Name == name || b.backup != nil || b.approval != nil || b.in != t.in {
			errs = append(errs, errors.New("its backup needs another name and the same arguments, and can have no backup or approval of its own"))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("tool %q: %w", name, err)
	}
	return nil
}

// writes reports whether a call of t is itself an effect.
func (t *Tool) writes() bool { return !t.readOnly && !t.ownEffects }

// mayWrite reports whether a call of t can lead to an effect.
func (t *Tool) mayWrite() bool { return !t.readOnly || t.backup != nil && !t.backup.readOnly }

func (t *Tool) chain() []*Tool {
	if t.backup == nil {
		return []*Tool{t}
	}
	return []*Tool{t, t.backup}
}

// arguments are a call's, once they have been validated. Both forms are canonical, so
// the order of fields plays no part.
type arguments struct {
	json  json.RawMessage
	typed json.RawMessage // as the Go type writes them, or nil
}

func (a arguments) forms() []json.RawMessage {
	if a.typed == nil {
		return []json.RawMessage{a.json}
	}
	return []json.RawMessage{a.json, a.typed}
}

func (a arguments) equal(b arguments) bool {
	return bytes.Equal(a.json, b.json) || a.typed != nil && bytes.Equal(a.typed, b.typed)
}

func (t *Tool) parse(text string) (args arguments, err error) {
	// Some servers stream {} as nothing. For a write, that could hide arguments that were lost.
	if t.readOnly && strings.TrimSpace(text) == "" {
		text = "{}"
	}
	args.json, err = t.shape.Accept(text)
	if err == nil {
		args.typed, err = t.checkType(args.json)
	}
	return args, err
}
