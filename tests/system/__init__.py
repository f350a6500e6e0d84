"""With the real harness, servers, schedulers and kills."""
