package checkpoint_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"

	"github.com/belay-go/belay/checkpoint"
)

func ExampleEncrypt() {
	ctx, plain := context.Background(), checkpoint.NewMemory()
	newKey, oldKey := make([]byte, 32), make([]byte, 32) // from your secret manager
	_, _ = rand.Read(newKey)
	_, _ = rand.Read(oldKey)

	store, err := checkpoint.Encrypt(plain, newKey, oldKey)
	if err != nil {
		log.Fatal(err)
	}
	if _, err := store.Put(ctx, checkpoint.Item{Key: "card", Value: []byte("4242")}, 0); err != nil {
		log.Fatal(err)
	}
	seen, _ := store.Get(ctx, "card")
	stored, _ := plain.Get(ctx, "card")
	fmt.Printf("%s is stored as %d bytes\n", seen.Value, len(stored.Value))
	// Output: 4242 is stored as 52 bytes
}

func ExampleCopy() {
	ctx, src, dst := context.Background(), checkpoint.NewMemory(), checkpoint.NewMemory()
	if _, err := src.Put(ctx, checkpoint.Item{Key: "greeting", Value: []byte("hello")}, 0); err != nil {
		log.Fatal(err)
	}

	report, err := checkpoint.Copy(ctx, dst, src, checkpoint.CopyOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n", report)
	// Output: {Threads:0 Items:1 Unchanged:0 Conflicts:0}
}

func ExampleMove() {
	ctx, src, dst := context.Background(), checkpoint.NewMemory(), checkpoint.NewMemory()
	if _, err := src.Put(ctx, checkpoint.Item{Key: "greeting", Value: []byte("hello")}, 0); err != nil {
		log.Fatal(err)
	}
	url := "postgres://app:secret@db/belay" // where dst is

	report, err := checkpoint.Move(ctx, dst, src, checkpoint.MoveOptions{Destination: url})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Items, "item moved")
	_, err = src.Put(ctx, checkpoint.Item{Key: "late"}, 0)
	fmt.Println(err)
	// Output:
	// 1 item moved
	// put item "late": the store is closed: it was moved to postgres://db/belay: use that store
}
