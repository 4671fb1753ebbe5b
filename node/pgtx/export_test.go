package pgtx

import "time"

func (db *DB) SetLifetime(d time.Duration) { db.lifetime = d }
