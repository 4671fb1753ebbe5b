package redis

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/belay-go/belay/checkpoint"
)

// Watch subscribes to what the script publishes. The client reconnects by itself.
func (s *store) Watch(fn func(checkpoint.Notice)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		subscription := s.client.Subscribe(ctx, s.prefix+"notices")
		context.AfterFunc(ctx, func() { _ = subscription.Close() }) // That ends the loop.
		for event := range subscription.ChannelWithSubscriptions() {
			switch event := event.(type) {
			case *redis.Subscription:
				fn(checkpoint.Notice{}) // What was published until now is lost.
			case *redis.Message:
				parts := strings.SplitN(event.Payload, " ", 3)
				if len(parts) == 3 && parts[0] != s.id {
					fn(checkpoint.Notice{Thread: parts[2], Posted: parts[1] == "posted"})
				}
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
