package schema_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/internal/schema"
)

const refund = `{
	"type": "object", "required": ["cents"], "additionalProperties": false,
	"$defs": {"line": {"type": "object", "properties": {"count": {"type": "integer"}}}},
	"properties": {
		"cents":  {"type": "integer", "maximum": 1e30},
		"order":  {"type": "string"},
		"urgent": {"type": "boolean"},
		"either": {"type": ["integer", "string"]},
		"rate":   {"anyOf": [{"type": "number"}, {"type": "null"}]},
		"lines":  {"type": "array", "items": {"$ref": "#/$defs/line"}},
		"fees":   {"type": "object", "additionalProperties": {"type": "number"}}
	}
}`

func TestTypedTextTakesItsFieldsType(t *testing.T) {
	shape, err := schema.Parse([]byte(refund))
	require.NoError(t, err)
	for typed, want := range map[string]string{
		`{"cents":"2000"}`:                               `{"cents":2000}`,
		`{"cents":" 2e3 "}`:                              `{"cents":2000}`,
		`{"cents":"12345678901234567891"}`:               `{"cents":12345678901234567891}`,
		`{"cents":1,"urgent":"true","rate":"0.50"}`:      `{"cents":1,"rate":0.5,"urgent":true}`,
		`{"cents":1,"order":"7","either":"7"}`:           `{"cents":1,"either":"7","order":"7"}`,
		`{"cents":1,"lines":[{"count":"2"}]}`:            `{"cents":1,"lines":[{"count":2}]}`,
		`{"cents":1,"lines":"[{\"count\":\"2\"}]"}`:      `{"cents":1,"lines":[{"count":2}]}`,
		`{"cents":1,"fees":{"card":"1.5"}}`:              `{"cents":1,"fees":{"card":1.5}}`,
		`{"cents":1,"order":null,"urgent":"","rate":""}`: `{"cents":1}`,
		`{"cents":1,"order":""}`:                         `{"cents":1,"order":""}`,
	} {
		got, err := shape.AcceptTyped(typed)
		require.NoError(t, err, typed)
		assert.Equal(t, want, string(got), typed)
	}

	for typed, want := range map[string]string{
		`{"cents":"lots"}`:           "cents",
		`{"cents":"20.5"}`:           "cents",
		`{"cents":"20 00"}`:          "cents",
		`{"cents":"1e31"}`:           "maximum",
		`{"cents":"1e999999999"}`:    "digits",
		`{"cents":""}`:               "cents",
		`{"cents":null}`:             "cents",
		`{"cents":1,"urgent":"yes"}`: "urgent",
		`{"cents":1,"typo":null}`:    `no field "typo"`,
		`[]`:                         "not a JSON object",
	} {
		_, err := shape.AcceptTyped(typed)
		assert.ErrorContains(t, err, want, typed)
	}

	_, err = shape.Accept(`{"cents":"2000"}`)
	assert.ErrorContains(t, err, "cents", "a model gets no such allowance")
}
