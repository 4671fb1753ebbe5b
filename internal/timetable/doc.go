// Package timetable says at which moments a cron line fires in a time zone. It reads no clock.
package timetable
