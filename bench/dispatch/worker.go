package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// marker is the variable that holds a worker's setup.
const marker = "BELAY_BENCH_DISPATCH"

func isWorker() bool { return os.Getenv(marker) != "" }

// progress is a worker's answer to each line of its input. The first line starts its work.
type progress struct {
	Delays []time.Duration // from enqueue to step, of the jobs since its last answer
	CPU    time.Duration   // in all
}

// serve is a worker's life, which ends with its input.
func serve(ctx context.Context) error {
	var s setup
	if err := json.Unmarshal([]byte(os.Getenv(marker)), &s); err != nil {
		return err
	}
	var mu sync.Mutex
	var delays []time.Duration
	sys, err := s.open(ctx, func(j job) {
		delay := time.Since(time.Unix(0, j.Sent))
		mu.Lock()
		defer mu.Unlock()
		delays = append(delays, delay)
	})
	if err != nil {
		return err
	}
	failed := make(chan error, 2)
	start := sync.OnceFunc(func() { go func() { failed <- sys.work(ctx) }() })
	go func() {
		for lines := bufio.NewScanner(os.Stdin); ; start() {
			var usage syscall.Rusage
			err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
			mu.Lock()
			p := progress{delays, time.Duration(usage.Utime.Nano() + usage.Stime.Nano())}
			delays = nil
			mu.Unlock()
			err = errors.Join(err, json.NewEncoder(os.Stdout).Encode(p))
			if err != nil || !lines.Scan() {
				failed <- err
				return
			}
		}
	}()
	return <-failed
}

// A process is a worker, as its parent sees it.
type process struct {
	cmd     *exec.Cmd
	stdin   io.Writer
	replies *json.Decoder
	stderr  bytes.Buffer
	stop    func()
	cpu     time.Duration // as of its last answer
}

// A crew is some workers, and what they have done since they were opened.
type crew struct {
	processes []*process
	delays    []time.Duration
	cpu       time.Duration
}

// hire adds a worker, which has opened its system and waits for the first poll.
func (c *crew) hire(ctx context.Context, s setup) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(s)
	if err != nil {
		return err
	}
	p := &process{cmd: exec.CommandContext(ctx, self)}
	cloud := func(variable string) bool { return strings.HasPrefix(variable, "DBOS_") }
	p.cmd.Env, p.cmd.Stderr = append(slices.DeleteFunc(os.Environ(), cloud), marker+"="+string(encoded)), &p.stderr
	stdin, inErr := p.cmd.StdinPipe()
	stdout, outErr := p.cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return err
	}
	if err := p.cmd.Start(); err != nil {
		return err
	}
	p.stdin, p.replies = stdin, json.NewDecoder(stdout)
	p.stop = sync.OnceFunc(func() {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait() // it was killed
	})
	c.processes = append(c.processes, p)
	opened, err := p.read()
	p.cpu = opened.CPU
	return err
}

func (p *process) read() (reply progress, err error) {
	if err := p.replies.Decode(&reply); err != nil {
		p.stop()
		return reply, fmt.Errorf("a worker died (%w): %.2000s", err, &p.stderr)
	}
	return reply, nil
}

// poll asks each worker what it has done.
func (c *crew) poll() error {
	for _, p := range c.processes {
		_, _ = io.WriteString(p.stdin, "\n") // if it has died, read says why
		reply, err := p.read()
		if err != nil {
			return err
		}
		c.delays = append(c.delays, reply.Delays...)
		c.cpu, p.cpu = c.cpu+reply.CPU-p.cpu, reply.CPU
	}
	return nil
}

// await polls until n jobs have run, or the deadline has passed.
func (c *crew) await(n int, deadline time.Time) error {
	for {
		if err := c.poll(); err != nil || len(c.delays) >= n || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pollEvery)
	}
}

func (c *crew) dismiss() {
	for _, p := range c.processes {
		p.stop()
	}
}
