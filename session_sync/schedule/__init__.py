"""Timers: systemd, cron and launchd."""
