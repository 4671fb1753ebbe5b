package redis

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/belay-go/belay/checkpoint"
	"github.com/belay-go/belay/checkpoint/internal/column"
)

var (
	//go:embed base.lua
	baseScript string
	//go:embed mail.lua
	mailScript string
	//go:embed threads.lua
	threadsScript string
	//go:embed due.lua
	dueScript string
	//go:embed store.lua
	storeScript string

	script = baseScript + mailScript + threadsScript + dueScript + storeScript
)

// once is a command that go-redis does not send again when its reply is lost,
// which could post a message that was applied meanwhile, or make a put conflict with itself.
type once struct{ *redis.StringSliceCmd }

func (once) NoRetry() bool { return true }

// call runs a function of the script.
func (s *store) call(ctx context.Context, function string, args ...any) (*reply, error) {
	run := func(command, body string) ([]string, error) {
		cmd := redis.NewStringSliceCmd(ctx, append([]any{command, body, 1, s.prefix, function, s.id}, args...)...)
		cmd.SetFirstKeyPos(3)
		err := s.client.Process(ctx, once{cmd})
		return cmd.Val(), err
	}
	fields, err := run("evalsha", s.scriptHash)
	if redis.HasErrorPrefix(err, "NOSCRIPT") {
		fields, err = run("eval", script)
	}
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	r := &reply{fields: fields}
	return r, column.Refusal(r.text())
}

func (s *store) do(ctx context.Context, function string, args ...any) error {
	_, err := s.call(ctx, function, args...)
	return err
}

// reply is a list of strings, read from the front. The first fault is kept in err.
type reply struct {
	fields []string
	err    error
}

func (r *reply) more() bool { return len(r.fields) > 0 && r.err == nil }

func (r *reply) fail(err error) {
	if err != nil && r.err == nil {
		r.err = fmt.Errorf("%w: %w", checkpoint.ErrDamaged, err)
	}
}

func (r *reply) text() string {
	if len(r.fields) == 0 {
		r.fail(io.ErrUnexpectedEOF)
		return ""
	}
	field := r.fields[0]
	r.fields = r.fields[1:]
	return field
}

func (r *reply) number() int64 {
	n, err := strconv.ParseInt(r.text(), 10, 64)
	r.fail(err)
	return n
}

// A stamp is a time as 18 digits, the microseconds since the zero time, so that
// stamps sort as text: Lua's numbers are too coarse for them.
func stamp(t time.Time) string { return fmt.Sprintf("%018d", t.UnixMicro()-time.Time{}.UnixMicro()) }

func (r *reply) time() time.Time { return time.UnixMicro(r.number() + time.Time{}.UnixMicro()).UTC() }
