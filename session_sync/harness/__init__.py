"""All that knows the harness: logs, locks, registry and attachments."""
