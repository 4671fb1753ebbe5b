package checkpoint

// Unguarded returns the store behind a Guard, to write to as someone with access
// to the database could.
func Unguarded(s Store) Store { return s.(*guard).s }
