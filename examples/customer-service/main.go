package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"

	"github.com/belay-go/belay/checkpoint/stores"
	"github.com/belay-go/belay/examples/customer-service/shop"
	"github.com/belay-go/belay/llm"
	"github.com/belay-go/belay/llm/openai"
)

type options struct {
	chat                        bool
	serve, model, store, thread string
	pace                        time.Duration
	faults                      map[shop.Route][]shop.Fault
}

func main() {
	o := options{faults: map[shop.Route][]shop.Fault{}}
	flag.BoolVar(&o.chat, "chat", false, "talk in the terminal, in place of the tour (implied by -model, -thread and -fault)")
	flag.StringVar(&o.serve, "serve", "", "serve the HTTP API and the inspector at `address`, with the key in BELAY_API_KEY")
	flag.StringVar(&o.model, "model", "", "use the model of this `name`, through OPENAI_BASE_URL and OPENAI_API_KEY")
	flag.StringVar(&o.store, "store", "", "keep conversations at this `location`: a SQLite file, or a postgres:// or redis:// URL")
	flag.StringVar(&o.thread, "thread", "", "the `id` of the conversation to start or go on with (default \"chat\")")
	flag.DurationVar(&o.pace, "pace", defaultPace, "the stand-in's pause between words, with -chat or -serve")
	flag.Func("fault", "make the shop's next requests fail, by `route=faults` such as search=hang,503; may be repeated", func(spec string) error {
		route, faults, err := shop.ParseFaults(spec)
		o.faults[route] = append(o.faults[route], faults...)
		return err
	})
	flag.Parse()

	// Taking these signals lets the program clean up after itself.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // a second signal ends it at once
	switch err := run(ctx, o, &terminal{out: os.Stdout}); {
	case err != nil && ctx.Err() != nil:
		os.Exit(130)
	case err != nil:
		fmt.Fprintln(os.Stderr, "customer-service:", printable(err.Error()))
		os.Exit(1)
	}
}

func run(ctx context.Context, o options, screen *terminal) error {
	switch {
	case os.Getenv(workerVariable) != "":
		return work(ctx, os.Stdin, screen)
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: see -help", flag.Arg(0))
	case o.serve != "" && (o.chat || o.thread != ""):
		return errors.New("-serve goes with neither -chat nor -thread")
	case !o.chat && o.serve+o.model+o.thread == "" && len(o.faults) == 0:
		return runTour(ctx, o.store, screen)
	}

	model, err := chooseModel(strings.TrimSpace(o.model), o.pace, screen)
	if err != nil {
		return err
	}
	if o.store == "" {
		screen.line("Nothing is kept after this program ends: add -store support.db for that.")
	}
	store, err := stores.Open(ctx, cmp.Or(o.store, "memory:"))
	if err != nil {
		return err
	}
	defer func() { _ = store.Close() }()

	// The shop keeps its books in the same store, so it remembers a refund for as
	// long as the conversation that may ask about it.
	s, err := shop.Start(store)
	if err != nil {
		return err
	}
	defer func() { _ = s.Close() }()
	defer subscribe(s, store)()
	for route, faults := range o.faults {
		s.Fail(route, faults...)
	}

	if o.serve != "" {
		return serve(ctx, o.serve, store, model, s.URL, screen)
	}
	g, err := compile(store, model, s.URL)
	if err != nil {
		return err
	}
	c := chat{
		conversation: conversation{g, cmp.Or(strings.TrimSpace(o.thread), "chat"), screen},
		shop:         s,
		echo:         !term.IsTerminal(int(os.Stdin.Fd())),
	}
	return c.run(ctx, os.Stdin)
}

func chooseModel(name string, pace time.Duration, screen *terminal) (llm.Model, error) {
	if name == "" {
		screen.line("The model is a scripted stand-in that matches keywords, not an AI: add -model NAME for a real one.")
		return newStandIn(pace), nil
	}
	cfg := openai.Config{Model: name, BaseURL: os.Getenv("OPENAI_BASE_URL"), APIKey: os.Getenv("OPENAI_API_KEY")}
	if cfg.BaseURL == "" && cfg.APIKey == "" {
		return nil, errors.New("-model needs OPENAI_API_KEY, or OPENAI_BASE_URL for a server that takes no key")
	}
	return openai.New(cfg), nil
}
