package promisetest

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"sync"
)

// A world is one game. Its mutex guards all that is in it.
type world struct {
	sync.Mutex
	seed     uint64
	invoices []invoice
	fee      bool // each turn begins with a plain Effect
	hasty    bool // the user seldom waits for a blocked run, and the model rewords and delegates more
	trouble  int  // the percentage of requests at which the bank fails

	bank
	calls map[string]*call
	draws map[string]uint64
	forks []int // when they were made
	story []string
}

// An invoice is always paid through the same tool.
type invoice struct {
	amount int
	tool   *toolKind
}

// An order is a call's arguments. Two that differ only in Memo are a rewording.
type order struct {
	Invoice int    `json:"invoice"`
	Amount  int    `json:"amount"`
	Memo    string `json:"memo"`
}

func (o order) String() string {
	return fmt.Sprintf("invoice %d ($%d, %q)", o.Invoice, o.Amount, o.Memo)
}

func newWorld(seed uint64) *world {
	w := &world{seed: seed, calls: map[string]*call{}, draws: map[string]uint64{}}
	d := w.dice("world")
	w.fee, w.trouble = d.chance(25), pick(d, 10, 30, 60)
	w.hasty = seed%10 == 8
	var tool *toolKind
	for i := range 1 + d.IntN(3) {
		if tool == nil || d.chance(60) {
			tool = newToolKind(d, fmt.Sprintf("pay%c", 'A'+i))
		}
		w.invoices = append(w.invoices, invoice{pick(d, 40, 200), tool})
		w.log("invoice %d is paid by %s", i, tool)
	}
	return w
}

// log adds a line to the story, and returns its number, which serves as the time.
func (w *world) log(format string, args ...any) int {
	w.story = append(w.story, fmt.Sprintf(format, args...))
	return len(w.story)
}

func (w *world) locked(fn func()) {
	w.Lock()
	defer w.Unlock()
	fn()
}

type dice struct{ *rand.Rand }

// dice returns the next dice for a subject. Each subject has its own series, so that the
// order of parallel work does not change what happens to it.
func (w *world) dice(subject ...any) dice {
	name := fmt.Sprint(subject...)
	w.draws[name]++
	h := fnv.New64a()
	_, _ = fmt.Fprint(h, name, "/", w.draws[name])
	return dice{rand.New(rand.NewPCG(w.seed, h.Sum64()))}
}

func (d dice) chance(percent int) bool { return d.IntN(100) < percent }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }
