"""Versioned pydantic models in JSON files that are replaced whole."""

import json
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from session_sync.errors import Problem
from session_sync.files import read_if_present, write_file


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Document(Model):
    remedy: ClassVar[str]
    """What to do when the file cannot be read."""
    indent: ClassVar[int | None] = None

    version: Annotated[int, Field(ge=1, le=1)] = 1

    @classmethod
    def load(cls, path: Path) -> Self:
        data = read_if_present(path)
        if data is None:
            return cls()
        try:
            content = json.loads(data)
            if isinstance(content, dict) and isinstance(version := content.get("version"), int) and version > 1:
                message = f"{path} is from a newer release of session-sync."
                raise Problem("file-too-new", message, f"Upgrade session-sync, or else: {cls.remedy}")
            return cls.model_validate(content)
        except ValidationError as error:
            fault = describe(error)
        except json.JSONDecodeError as error:
            fault = f"it is not valid JSON (line {error.lineno}: {error.msg})"
        except (ValueError, RecursionError):
            fault = "it is not JSON text"
        raise Problem(f"{path.stem}-unreadable", f"{path} cannot be read: {fault}.", cls.remedy)

    def save(self, path: Path) -> None:
        write_file(path, self.model_dump_json(indent=self.indent).encode() + b"\n")


def describe(error: ValidationError) -> str:
    """The first fault, without the value, which could be a secret."""
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"]))
    fault = "is not a known name" if first["type"] == "extra_forbidden" else f"is wrong ({first['msg']})"
    return f"{where or 'its content'} {fault}"
