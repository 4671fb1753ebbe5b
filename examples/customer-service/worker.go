package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/belay-go/belay/checkpoint/stores"
	"github.com/belay-go/belay/graph"
)

// workerVariable, in the environment, makes this program one of the tour's workers.
const workerVariable = "BELAY_EXAMPLE_WORKER"

// job is what one worker process does. It knows of earlier ones only through the store.
type job struct {
	Store, ShopURL, Thread string

	Say  string       // if empty, it resumes the thread and approves what is waiting
	Want graph.Status // where the run should stop
}

// spawn starts a worker, and sends it the job on its standard input.
func spawn(ctx context.Context, j job, out io.Writer) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), workerVariable+"=1")
	cmd.Stdout, cmd.Stderr = out, os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return cmd, json.NewEncoder(stdin).Encode(j)
}

func work(ctx context.Context, in io.Reader, term *terminal) error {
	var j job
	if err := json.NewDecoder(in).Decode(&j); err != nil {
		return fmt.Errorf("reading a worker's job: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() { // the pipe closes if the tour dies
		_, _ = io.Copy(io.Discard, in)
		cancel()
	}()

	store, err := stores.Open(ctx, j.Store)
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()
	g, err := compile(store, newStandIn(tourPace), j.ShopURL)
	if err != nil {
		return err
	}

	c := conversation{g, j.Thread, term}
	snap, err := g.State(ctx, j.Thread)
	switch {
	case j.Say != "":
		term.line("  you> %s", j.Say)
		snap, err = c.say(ctx, j.Say)
	case err != nil:
	case len(snap.Questions) > 0:
		term.note("process %d finds the question in the store, and the supervisor approves", os.Getpid())
		snap, err = c.decide(ctx, snap.Questions[0], true)
	case snap.Status == graph.Waiting:
		term.note("process %d finds the addition and the signal in the thread's mail", os.Getpid())
	default:
		term.note("process %d resumes the thread at node %s", os.Getpid(), strings.Join(snap.Next, " and "))
		snap, err = c.resume(ctx)
	}
	if err == nil && j.Want == graph.Done {
		snap, err = c.finish(ctx, snap)
	}
	if err == nil && snap.Status != j.Want {
		return fmt.Errorf("the run is %s, and should be %s", snap.Status, j.Want)
	}
	return err
}
