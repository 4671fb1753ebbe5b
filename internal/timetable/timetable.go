package timetable

import (
	"errors"
	"fmt"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"
)

// searchYears spans the longest gap between two 29ths of February.
const searchYears = 9

// Timetable is a cron line in a time zone.
//
// The library fires twice at a time that comes twice, and overlooks some that are skipped. So
// it is only asked about readings of a wall clock, written as UTC, and each becomes one moment here.
type Timetable struct {
	line *cron.SpecSchedule
	zone *time.Location
}

// Parse reads a cron line of five fields or a word such as @daily, and an IANA zone or "" for UTC.
func Parse(line, zone string) (Timetable, error) {
	if zone == "Local" {
		return Timetable{}, errors.New(`time zone "Local" can differ between processes: name one, such as Europe/Berlin`)
	}
	location, err := time.LoadLocation(zone)
	if err != nil {
		return Timetable{}, fmt.Errorf("time zone %q is not known here: name one such as Europe/Berlin, and import time/tzdata if the system has no zones", zone)
	}
	spec, err := parseLine(strings.TrimSpace(line))
	if err != nil {
		return Timetable{}, fmt.Errorf("cron line %q: %w", line, err)
	}
	return Timetable{spec, location}, nil
}

func parseLine(line string) (*cron.SpecSchedule, error) {
	if strings.Contains(line, "TZ=") {
		return nil, errors.New("give the time zone apart from the line")
	}
	const syntax = cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor | cron.DowOrDom
	parsed, err := cron.MustNewParser(syntax).WithMaxSearchYears(searchYears).Parse(line)
	if err != nil {
		return nil, err
	}
	spec, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, errors.New(`it names no times of day: write an interval as in "*/5 * * * *"`)
	}
	spec.Location = time.UTC
	if spec.Next(time.Unix(0, 0)).IsZero() {
		return nil, errors.New("no day matches it")
	}
	return spec, nil
}

// Next returns the first firing after t.
func (tt Timetable) Next(t time.Time) time.Time {
	const everyHour = 1<<24 - 1
	if tt.line.Hour&everyHour == everyHour {
		return tt.nextOfInterval(t)
	}
	for reading := t.Add(tt.offset(t)); ; {
		reading = tt.line.Next(reading)
		if at := tt.moment(reading); at.After(t) {
			return at.UTC()
		}
	}
}

// nextOfInterval is Next for a line that names no hour. It keeps its pace when the clocks change.
func (tt Timetable) nextOfInterval(t time.Time) time.Time {
	for within := t; ; {
		offset := tt.offset(within)
		at := tt.line.Next(t.Add(offset)).Add(-offset)
		_, change := within.In(tt.zone).ZoneBounds()
		if change.IsZero() || at.Before(change) {
			return at.UTC()
		}
		t, within = change.Add(-time.Second), change
	}
}

// Last returns the latest firing that is not after t.
func (tt Timetable) Last(t time.Time) time.Time {
	last := tt.Next(t)
	for back := time.Minute; last.After(t); back *= 2 {
		last = tt.Next(t.Add(-back))
	}
	for next := tt.Next(last); !next.After(t); next = tt.Next(last) {
		last = next
	}
	return last
}

// moment returns when the zone's clocks first show a reading, or jump past it.
func (tt Timetable) moment(reading time.Time) time.Time {
	const day = 24 * time.Hour
	before, after := tt.offset(reading.Add(-day)), tt.offset(reading.Add(day))
	for _, offset := range []time.Duration{before, after} {
		if at := reading.Add(-offset); tt.offset(at) == offset {
			return at
		}
	}
	jump, _ := reading.Add(-before).In(tt.zone).ZoneBounds()
	return jump
}

func (tt Timetable) offset(t time.Time) time.Duration {
	_, seconds := t.In(tt.zone).Zone()
	return time.Duration(seconds) * time.Second
}
