package promisetest

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	mutate      = flag.Bool("mutate", false, "run the property test once without each rule, which takes minutes")
	mutantSeeds = flag.Int("mutant-seeds", 500, "how many games a mutant must survive")
)

// A mutant is Belay without one rule.
type mutant struct {
	rule  string
	edits []edit
}

type edit struct{ file, old, new string }

func readMutants(t *testing.T) (mutants []*mutant) {
	data, err := os.ReadFile("testdata/mutants.txt")
	require.NoError(t, err)
	var m *mutant
	var e edit
	for line := range strings.Lines(string(data)) {
		mark, text, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch mark {
		case "#":
			m = &mutant{rule: text}
			mutants = append(mutants, m)
		case "@":
			e.file = text
		case "-":
			e.old = text
		case "+":
			e.new = text
			m.edits = append(m.edits, e)
		}
	}
	require.NotEmpty(t, mutants)
	return mutants
}

// sources returns the files that m changes, by their absolute paths.
func (m *mutant) sources(t *testing.T) map[string]string {
	require.NotEmpty(t, m.edits)
	sources := map[string]string{}
	for _, e := range m.edits {
		path, err := filepath.Abs(filepath.Join("../..", e.file))
		require.NoError(t, err)
		if sources[path] == "" {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			sources[path] = string(data)
		}
		require.Equal(t, 1, strings.Count(sources[path], e.old), "%s must hold %q once: update testdata/mutants.txt", e.file, e.old)
		sources[path] = strings.Replace(sources[path], e.old, e.new, 1)
	}
	return sources
}

// overlay returns a file for the go command's -overlay, so that the tree is left alone.
func (m *mutant) overlay(t *testing.T) string {
	dir, replace := t.TempDir(), map[string]string{}
	for path, source := range m.sources(t) {
		replace[path] = filepath.Join(dir, fmt.Sprint(len(replace), ".go"))
		require.NoError(t, os.WriteFile(replace[path], []byte(source), 0o600))
	}
	data, err := json.Marshal(map[string]any{"Replace": replace})
	require.NoError(t, err)
	path := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestEachMutationFitsItsFile(t *testing.T) {
	for _, m := range readMutants(t) {
		t.Run(m.rule, func(t *testing.T) { m.sources(t) })
	}
}

var firstBreach = regexp.MustCompile(`seed \d+: .*`)

func TestEachMutantBreaksThePromise(t *testing.T) {
	if !*mutate {
		t.Skip("it takes minutes: pass -mutate")
	}
	for _, m := range readMutants(t) {
		t.Run(m.rule, func(t *testing.T) {
			t.Parallel()
			out, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", m.overlay(t), "-vet=off", "-count=1",
				"-run", "TestWritesKeepThePromise", ".", "-seeds", fmt.Sprint(*mutantSeeds)).CombinedOutput()
			require.Error(t, err, "it has survived %d games", *mutantSeeds)
			found := firstBreach.Find(out)
			require.NotNil(t, found, "it has failed, but not by the oracle:\n%.2000s", out)
			t.Logf("%s", found)
		})
	}
}
