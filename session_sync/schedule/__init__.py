"""This package installs the timer that syncs regularly, with systemd, cron, launchd or Windows's Task Scheduler."""
