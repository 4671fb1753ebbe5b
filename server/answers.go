package server

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"

	"github.com/belay-go/belay/graph"
	"github.com/belay-go/belay/node"
)

type interrupt struct {
	ID    string          `json:"id"`
	Value json.RawMessage `json:"value"`
}

func viewInterrupts(questions []graph.Question, operator bool) []interrupt {
	list := make([]interrupt, len(questions))
	for i, q := range questions {
		list[i] = interrupt{q.ID, viewQuestion(q, operator)}
	}
	return list
}

// viewQuestion keeps from a chat caller what is shown to operators, and gives a
// tool's approval the form that chat front ends have a panel for.
func viewQuestion(q graph.Question, operator bool) json.RawMessage {
	if !q.ForUser && !operator {
		return json.RawMessage(`{"waiting_for":"operator"}`)
	}
	approval, ok := node.ApprovalOf(q)
	if !ok {
		return q.Payload
	}
	allowed := []string{"approve", "reject"}
	if operator {
		allowed = []string{"approve", "edit", "reject"}
	}
	return encode(object{
		"action_requests": []object{{"name": approval.Tool, "args": approval.Arguments, "description": approval.Problem}},
		"review_configs":  []object{{"action_name": approval.Tool, "allowed_decisions": allowed}},
	})
}

func isInterruptID(id string) bool {
	_, err := hex.DecodeString(id)
	return len(id) == 32 && err == nil
}

// matchAnswers returns the answers in a resume command by their questions' ids.
// Fixing the ids now keeps an answer that comes twice from reaching a later question.
func matchAnswers(resume json.RawMessage, open []graph.Question, who Caller) (map[string]json.RawMessage, error) {
	var answers map[string]json.RawMessage
	byID := json.Unmarshal(resume, &answers) == nil && len(answers) > 0
	for id := range answers {
		byID = byID && isInterruptID(id)
	}
	var panel struct{ Decisions []json.RawMessage }
	switch {
	case byID:
	case len(open) == 0:
		return nil, errAnswered
	case len(open) == 1:
		answers = map[string]json.RawMessage{open[0].ID: resume}
	case json.Unmarshal(resume, &panel) == nil && len(panel.Decisions) == len(open):
		answers = map[string]json.RawMessage{}
		for i, q := range open {
			answers[q.ID] = encode(object{"decisions": panel.Decisions[i : i+1]})
		}
	default:
		return nil, invalid("%d interrupts are waiting: resume with an object from their ids to their answers", len(open))
	}
	for _, id := range slices.Sorted(maps.Keys(answers)) {
		i := slices.IndexFunc(open, func(q graph.Question) bool { return q.ID == id })
		if i < 0 {
			return nil, errAnswered
		}
		if !open[i].ForUser && !who.Operator {
			return nil, who.needOperator("answer this interrupt")
		}
		if approval, ok := node.ApprovalOf(open[i]); ok {
			d, err := parseDecision(answers[id], approval.Tool)
			if err == nil && d.Arguments != nil {
				err = who.needOperator("change a tool call's arguments")
			}
			if answers[id] = encode(d); err != nil {
				return nil, err
			}
		}
	}
	return answers, nil
}

// parseDecision takes true or false, a node.Decision, or a front end's list of one decision.
func parseDecision(raw json.RawMessage, tool string) (node.Decision, error) {
	if text := string(raw); text == "true" || text == "false" {
		return node.Decision{Approve: text == "true"}, nil
	}
	var sent struct {
		node.Decision
		Approve   *bool             `json:"approve"`
		Decisions []json.RawMessage `json:"decisions"`
	}
	var choice struct {
		Type    string `json:"type"`
		Message string `json:"message"`
		Edited  struct {
			Name string          `json:"name"`
			Args json.RawMessage `json:"args"`
		} `json:"edited_action"`
	}
	dec := json.NewDecoder(bytes.NewReader(raw))
	dec.DisallowUnknownFields()
	switch err := dec.Decode(&sent); {
	case err != nil:
	case sent.Approve != nil && sent.Decisions == nil:
		sent.Decision.Approve = *sent.Approve
		return sent.Decision, nil
	case sent.Approve != nil || len(sent.Decisions) != 1 || json.Unmarshal(sent.Decisions[0], &choice) != nil:
	case choice.Type == "approve" || choice.Type == "reject":
		return node.Decision{Approve: choice.Type == "approve", Reason: choice.Message}, nil
	case choice.Type == "edit" && choice.Edited.Args != nil && cmp.Or(choice.Edited.Name, tool) == tool:
		return node.Decision{Approve: true, Arguments: choice.Edited.Args}, nil
	}
	return node.Decision{}, invalid(`answer an approval with true, false, or {"decisions":[{"type":"approve"}]}, where the type may also be "reject" or "edit"`)
}
