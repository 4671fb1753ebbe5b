package timetable_test

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"

	"github.com/belay-go/belay/internal/timetable"
)

func TestEachTimeOfDayFiresOnce(t *testing.T) {
	for name, c := range map[string]struct {
		line, zone string
		firings    []string // that follow each other
	}{
		"skipped":               {"30 2 * * *", "Europe/Berlin", []string{"2027-03-27T02:30+01:00", "2027-03-28T03:00+02:00", "2027-03-29T02:30+02:00"}},
		"repeated":              {"30 2 * * *", "Europe/Berlin", []string{"2027-10-30T02:30+02:00", "2027-10-31T02:30+02:00", "2027-11-01T02:30+01:00"}},
		"repeated in the west":  {"30 1 * * *", "America/New_York", []string{"2027-11-06T01:30-04:00", "2027-11-07T01:30-04:00", "2027-11-08T01:30-05:00"}},
		"skipped midnight":      {"@daily", "America/Santiago", []string{"2024-09-07T00:00-04:00", "2024-09-08T01:00-03:00", "2024-09-09T00:00-03:00"}},
		"skipped half hour":     {"15 2 * * *", "Australia/Lord_Howe", []string{"2027-10-02T02:15+10:30", "2027-10-03T02:30+11:00", "2027-10-04T02:15+11:00"}},
		"several skipped":       {"*/30 1-3 * * *", "Europe/Berlin", []string{"2027-03-28T01:30+01:00", "2027-03-28T03:00+02:00", "2027-03-28T03:30+02:00"}},
		"interval, forward":     {"15 * * * *", "Europe/Berlin", []string{"2027-03-28T01:15+01:00", "2027-03-28T03:15+02:00"}},
		"interval, back":        {"*/30 * * * *", "Europe/Berlin", []string{"2027-10-31T02:30+02:00", "2027-10-31T02:00+01:00", "2027-10-31T02:30+01:00", "2027-10-31T03:00+01:00"}},
		"interval, months on":   {"0 * 1 7 *", "Europe/Berlin", []string{"2027-07-01T23:00+02:00", "2028-07-01T00:00+02:00"}},
		"several repeated":      {"*/30 1-3 * * *", "Europe/Berlin", []string{"2027-10-31T02:00+02:00", "2027-10-31T02:30+02:00", "2027-10-31T03:00+01:00"}},
		"day of month or week":  {"0 0 13 * FRI", "", []string{"2027-01-08T00:00Z", "2027-01-13T00:00Z", "2027-01-15T00:00Z"}},
		"leap day of a century": {"0 0 29 2 *", "", []string{"2096-02-29T00:00Z", "2104-02-29T00:00Z"}},
	} {
		t.Run(name, func(t *testing.T) {
			tt, err := timetable.Parse(c.line, c.zone)
			require.NoError(t, err)
			var firings []time.Time
			for _, text := range c.firings {
				at, err := time.Parse("2006-01-02T15:04Z07:00", text)
				require.NoError(t, err)
				firings = append(firings, at.UTC())
			}
			for i, next := range firings[1:] {
				last := firings[i]
				step := max(next.Sub(last)/200, time.Minute)
				for now := last; now.Before(next); now = now.Add(step) {
					require.Equal(t, next, tt.Next(now), "after %v", now)
					require.Equal(t, last, tt.Last(now), "at %v", now)
				}
			}
		})
	}
}

func TestBadLineOrZoneIsNamed(t *testing.T) {
	for _, c := range [][3]string{
		{"", "", "empty"},
		{"* * * *", "", "5 fields"},
		{"61 * * * *", "", "61"},
		{"*/0 * * * *", "", "step"},
		{"0 0 30 2 *", "", "no day matches"},
		{"@every 5m", "", "*/5"},
		{"TZ=UTC 0 9 * * *", "", "apart"},
		{"@daily", "Mars/Olympus", `"Mars/Olympus"`},
		{"@daily", "Local", "differ between processes"},
	} {
		_, err := timetable.Parse(c[0], c[1])
		require.ErrorContains(t, err, c[2], c[0])
	}
}
