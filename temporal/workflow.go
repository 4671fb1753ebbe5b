package temporal

import (
	"time"

	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

// These names are in running workflows' histories, and so is the order of the
// commands below. Changing either takes workflow.GetVersion.
const (
	runWorkflow   = "belay.run"
	driveActivity = "belay.drive"
	wakeSignal    = "wake"
)

const (
	// silence is how long Temporal waits for a worker before it turns to another. It
	// can be short, since a worker that was only slow keeps its lease and its run.
	// It must be, since a frozen worker can cost it four times over: for the run that
	// it holds, and for the tasks that its three open polls swallow.
	silence = 2 * time.Second
	// maxDrives is how often a workflow drives its run before it continues as new.
	maxDrives = 20
	urgent    = 1 // Temporal's highest priority
)

// rest is what a drive tells its workflow.
type rest struct {
	// For is how long to wait for the next drive. Drives leave it at 0, since the store says
	// when a thread is due, but the histories of earlier versions hold it, and must replay.
	For time.Duration `json:"for,omitempty"`
}

// run is a thread's workflow. A signal only means "look at the store again".
func run(ctx workflow.Context, thread string) error {
	wakes := workflow.GetSignalChannel(ctx, wakeSignal)
	for range maxDrives {
		for wakes.ReceiveAsync(nil) { // this drive answers them all
		}
		var next rest
		once := heartbeating()
		once.RetryPolicy.MaximumAttempts = 1
		err := workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, once), driveActivity, thread).Get(ctx, &next)
		if err != nil && ctx.Err() == nil { // an orphan has queued once, and now goes first
			again := heartbeating()
			again.Priority.PriorityKey = urgent
			err = workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, again), driveActivity, thread).Get(ctx, &next)
		}
		switch {
		case err != nil:
			return err
		case wakes.Len() > 0:
		case next.For == 0:
			return nil // Temporal refuses this if a signal has come meanwhile
		default:
			if _, err := workflow.AwaitWithTimeout(ctx, next.For, func() bool { return wakes.Len() > 0 }); err != nil {
				return err
			}
		}
	}
	for wakes.ReceiveAsync(nil) { // the new workflow begins with a drive
	}
	return workflow.NewContinueAsNewError(ctx, runWorkflow, thread)
}

// heartbeating is for an activity that moves to another worker when its own is gone.
func heartbeating() workflow.ActivityOptions {
	return workflow.ActivityOptions{
		StartToCloseTimeout: 24 * time.Hour, // Temporal wants one; like silence, it stops no run
		HeartbeatTimeout:    silence,
		RetryPolicy:         &temporal.RetryPolicy{InitialInterval: 100 * time.Millisecond, BackoffCoefficient: 1},
	}
}
