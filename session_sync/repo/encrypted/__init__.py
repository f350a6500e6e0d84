"""Format 3: the files of format 2, compressed and sealed. `docs/encryption.md` specifies it."""
