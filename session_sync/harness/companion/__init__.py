"""The companion, which is our plugin inside the harness, and the code that installs it and sends it requests."""
