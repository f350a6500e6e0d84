"""Compiles the message catalogue whenever the package is built, so that no compiled file has to be committed."""

import runpy
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CatalogueHook(BuildHookInterface):
    def initialize(self, version, build_data):
        compiled = runpy.run_path(str(Path(__file__).with_name("catalogue.py")))["compile_catalogue"]()
        # Git ignores these files, so the wheel would leave them out unless they are named.
        build_data["artifacts"] += [path.relative_to(Path(self.root).resolve()).as_posix() for path in compiled]
