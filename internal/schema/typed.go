package schema

import (
	"cmp"
	"path"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
)

// A reader makes sense of values that were typed into a form, which knows only text.
type reader struct{ root *jsonschema.Schema }

// read returns value as s means it, editing objects and lists in place. A field that
// may be a string keeps its text.
func (r reader) read(s *jsonschema.Schema, value any) any {
	forms := r.forms(s, 0)
	if text, ok := value.(string); ok && wantsOtherThanText(forms) {
		if parsed, err := Decode[any]([]byte(text)); err == nil {
			value = parsed
		}
	}
	for _, form := range forms {
		switch v := value.(type) {
		case map[string]any:
			r.readFields(form, v)
		case []any:
			for i := range v {
				v[i] = r.read(form.Items, v[i])
			}
		}
	}
	return value
}

func (r reader) readFields(s *jsonschema.Schema, object map[string]any) {
	for name, value := range object {
		field := cmp.Or(s.Properties[name], s.AdditionalProperties)
		value = r.read(field, value)
		blank := value == nil || value == "" && wantsOtherThanText(r.forms(field, 0))
		if blank && s.Properties[name] != nil && !slices.Contains(s.Required, name) {
			delete(object, name)
		} else {
			object[name] = value
		}
	}
}

// maxReferences bounds a chain of references, which may be a cycle.
const maxReferences = 8

// forms returns s with the schemas that it refers to or offers as alternatives.
func (r reader) forms(s *jsonschema.Schema, depth int) []*jsonschema.Schema {
	if s == nil || depth > maxReferences {
		return nil
	}
	forms := []*jsonschema.Schema{s}
	name := path.Base(s.Ref)
	for _, part := range slices.Concat(s.AnyOf, s.OneOf, s.AllOf, []*jsonschema.Schema{r.root.Defs[name], r.root.Definitions[name]}) {
		forms = append(forms, r.forms(part, depth+1)...)
	}
	return forms
}

func wantsOtherThanText(forms []*jsonschema.Schema) bool {
	var types []string
	for _, s := range forms {
		types = append(types, s.Types...)
		if s.Type != "" {
			types = append(types, s.Type)
		}
	}
	return len(types) > 0 && !slices.Contains(types, "string")
}
