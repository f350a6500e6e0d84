"""Real parts for the tests to drive: machines, servers, the harness and a model."""
