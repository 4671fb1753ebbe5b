package server

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/belay-go/belay/llm"
)

// roleRemove marks, in an operator's edit, the id of a message to take out.
const roleRemove llm.Role = "remove"

// removeAll is the id by which LangChain takes out every message so far.
const removeAll = "__remove_all__"

// A sentMessage is a message in any of the forms that clients write.
type sentMessage struct {
	Type    string          `json:"type"`
	Role    string          `json:"role"`
	ID      string          `json:"id"`
	Content json.RawMessage `json:"content"`
	Name    string          `json:"name"`
	CallID  string          `json:"tool_call_id"`
	Status  string          `json:"status"`
	Calls   []toolCall      `json:"tool_calls"`
}

func (m *sentMessage) UnmarshalJSON(data []byte) error {
	type plain sentMessage
	switch data[0] {
	case '"':
		m.Type, m.Content = "human", slices.Clone(data)
		return nil
	case '[':
		return json.Unmarshal(data, &[]any{&m.Type, &m.Content})
	}
	var class struct { // how LangChain's own message objects turn into JSON
		Path   []string `json:"id"`
		Fields *plain   `json:"kwargs"`
	}
	if json.Unmarshal(data, &class) == nil && class.Fields != nil && len(class.Path) > 0 {
		*m = sentMessage(*class.Fields)
		m.Type, _, _ = strings.Cut(class.Path[len(class.Path)-1], "Message")
		return nil
	}
	return json.Unmarshal(data, (*plain)(m))
}

func roleOf(name string) llm.Role {
	switch name = strings.ToLower(strings.TrimSpace(name)); name {
	case "human", "user":
		return llm.RoleUser
	case "ai", "assistant":
		return llm.RoleAssistant
	case "system", "developer":
		return llm.RoleSystem
	case "tool", "remove":
		return llm.Role(name)
	}
	return ""
}

// parseMessages reads a list of messages, or one. Outside an operator's edit it
// keeps only the user's.
func parseMessages(raw json.RawMessage, operatorEdit bool) ([]llm.Message, error) {
	if raw[0] != '[' && string(raw) != "null" {
		raw = slices.Concat([]byte("["), raw, []byte("]"))
	}
	if tooLong(raw, maxMessages) {
		return nil, invalid("a request may have at most %d messages: the thread keeps the earlier ones, so send only those that are new", maxMessages)
	}
	var sent []sentMessage
	if err := json.Unmarshal(raw, &sent); err != nil {
		return nil, malformed("a message", err)
	}
	var list []llm.Message
	for _, one := range sent {
		role := cmp.Or(roleOf(one.Role), roleOf(one.Type))
		switch {
		case role == "":
			return nil, invalid(`a message needs a type, such as "human"`)
		case one.ID != "" && !isName(one.ID, 200):
			return nil, invalid("a message's id must be plain text of at most 200 bytes")
		case operatorEdit:
		case role == llm.RoleTool: // Agent Chat UI makes up results for calls that have none
			continue
		case role != llm.RoleUser || cmp.Or(roleOf(one.Type), role) != role || len(one.Calls) > 0:
			return nil, errForged
		}
		m, err := one.parse(role)
		if list = append(list, m); err != nil {
			return nil, err
		}
	}
	if len(list) == 0 && len(sent) > 0 {
		return nil, errForged
	}
	return list, nil
}

// tooLong reports whether a JSON list has more entries than limit, and reads no further.
func tooLong(list json.RawMessage, limit int) bool {
	dec := json.NewDecoder(bytes.NewReader(list))
	_, err := dec.Token()
	var entry json.RawMessage
	for n := 0; err == nil && dec.More(); n++ {
		if n == limit {
			return true
		}
		err = dec.Decode(&entry)
	}
	return false
}

var errForged = refuse(http.StatusForbidden, "a run takes only human messages: an operator adds others by updating the thread's state")

func (m sentMessage) parse(role llm.Role) (llm.Message, error) {
	out := llm.Message{ID: cmp.Or(m.ID, uuid.NewString()), Role: role}
	switch role {
	case roleRemove:
		return out, nil
	case llm.RoleTool:
		out.CallID, out.ToolName, out.IsError = m.CallID, m.Name, m.Status == "error"
	case llm.RoleAssistant:
		for _, c := range m.Calls {
			out.ToolCalls = append(out.ToolCalls, llm.ToolCall{ID: c.ID, Name: c.Name, Arguments: string(c.Args)})
		}
	}
	var err error
	switch {
	case len(m.Content) == 0:
	case m.Content[0] == '[':
		out.Parts, err = parseBlocks(m.Content)
		if len(out.Parts) > 0 && out.Parts[0].Text != "" {
			out.Content, out.Parts = out.Parts[0].Text, out.Parts[1:]
		}
	default:
		err = malformed("a message's content", json.Unmarshal(m.Content, &out.Content))
	}
	if err == nil && role == llm.RoleUser && out.Content == "" && len(out.Parts) == 0 {
		err = invalid("a human message has no content")
	}
	return out, err
}

// A sentBlock is a part of a message's content.
type sentBlock struct {
	Type      string          `json:"type"`
	Text      string          `json:"text"`
	URL       string          `json:"url"`
	ImageURL  json.RawMessage `json:"image_url"` // the URL, or an object that has it
	Data      []byte          `json:"data"`
	MimeType  string          `json:"mimeType"`
	OlderMime string          `json:"mime_type"`
}

func (b *sentBlock) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		b.Type = "text"
		return json.Unmarshal(data, &b.Text)
	}
	type plain sentBlock
	return json.Unmarshal(data, (*plain)(b))
}

func parseBlocks(raw json.RawMessage) ([]llm.Part, error) {
	var blocks []sentBlock
	if err := json.Unmarshal(raw, &blocks); err != nil {
		return nil, malformed("a message's content", err)
	}
	var parts []llm.Part
	for _, b := range blocks {
		var nested struct{ URL string }
		if json.Unmarshal(b.ImageURL, &nested) != nil {
			_ = json.Unmarshal(b.ImageURL, &nested.URL) // a missing URL is refused below
		}
		address := cmp.Or(b.URL, nested.URL)
		scheme, _, _ := strings.Cut(strings.ToLower(address), ":")
		switch {
		case b.Type == "text" && b.Text == "":
		case b.Type == "text":
			parts = append(parts, llm.Part{Text: b.Text})
		case b.Type != "image" && b.Type != "image_url":
			return nil, unsupported("content of type " + string(encode(clip(b.Type))))
		case len(b.Data) > 0:
			parts = append(parts, llm.Part{Image: b.Data, MediaType: cmp.Or(b.MimeType, b.OlderMime)})
		case scheme == "https" || scheme == "http" || scheme == "data":
			parts = append(parts, llm.Part{ImageURL: address})
		default:
			return nil, invalid("an image needs its data, or an http, https or data URL")
		}
	}
	return parts, nil
}

// addMessages appends sent to a conversation. Where an id is there already, an
// operator's edit replaces that message, and an input never does.
func addMessages(list, sent []llm.Message, operatorEdit bool) []llm.Message {
	place := make(map[string]int, len(list)+len(sent))
	for i, m := range identified(list) {
		place[m.ID] = i
	}
	for _, m := range sent {
		i, known := place[m.ID]
		switch {
		case m.Role == roleRemove && m.ID == removeAll:
			clear(place)
			list = nil
			continue
		case known && operatorEdit:
			m.Reasoning, m.Extra = list[i].Reasoning, list[i].Extra // clients never saw them
			list[i] = m
			continue
		case known && list[i].Role == m.Role && list[i].Text() == m.Text():
			continue
		case known:
			m.ID = uuid.NewString()
		}
		place[m.ID], list = len(list), append(list, m)
	}
	return slices.DeleteFunc(list, func(m llm.Message) bool { return m.Role == roleRemove })
}
