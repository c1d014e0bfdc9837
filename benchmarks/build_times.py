"""Times `scons` on the examples and on libraries of 20 and 200 row kernels. It needs no GPU."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kernloom.tools.new_project import create_project

BODIES = ("x[m, n] * {}", "softmax(x[m, n] * {}, over=n)")


def scons(folder):
    """Seconds, and the most memory that any one process took."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "SCons", "-Q", "-s"], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return f"{time.perf_counter() - start:.2f} s, {usage.ru_maxrss // 1024} MB"


def row_kernels(count):
    return "version: 1\nkernels:\n" + "".join(
        f'  k{n}:\n    inputs: {{x: "bf16[M, N]"}}\n    outputs: {{y: "bf16[M, N]"}}\n'
        f"    compute: y[m, n] = {BODIES[n % 2].format(n + 0.5)}\n"
        for n in range(count)
    )


def main():
    print("| library | from clean | nothing to do | one row kernel edited |\n|---|---|---|---|")
    for library in sys.argv[1:] or ("examples", "20", "200"):
        with tempfile.TemporaryDirectory() as name:
            create_project(folder := Path(name))
            if library == "examples":
                shutil.copytree(Path(__file__).parents[1] / "specs", folder / "specs", dirs_exist_ok=True)
                (folder / "specs/example.yaml").unlink()
                spec, before, after = folder / "specs/rows.yaml", "softmax(x[m, n],", "softmax(2 * x[m, n],"
            else:
                spec, before, after = folder / "specs/example.yaml", "* 1.5", "* 1.25"
                spec.write_text(row_kernels(int(library)))
            clean, idle = scons(folder), scons(folder)
            spec.write_text(spec.read_text().replace(before, after))
            print(f"| {library} | {clean} | {idle} | {scons(folder)} |", flush=True)


if __name__ == "__main__":
    main()
