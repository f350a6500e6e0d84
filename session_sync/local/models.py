"""Versioned pydantic models, for the files that users may edit."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from session_sync.errors import Code, Problem
from session_sync.local.saved import SavedFile


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class Document(Model):
    code: ClassVar[Code]
    remedy: ClassVar[str]
    indent: ClassVar[int | None] = None

    version: Annotated[int, Field(ge=1, le=1)] = 1

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls._file(path).load() or cls()

    def save(self, path: Path) -> None:
        self._file(path).save(self)

    @classmethod
    def _file(cls, path: Path) -> SavedFile[Self]:
        return SavedFile(path, cls, cls.code, cls.remedy, partial(cls._parse, path), cls._spell)

    def _spell(self) -> bytes:
        return self.model_dump_json(indent=self.indent).encode() + b"\n"

    @classmethod
    def _parse(cls, path: Path, data: bytes) -> Self:
        try:
            content = json.loads(data)
            if isinstance(content, dict) and isinstance(version := content.get("version"), int) and version > 1:
                message = f"{path} is from a newer release of session-sync."
                raise Problem(Code.FILE_TOO_NEW, message, f"Upgrade session-sync, or else: {cls.remedy}")
            return cls.model_validate(content)
        except ValidationError as error:
            fault = describe(error)
        except json.JSONDecodeError as error:
            fault = f"it is not valid JSON (line {error.lineno}: {error.msg})"
        except (ValueError, RecursionError):
            fault = "it is not JSON text"
        raise ValueError(fault)


def describe(error: ValidationError) -> str:
    """The first fault, without the value, which could be a secret."""
    first = error.errors()[0]
    where = ".".join(map(str, first["loc"]))
    fault = "is not a known name" if first["type"] == "extra_forbidden" else f"is wrong ({first['msg']})"
    return f"{where or 'its content'} {fault}"
