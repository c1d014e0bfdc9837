"""Writes files whole or not at all, and keeps track of what a build has left in its folder."""

import fcntl
import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any


def write_whole(path: Path, text: str) -> None:
    """Leaves the file alone if it already says this."""
    data = text.encode()
    if path.is_file() and path.read_bytes() == data:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_record(path: Path) -> Any:
    """A JSON record of the build's own. One that is missing or damaged only costs a rebuild."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}


def lock_folder(folder: Path) -> IO[str]:
    """Holds the folder until the result is closed or the process ends, however it ends."""
    folder.mkdir(parents=True, exist_ok=True)
    handle = (folder / "lock").open("a")
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("waiting for another build of this folder", file=sys.stderr, flush=True)
        fcntl.flock(handle, fcntl.LOCK_EX)
    return handle


class Ledger:
    """The size and time of each product when a build last ended.

    SCons trusts a product as long as its sources match its own records. That is wrong after a killed build, or once a
    product is edited or cut short. Whatever differs from the ledger is therefore removed, and so is built again.
    """

    def __init__(self, out: Path) -> None:
        self.out, self.path = out, out / ".build" / "ledger.json"
        self.names: list[str] = []

    def _stamp(self, name: str) -> list[int] | None:
        try:
            status = os.stat(os.path.join(self.out, name))
        except OSError:
            return None
        return [status.st_size, status.st_mtime_ns]

    def open(self, products: Iterable[str], sources: Iterable[str]) -> None:
        """Also removes what earlier builds made and this one does not. Files of anyone else's are never touched."""
        recorded, products = read_record(self.path), set(products)
        self.names = sorted({*products, *sources})
        for name in recorded.keys() - self.names:
            if not os.path.isabs(name) and ".." not in Path(name).parts:
                with suppress(OSError):
                    (self.out / name).unlink()
                    os.removedirs((self.out / name).parent)
        for name in products:
            if self._stamp(name) not in (None, recorded.get(name)):
                (self.out / name).unlink()
        self.close()

    def close(self) -> None:
        write_whole(self.path, json.dumps({name: self._stamp(name) for name in self.names}))
