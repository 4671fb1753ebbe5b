// Package schema holds JSON to a JSON Schema, and writes it in a canonical form.
package schema

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// maxDigits bounds a number's length and exponent, since exact arithmetic on 1e999999999 would not end.
const maxDigits = 1000

// Shape is the JSON Schema of an object that a model writes.
type Shape struct {
	Shown    json.RawMessage
	resolved *jsonschema.Resolved
	typed    bool // a Go type, to which a null and a missing field are the same
}

// ForType returns the shape of a Go type, which is checked by one schema and shown as another.
func ForType(checked, shown *jsonschema.Schema) (*Shape, error) {
	text, err := json.Marshal(shown)
	if err != nil {
		return nil, err
	}
	resolved, err := checked.Resolve(nil)
	return &Shape{Shown: text, resolved: resolved, typed: true}, err
}

// Parse returns the shape of a JSON Schema. None at all is an object with no fields.
func Parse(schema json.RawMessage) (*Shape, error) {
	if len(schema) == 0 {
		schema = json.RawMessage(`{"type":"object","properties":{}}`)
	}
	var s jsonschema.Schema
	if err := json.Unmarshal(schema, &s); err != nil {
		return nil, fmt.Errorf("its schema: %w", err)
	}
	if !strings.Contains(s.Schema, "draft-07") {
		s.Schema = "" // the validator refuses other drafts by name, though tools use only what they share
	}
	resolved, err := s.Resolve(nil)
	if err != nil {
		return nil, fmt.Errorf("its schema: %w", err)
	}
	return &Shape{Shown: bytes.Clone(schema), resolved: resolved}, nil
}

// Accept validates text and returns its canonical form, in which equal values
// have equal bytes and numbers keep every digit.
func (sh *Shape) Accept(text string) (json.RawMessage, error) { return sh.accept(text, false) }

// AcceptTyped is Accept for what a person has typed. Text takes the type of its field,
// and an optional field that is null or blank counts as absent.
func (sh *Shape) AcceptTyped(text string) (json.RawMessage, error) { return sh.accept(text, true) }

func (sh *Shape) accept(text string, typedIn bool) (json.RawMessage, error) {
	schema := sh.resolved.Schema()
	if bare := strings.TrimSpace(text); (bare == "" || bare == "null") && len(schema.Properties) == 0 {
		text = "{}"
	}
	value, err := Decode[any]([]byte(text))
	if err != nil {
		return nil, fmt.Errorf("not valid JSON: %w", err)
	}
	object, ok := value.(map[string]any)
	if !ok {
		return nil, errors.New("not a JSON object")
	}
	if typedIn {
		reader{schema}.read(schema, object)
	}
	if sh.typed {
		dropNulls(schema, object)
	}
	var tooLong bool
	normalize(object, &tooLong)
	if tooLong {
		return nil, fmt.Errorf("a number has more than %d digits", maxDigits)
	}
	if err := sh.resolved.Validate(object); err != nil {
		return nil, firstViolation(schema, object, err)
	}
	return Encode(object)
}

// Canonical returns valid JSON in the form that Accept gives it.
func Canonical(data json.RawMessage) json.RawMessage {
	value, _ := Decode[any](data)
	data, _ = Encode(normalize(value, new(bool))) // it came from JSON
	return data
}

// dropNulls removes the nulls that models write for optional fields.
func dropNulls(s *jsonschema.Schema, value any) {
	if s == nil {
		return
	}
	switch v := value.(type) {
	case map[string]any:
		for name, field := range v {
			p := s.Properties[name]
			if p != nil && field == nil && !slices.Contains(s.Required, name) {
				delete(v, name)
			}
			dropNulls(cmp.Or(p, s.AdditionalProperties), field)
		}
	case []any:
		for _, element := range v {
			dropNulls(s.Items, element)
		}
	}
}

// normalize writes each number in one way: 5.0 and 5e0 become 5.
func normalize(value any, tooLong *bool) any {
	switch v := value.(type) {
	case map[string]any:
		for name, field := range v {
			v[name] = normalize(field, tooLong)
		}
	case []any:
		for i, element := range v {
			v[i] = normalize(element, tooLong)
		}
	case json.Number:
		_, exponent, _ := strings.Cut(strings.ToLower(string(v)), "e")
		if n, _ := strconv.Atoi(exponent); len(v) > maxDigits || n > maxDigits || n < -maxDigits { // Atoi saturates
			*tooLong = true
		} else if r, ok := new(big.Rat).SetString(string(v)); ok {
			digits, _ := r.FloatPrec()
			return json.Number(r.FloatString(digits))
		}
	}
	return value
}

// firstViolation narrows err to the first field at fault in order of name. The
// validator reports whichever it meets first, which differs between runs.
func firstViolation(s *jsonschema.Schema, value any, err error) error {
	within := func(name string, part *jsonschema.Schema, value any) error {
		if resolved, err := part.Resolve(nil); err == nil { // one with a $ref cannot be checked alone
			if err := resolved.Validate(value); err != nil {
				return fmt.Errorf("%s: %w", name, firstViolation(part, value, err))
			}
		}
		return nil
	}
	switch v := value.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			part, extra := s.Properties[name], s.AdditionalProperties
			if part == nil && extra != nil && s.PatternProperties == nil {
				if part = extra; extra.Not != nil && reflect.ValueOf(*extra.Not).IsZero() {
					return fmt.Errorf("there is no field %q", name)
				}
			}
			if part != nil {
				if err := within(name, part, v[name]); err != nil {
					return err
				}
			}
		}
	case []any:
		for i := 0; i < min(len(v), maxDigits) && s.Items != nil && s.PrefixItems == nil; i++ {
			if err := within("item "+strconv.Itoa(i), s.Items, v[i]); err != nil {
				return err
			}
		}
	}
	return errors.New(strings.ReplaceAll(strings.TrimPrefix(err.Error(), "validating root: "), "<invalid reflect.Value>", "null"))
}

// Decode reads one JSON value, whose numbers keep every digit.
func Decode[T any](data []byte) (value T, err error) {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	if err := d.Decode(&value); err != nil {
		return value, err
	}
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return value, errors.New("more follows the first value")
	}
	return value, nil
}

// Encode is json.Marshal without the HTML escapes, which a model would copy.
func Encode(value any) (json.RawMessage, error) {
	var b bytes.Buffer
	e := json.NewEncoder(&b)
	e.SetEscapeHTML(false)
	err := e.Encode(value)
	return bytes.TrimSpace(b.Bytes()), err
}
