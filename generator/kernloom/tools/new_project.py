"""`kernloom init`."""

from pathlib import Path

from kernloom.build.files import write_whole
from kernloom.faults import KernloomError
from kernloom.spec.structure import SCHEMA

_SCONSTRUCT = '''\
"""Builds specs/ into out/. `scons target=sim` builds for the simulator, into out/sim/."""

from kernloom.build.tool import project

project()
'''
_SPEC = """\
# yaml-language-server: $schema=../kernloom.schema.json
version: 1

kernels:
  scaled_add:
    doc: alpha * x + y.
    inputs:
      x: f32[M, N]
      y: f32[M, N]
      alpha: f32 = 1.0
    outputs:
      z: f32[M, N]
    compute: |
      z[m, n] = alpha * x[m, n] + y[m, n]
    workloads:
      - {M: 8192, N: 8192}
"""


def create_project(folder: Path) -> list[Path]:
    """Writes nothing if a file of the project is already there. A .gitignore that exists is left as it is."""
    files = {
        "SConstruct": _SCONSTRUCT,
        "specs/example.yaml": _SPEC,
        "kernloom.schema.json": SCHEMA.read_text(encoding="utf-8"),
    }
    if existing := [str(folder / name) for name in files if (folder / name).exists()]:
        raise KernloomError(f"error: {', '.join(existing)} would be overwritten\n  fix: choose a new folder")
    if not (folder / ".gitignore").exists():
        files[".gitignore"] = "/out/\n"
    for name, text in files.items():
        write_whole(folder / name, text)
    return [folder / name for name in files]
