"""How a client, and the workers that it spawns, reach their daemon."""

from __future__ import annotations

import dataclasses
import os
import reprlib
from pathlib import Path
from typing import TypeAlias

from forebay._checks import real, text
from forebay.errors import InvalidArgument

FilePath: TypeAlias = str | os.PathLike[str]


@dataclasses.dataclass
class Connection:
    """The C++ `ConnectionOptions`, which checks the values. See `connect` for their meanings."""

    token: str | None = dataclasses.field(repr=False)
    token_file: FilePath | None
    tls: bool
    tls_ca: FilePath | None
    tls_cert: FilePath | None
    tls_key: FilePath | None
    tls_server_name: str | None
    insecure: bool
    reconnect_timeout: float
    keepalive_timeout: float

    def __post_init__(self) -> None:
        # The usual check would show the value.
        if not (self.token is None or (isinstance(self.token, str) and self.token.isascii())):
            raise InvalidArgument("token must be a str of printable ASCII")
        for name in "token_file", "tls_ca", "tls_cert", "tls_key":
            setattr(self, name, _absolute(getattr(self, name), name))
        for name in "tls", "insecure":
            if not isinstance(value := getattr(self, name), bool):
                raise InvalidArgument(f"{name} must be True or False, not {reprlib.repr(value)}")
        for name in "reconnect_timeout", "keepalive_timeout":
            setattr(self, name, real(getattr(self, name), name))
        if self.tls_server_name is not None:
            text(self.tls_server_name, "tls_server_name")

    def with_token(self, token: str | None, token_file: FilePath | None) -> Connection:
        """Itself, if both are `None`."""
        if token is None and token_file is None:
            return self
        return dataclasses.replace(self, token=token, token_file=token_file)

    def with_certificate(self, tls_cert: FilePath | None, tls_key: FilePath | None) -> Connection:
        """Itself, if both are `None`."""
        if tls_cert is None and tls_key is None:
            return self
        return dataclasses.replace(self, tls_cert=tls_cert, tls_key=tls_key)


def _absolute(path: object, what: str) -> str | None:
    """Workers read the file later, and perhaps from another folder."""
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike):
        raise InvalidArgument(f"{what} must be a path, not {type(path).__name__}")
    return text(str(Path(os.fsdecode(path)).absolute()), what)
