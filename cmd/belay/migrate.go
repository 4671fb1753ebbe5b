package main

import "github.com/spf13/cobra"

type migrateResult struct {
	Current bool `json:"current"`
}

func (c *cli) migrateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "migrate", Short: "Upgrade a store to this version's layout",
		Long: "Upgrade a store, as any program does when it opens one. Use this where programs may not alter tables.\n" +
			"Stop the programs of earlier versions first, since they refuse the store from then on.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			c.began = true
			store, err := c.openRaw(cmd.Context())
			if err != nil {
				return err
			}
			if err := store.Close(); err != nil {
				return err
			}
			return c.report(migrateResult{Current: true}, func() { c.printf("The store is up to date.") })
		},
	}
}
