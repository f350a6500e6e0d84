"""How the roster is stored: in shards, in the files of earlier releases, and in those of the plugin."""
