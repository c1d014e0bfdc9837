"""Which files a command's SPEC arguments mean. This module is cheap to import."""

import os
from collections.abc import Iterable
from pathlib import Path

from kernloom.faults import KernloomError

SUFFIXES = (".yaml", ".yml")


def is_overlay(path: Path) -> bool:
    return path.stem.endswith(".tuned")


def overlay_of(spec: Path) -> Path:
    return spec.with_name(f"{spec.stem}.tuned.yaml")


def shown(path: Path) -> str:
    """The path as messages give it: relative when it lies below the working folder."""
    whole = Path(os.path.abspath(path))
    return str(whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else whole)


def find_specs(paths: Iterable[Path]) -> list[Path]:
    """Folders are searched, and a tuning file stands for its spec."""
    found: list[Path] = []
    for path in paths:
        if path.is_dir():
            inside = [
                file
                for file in sorted(path.rglob("*"))
                if file.suffix.lower() in SUFFIXES
                and not is_overlay(file)
                and not any(part.startswith(".") for part in file.relative_to(path).parts)
            ]
            if not inside:
                raise KernloomError(f"{shown(path)}: error: this folder holds no .yaml or .yml spec")
            found += inside
        elif not path.is_file():
            raise KernloomError(f"{shown(path)}: error: there is no such file or folder")
        elif is_overlay(path):
            specs = [path.with_name(path.stem.removesuffix(".tuned") + suffix) for suffix in SUFFIXES]
            if not any(spec.is_file() for spec in specs):
                raise KernloomError(f"{shown(path)}: error: this is a tuning file, and {specs[0].name} is missing")
            found += [spec for spec in specs if spec.is_file()]
        else:
            found.append(path)
    return list({path.resolve(): path for path in found}.values())
