package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/llm"
)

// A field is a top-level field of a state.
type field struct {
	name     string // in the protocol
	stored   string // in the store
	goName   string
	index    []int
	typ      reflect.Type
	messages bool // it is a conversation
	appends  bool // what is sent is added to it
	input    bool
	public   bool
}

type fields []*field

// fieldsOf lists a struct's fields as a graph stores them.
func fieldsOf(t reflect.Type, index ...int) (list fields) {
	for sf := range t.Fields() {
		name, _, _ := strings.Cut(sf.Tag.Get("json"), ",")
		at := slices.Concat(index, sf.Index)
		switch {
		case sf.Tag.Get("belay") == "-":
		case sf.Anonymous && name == "" && sf.Type.Kind() == reflect.Struct && !marshalsItself(sf.Type):
			list = append(list, fieldsOf(sf.Type, at...)...)
		case sf.IsExported():
			f := &field{
				stored: cmp.Or(name, sf.Name), goName: sf.Name, index: at, typ: sf.Type,
				messages: sf.Type == reflect.TypeFor[[]llm.Message](), appends: sf.Tag.Get("belay") == "append",
			}
			if f.name = f.stored; f.messages && sf.Name == "Messages" {
				f.name, f.input, f.public = "messages", true, true
			}
			list = append(list, f)
		}
	}
	return list
}

func marshalsItself(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]())
}

func (fs fields) named(name string) *field {
	for _, matches := range []func(*field) bool{
		func(f *field) bool { return f.name == name },
		func(f *field) bool { return strings.EqualFold(f.name, name) || strings.EqualFold(f.goName, name) },
	} {
		if i := slices.IndexFunc(fs, matches); i >= 0 {
			return fs[i]
		}
	}
	return nil
}

func (fs fields) mark(names []string, set func(*field)) error {
	for _, name := range names {
		f := fs.named(name)
		if f == nil {
			return fmt.Errorf("the state has no field %q", name)
		}
		set(f)
	}
	return nil
}

func (f *field) of(state reflect.Value) reflect.Value { return state.FieldByIndex(f.index) }

// among returns those of a state's changes that are to f.
func (f *field) among(changes []graph.Change) []graph.Change {
	return slices.DeleteFunc(slices.Clone(changes), func(c graph.Change) bool {
		return c.Path != "" && !within(c.Path, f.stored) && !strings.HasPrefix(c.Path, f.stored+".")
	})
}

// conversation is the value of a field that holds messages.
func (f *field) conversation(state reflect.Value) *[]llm.Message {
	list, _ := reflect.TypeAssert[*[]llm.Message](f.of(state).Addr())
	return list
}

// view returns what a caller sees of a state.
func (fs fields) view(state reflect.Value, operator bool) object {
	values := object{}
	for _, f := range fs {
		if f.public || operator {
			values[f.name] = f.view(state, operator)
		}
	}
	return values
}

func (f *field) view(state reflect.Value, operator bool) any {
	v := f.of(state)
	switch {
	case f.messages:
		return viewMessages(identified(*f.conversation(state)), operator)
	case marshalsItself(f.typ):
	case v.Kind() == reflect.Slice && v.IsNil():
		v = reflect.MakeSlice(f.typ, 0, 0)
		return encode(v.Interface())
	case v.Kind() == reflect.Map && v.IsNil():
		return object{}
	}
	return encode(v.Addr().Interface())
}

// A patch holds new values for fields by name. Once checked, its messages are in
// llm's form and have ids, so that applying it again gives the same state.
type patch map[string]json.RawMessage

// checkInput returns the patch for a run's input, which is the same for all callers.
func (fs fields) checkInput(sent patch) (patch, error) {
	if f := fs.named("context"); f == nil || !f.input {
		delete(sent, "context") // Agent Chat UI adds it
	}
	return fs.check(sent, false)
}

// check turns what was sent into a patch. An operator's edit may hold anything.
func (fs fields) check(sent patch, operatorEdit bool) (patch, error) {
	checked := patch{}
	for _, name := range slices.Sorted(maps.Keys(sent)) {
		f, value := fs.named(name), sent[name]
		var err error
		switch {
		case !operatorEdit && (f == nil || !f.input):
			err = refuse(http.StatusForbidden, "%q is not an input of this graph", clip(name))
		case f == nil:
			err = invalid("the state has no field %q", clip(name))
		case checked[f.name] != nil:
			err = invalid("%q is given twice", f.name)
		case f.messages:
			var list []llm.Message
			list, err = parseMessages(value, operatorEdit)
			checked[f.name] = encode(list)
		default:
			_, err = f.decode(value)
			checked[f.name] = value
		}
		if err != nil {
			return nil, err
		}
	}
	return checked, nil
}

func (f *field) decode(raw json.RawMessage) (reflect.Value, error) {
	v := reflect.New(f.typ)
	dec := json.NewDecoder(bytes.NewReader(raw))
	dec.DisallowUnknownFields()
	return v.Elem(), malformed(fmt.Sprintf("field %q", f.name), dec.Decode(v.Interface()))
}

// values decodes a checked patch.
func (fs fields) values(p patch) (map[*field]reflect.Value, error) {
	values := map[*field]reflect.Value{}
	for name, raw := range p {
		f := fs.named(name)
		if f == nil {
			return nil, invalid("the state no longer has the field %q", name)
		}
		v, err := f.decode(raw)
		if values[f] = v; err != nil {
			return nil, err
		}
	}
	return values, nil
}

// edit returns the function that applies an operator's checked patch.
func (fs fields) edit(p patch) (edit, error) {
	values, err := fs.values(p)
	return func(state reflect.Value) {
		for f, v := range values {
			switch {
			case f.messages:
				sent, _ := reflect.TypeAssert[[]llm.Message](v)
				list := f.conversation(state)
				*list = addMessages(*list, sent, true)
			case f.appends:
				f.of(state).Set(reflect.AppendSlice(f.of(state), v))
			default:
				f.of(state).Set(v)
			}
		}
	}, err
}

// clearInputs takes a thread's first input out of its first state.
func (fs fields) clearInputs(state reflect.Value) {
	for _, f := range fs {
		switch {
		case f.input && f.messages:
			list := f.conversation(state)
			*list = slices.DeleteFunc(*list, func(m llm.Message) bool { return m.Role == llm.RoleUser })
		case f.input:
			f.of(state).SetZero()
		}
	}
}
