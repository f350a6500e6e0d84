"""A reader of format 3, written from docs/reference/repository-format.md. It uses nothing of the product."""

import base64
import hashlib
import json

import zstandard
from nacl.secret import SecretBox

KEY = "-".join(["ssk1", *["fausukzm", "fuxc6mbr", "giztinjw", "g44dsor3", "vkgdbyhc"]])


def derived(key, purpose):
    secret = base64.b32decode(key.removeprefix("ssk1").replace("-", "").upper())[:20]
    return hashlib.blake2b(f"session-sync 3 {purpose}".encode(), key=secret, digest_size=32).digest()


def unsealed(blobs, key):
    """The files of format 2, out of a commit's blobs by their paths."""

    def piece(path):
        return zstandard.decompress(SecretBox(derived(key, "pieces")).decrypt(blobs[path]))

    assert json.loads(blobs["sync.json"])["key"] == derived(key, "id")[:8].hex()
    assert json.loads(SecretBox(derived(key, "seal")).decrypt(blobs["session-sync.seal"]))["writers"]
    files, used = {}, {"sync.json", "session-sync.seal"}
    for bucket in [path.removesuffix("/index") for path in blobs if path.endswith("/index")]:
        used.add(f"{bucket}/index")
        for path, (id, size, slot, count) in json.loads(piece(f"{bucket}/index")).items():
            places = [f"{bucket}/{slot}", *(f"{bucket}/{slot}+/{number}" for number in range(1, count))]
            assert path not in files
            files[path] = data = b"".join(map(piece, places))
            assert hashlib.sha1(b"blob %d\0%s" % (size, data)).hexdigest() == id
            used.update(places)
    assert not [path for path in blobs.keys() - used if path.startswith("session-sync")], "a piece was left behind"
    return files
