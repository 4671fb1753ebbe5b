package node

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/belay-go/belay/internal/schema"
)

func shapeOf[T any]() (*schema.Shape, error) {
	known := map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[time.Time]():   {Type: "string", Format: "date-time"},
		reflect.TypeFor[big.Int]():     {Type: "integer"},
		reflect.TypeFor[json.Number](): {Type: "number"},
		reflect.TypeFor[[]byte]():      {Type: "string", ContentEncoding: "base64"},
	}
	findDecoders(reflect.TypeFor[T](), known, map[reflect.Type]bool{})
	s, err := jsonschema.For[T](&jsonschema.ForOptions{TypeSchemas: known})
	if err != nil {
		return nil, err
	}
	if err := align(reflect.TypeFor[T](), s, known); err != nil {
		return nil, err
	}
	if slices.Contains(s.Types, "object") {
		s.Type, s.Types = "object", nil
	}
	if s.Type != "object" {
		return nil, fmt.Errorf("%v is not a JSON object: wrap it in a struct", reflect.TypeFor[T]())
	}
	if r, ok := reflect.New(pointee(reflect.TypeFor[T]())).Interface().(interface{ RefineSchema(*jsonschema.Schema) }); ok {
		r.RefineSchema(s)
	}
	plain := s.CloneSchemas()
	simplify(plain, true)
	return schema.ForType(s, plain)
}

// findDecoders adds the types below t that decode themselves, whose fields say
// nothing about their JSON.
func findDecoders(t reflect.Type, known map[reflect.Type]*jsonschema.Schema, seen map[reflect.Type]bool) {
	if seen[t] || known[t] != nil {
		return
	}
	root := len(seen) == 0
	seen[t] = true
	switch p := reflect.PointerTo(t); {
	case !root && p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()):
		known[t] = &jsonschema.Schema{Type: "string"}
	case !root && p.Implements(reflect.TypeFor[json.Unmarshaler]()):
		known[t] = &jsonschema.Schema{}
	case t.Kind() == reflect.Struct:
		for f := range t.Fields() {
			findDecoders(f.Type, known, seen)
		}
	case slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map}, t.Kind()):
		findDecoders(t.Elem(), known, seen)
	}
}

// align corrects the schema inferred for t where it differs from what encoding/json decodes.
func align(t reflect.Type, s *jsonschema.Schema, known map[reflect.Type]*jsonschema.Schema) error {
	switch t = pointee(t); {
	case s == nil:
	case known[t] != nil:
		if known[t].Type == "" { // a pointer to any value is inferred to be always null
			s.Types = nil
		}
	case t.Kind() == reflect.Slice, t.Kind() == reflect.Array:
		return align(t.Elem(), s.Items, known)
	case t.Kind() == reflect.Map:
		return align(t.Elem(), s.AdditionalProperties, known)
	case t.Kind() == reflect.Struct:
		for _, f := range reflect.VisibleFields(t) {
			name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
			if f.Anonymous && !flattens(f, name) {
				return fmt.Errorf("%v embeds %v in a way that its schema cannot describe: give it a field name", t, f.Type)
			}
			p := s.Properties[cmp.Or(name, f.Name)]
			if p == nil || f.Anonymous || !f.IsExported() {
				continue
			}
			if slices.Contains(strings.Split(options, ","), "string") {
				quote(p)
			}
			if err := align(f.Type, p, known); err != nil {
				return err
			}
		}
	}
	return nil
}

// flattens reports whether an embedded field, with this name in its tag, adds to the
// JSON just its own fields. The inferred schema assumes that of all of them.
func flattens(f reflect.StructField, name string) bool {
	if pointee(f.Type).Kind() != reflect.Struct {
		return name == "-" || !f.IsExported()
	}
	return name == "" && (f.IsExported() || f.Type.Kind() != reflect.Pointer)
}

// quote describes a field that has the ",string" option.
func quote(s *jsonschema.Schema) {
	kind := &s.Type
	if len(s.Types) == 2 { // null comes first
		kind = &s.Types[1]
	}
	if slices.Contains([]string{"integer", "number", "boolean"}, *kind) {
		s.Description = strings.TrimSpace(s.Description + " (a JSON " + *kind + ", in a string)")
		*kind, s.Minimum, s.Maximum = "string", nil, nil
	}
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// simplify removes forms that some providers reject, where a model loses nothing by it.
func simplify(s *jsonschema.Schema, required bool) {
	if s == nil {
		return
	}
	if len(s.Types) == 2 && s.Types[0] == "null" && (!required || s.Types[1] == "array") {
		s.Type, s.Types = s.Types[1], nil
	}
	if s.Type == "object" && s.Properties == nil {
		s.Properties = map[string]*jsonschema.Schema{}
	}
	if reflect.ValueOf(*s).IsZero() { // it would be written as true
		s.Description = "any JSON value"
	}
	for name, p := range s.Properties {
		simplify(p, slices.Contains(s.Required, name))
	}
	simplify(s.Items, true)
}

// decodeValid decodes data, and lets a T with a Validate method check itself.
func decodeValid[T any](data []byte) (T, error) {
	value, err := schema.Decode[T](data)
	for _, receiver := range []any{&value, value} {
		if v, ok := receiver.(interface{ Validate() error }); ok && err == nil {
			return value, v.Validate()
		}
	}
	return value, err
}
