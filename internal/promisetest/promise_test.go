package promisetest

import (
	"flag"
	"strings"
	"testing"
	"testing/synctest"
)

var (
	seeds    = flag.Uint64("seeds", 500, "how many games to play")
	oneSeed  = flag.Uint64("seed", 0, "play only this game, and tell its story")
	failures = flag.Int("failures", 1, "stop after this many failed games")
)

// rareSeeds reach corners that take thousands of games to find. A change to the generators
// moves those, and the mutants then tell which need new seeds.
var rareSeeds = []uint64{640, 1088, 1468, 6964, 8336, 8397, 14402, 16577}

func chosenSeeds() (chosen []uint64) {
	if *oneSeed != 0 {
		return []uint64{*oneSeed}
	}
	for seed := range *seeds {
		chosen = append(chosen, seed+1)
	}
	return append(chosen, rareSeeds...)
}

func TestWritesKeepThePromise(t *testing.T) {
	var failed int
	for _, seed := range chosenSeeds() {
		if failed == *failures {
			break
		}
		story, breaches := playSeed(t, seed)
		if len(breaches) > 0 {
			failed++
			t.Errorf("seed %d: %s: %s\n%s", seed, breaches[0].promise, breaches[0].detail, strings.Join(story, "\n"))
		} else if *oneSeed != 0 {
			t.Log(strings.Join(story, "\n"))
		}
	}
}

// playSeed plays a game. If that fails, it returns the shortest beginning of it that fails too.
func playSeed(t *testing.T, seed uint64) (story []string, breaches []breach) {
	story, breaches = playGame(t, seed, maxWildMoves)
	for moves := 0; len(breaches) > 0 && moves < maxWildMoves; moves++ {
		if shorter, found := playGame(t, seed, moves); len(found) > 0 {
			return shorter, found
		}
	}
	return story, breaches
}

func playGame(t *testing.T, seed uint64, wildMoves int) (story []string, breaches []breach) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(seed)
		conversation, err := play(t.Context(), w, wildMoves)
		w.Lock()
		defer w.Unlock()
		if err != nil {
			breaches = []breach{{stuck, err.Error()}}
		} else {
			breaches = judge(w, conversation)
		}
		story = w.story
	})
	return story, breaches
}
