package node

import (
	"fmt"

	"github.com/belay-go/belay/llm"
)

// argumentTries is how many replies in a row may get a tool's arguments wrong,
// before the tool is closed for the turn.
const argumentTries = 3

func isStrike(m *llm.Message) bool {
	return m.IsError && (kindOf(m) == ToolInvalid || kindOf(m) == ToolRefused)
}

// countStrikes returns, by tool, how many of this turn's latest replies to call
// it had all those calls found invalid or refused.
func countStrikes(messages []llm.Message) map[string]int {
	strikes, cleared, struck := map[string]int{}, map[string]bool{}, map[string]bool{}
	for i := len(messages) - 1; i >= 0 && !fromUser(&messages[i]); i-- {
		switch m := &messages[i]; {
		case m.Role != llm.RoleTool:
			for name := range struck {
				if !cleared[name] {
					strikes[name]++
				}
			}
			clear(struck)
		case isStrike(m):
			struck[m.ToolName] = true
		default:
			cleared[m.ToolName] = true
		}
	}
	return strikes
}

// warn tells the model when a result has used its last try.
func warn(result *llm.Message, strikes map[string]int) {
	if isStrike(result) && strikes[result.ToolName]+1 >= argumentTries {
		result.Content += "\nNo tries are left for this tool in this turn. Answer without it."
	}
}

// stubborn returns an error if the model has called a tool that it was told is closed.
func stubborn(messages []llm.Message) error {
	for _, n := range countStrikes(messages) {
		if n > argumentTries {
			return spent(fmt.Sprintf("%d tries at a tool's arguments", argumentTries))
		}
	}
	return nil
}
