"""The Windows end of `tests/across`: resumes a repository's one session. It takes the address."""

import os
import sys
import tempfile

from tests.support.fake_model import FakeModel, call
from tests.support.harness import resume
from tests.support.machines import UNPACKED, Computer

# The harness's executable finds its own files only from drive C.
tempfile.tempdir = os.environ["TEMP"]
os.environ[UNPACKED] = tempfile.mkdtemp()
windows = Computer(tempfile.mkdtemp(), "windows")
windows.environment |= {name: value for name, value in os.environ.items() if name.startswith(("GIT_", "SESSION_SYNC_"))}
windows.join(sys.argv[1]).sync()
[session] = windows.states()
with FakeModel() as model:
    model.script(call("write", file_path="made.txt", content="here"), "Done.")
    print(resume(windows, model, session, "on Windows").text().encode("ascii", "replace").decode())
assert (windows.project / "made.txt").exists()
windows.spawn("sync")
