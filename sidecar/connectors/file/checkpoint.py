"""How much of a file is settled, in a form that also proves it is still the same file."""

import os
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from sidecar.connectors.file.disk import outage
from sidecar.ports import Misconfigured

VERSION = 1
_LARGEST = 4096

_Count = Annotated[int, Meta(ge=0)]


class Mark(Struct, frozen=True, gc=False):
    """A place in a file: after so many messages, which have this running checksum."""

    messages: _Count
    checksum: _Count
    checksum_before_last: _Count  # The last line may have been read before its writer finished it.


START = Mark(0, 0, 0)


def load(path: Path) -> Mark:
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            data = file.read(_LARGEST)
    except FileNotFoundError:
        return START
    except IsADirectoryError:
        raise Misconfigured(f"the checkpoint {path} is a folder; name a file") from None
    except OSError as error:
        raise outage(error, "read the checkpoint", path) from error
    if not data:  # Made by `touch` or `mktemp`: a write of ours is whole or absent.
        return START
    remedy = "restore it, or delete it to deliver the file again from its first line"
    try:
        stored = msgspec.json.decode(data, type=dict[str, int])
        if stored["version"] != VERSION:
            raise Misconfigured(
                f"the checkpoint {path} has version {stored['version']}, "
                f"and this release reads {VERSION}; {remedy}"
            )
        return msgspec.convert(stored, Mark)
    except (msgspec.DecodeError, UnicodeError, KeyError):
        raise Misconfigured(f"the checkpoint {path} is damaged, or isn't a checkpoint; {remedy}") from None


def save(path: Path, mark: Mark) -> None:
    """The folder isn't synced: a power cut can only bring back an earlier mark, which is safe."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.new")
    try:
        with draft.open("wb") as file:
            file.write(msgspec.json.encode({"version": VERSION, **msgspec.structs.asdict(mark)}) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise outage(error, "write the checkpoint", path) from error
