"""Linux and Windows together, through `.ci/wine`. Only `.ci/run` runs these."""
