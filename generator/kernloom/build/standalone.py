"""Runs the SCons build for those who have no SConstruct."""

import json
import os
import subprocess
import sys
from pathlib import Path

from kernloom.build.settings import Settings
from kernloom.build.sources import PACKAGE
from kernloom.faults import KernloomError

_SCONSTRUCT = """\
import json, os
from kernloom.build.tool import project
options = json.loads(os.environ["KERNLOOM_PROJECT"])
os.chdir(options.pop("folder"))  # so that messages give paths as the user did
project(out="#", nests=False, **options)
"""


def build(
    settings: Settings,
    jobs: int | None = None,
    quiet: bool = False,
    cache: Path | None = None,
    keep_going: bool = False,
) -> str:
    """With `quiet`, returns the notices and warnings instead of printing them, and raises the errors."""
    settings.out.mkdir(parents=True, exist_ok=True)
    options = {
        "folder": os.getcwd(),
        "specs": [os.path.abspath(spec) for spec in settings.specs],
        "name": settings.name,
        "target": settings.target,
        "arch": settings.arch,
        "only": settings.only,
        "overlays": settings.overlays,
        "built_ins": settings.built_ins,
    } | ({"cache": str(cache)} if cache and "KERNLOOM_BUILD_CACHE" not in os.environ else {})
    path = os.pathsep.join(
        filter(
            None,
            [
                str(PACKAGE.parent),
                *map(os.path.abspath, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))),
            ],
        )
    )
    flags = ["-Q", "-f", "-", "--no-site-dir", *["-s"] * quiet, *["-k"] * keep_going, *([f"-j{jobs}"] if jobs else [])]
    result = subprocess.run(
        [sys.executable, "-P", "-m", "SCons", *flags],
        input=_SCONSTRUCT,
        cwd=settings.out,
        env=os.environ | {"KERNLOOM_PROJECT": json.dumps(options), "PYTHONPATH": path},
        stderr=subprocess.PIPE if quiet else None,
        text=True,
        errors="replace",
        check=False,
    )
    messages = "\n".join(
        line
        for line in (result.stderr or "").splitlines()
        if not line.startswith("scons: ***") or "Error 1" not in line
    )
    if result.returncode:
        raise KernloomError(messages)
    return messages
