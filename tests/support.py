"""What the tests share. Libraries are built once into a cache that all test processes use."""

import os
import subprocess
import sys
import textwrap
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from kernloom.build.generate import plan_specs, read_specs
from kernloom.build.loading import cache_folder, import_built, library_of, local_settings
from kernloom.build.standalone import build
from kernloom.cache import digest
from kernloom.faults import Faults, SpecError
from kernloom.hardware.architectures import HOPPER, parse_architectures
from kernloom.hardware.gpu import first_gpu
from kernloom.language.show import show_tensor
from kernloom.plan.costs import bytes_of
from kernloom.plan.planner import plan_kernel
from kernloom.tools.call_values import run_at
from kernloom.tools.cards import usual_card
from kernloom.tools.check import check_kernel, draw_arguments, run_case
from kernloom.tools.dry_run import dry_launchers
from kernloom.tools.forecast import forecast

TESTS = Path(__file__).parent
ROOT = TESTS.parent
SPECS = ROOT / "specs"

needs_gpu = pytest.mark.skipif(not first_gpu() or first_gpu().capability != 90, reason="needs a Hopper GPU")
on_both_targets = pytest.mark.parametrize("target", ["sim", pytest.param("cuda", marks=needs_gpu)])


def spec_file(text):
    """A spec of this text, at a path that every process agrees on."""
    path = cache_folder() / "specs" / f"{digest(text)[:16]}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}")
    draft.write_text(textwrap.dedent(text))
    return draft.replace(path)


def kernel_text(inputs, outputs, compute, name="k", **more):
    """One kernel. Arguments and statements are separated by semicolons, and a + marks an update."""
    written = [part.strip() for part in outputs.split(";")]
    sections = {
        "inputs": [part.strip() for part in inputs.split(";") if part],
        "updates": [part[1:] for part in written if part.startswith("+")],
        "outputs": [part for part in written if not part.startswith("+")],
    }
    lines = [line for key, parts in sections.items() if parts for line in (f"{key}:", *(f"  {p}" for p in parts))]
    lines += ["compute: |", *(f"  {statement.strip()}" for statement in compute.split(";"))] if compute else []
    lines += [f"{key}: {value}" for key, value in more.items()]
    return f"  {name}:\n" + "".join(f"    {line}\n" for line in lines)


# It needs scratch memory at any size.
MARGINS = kernel_text(
    "x: f32[M, N]",
    "y: f32[M, N]",
    "row[m] = sum(x[m, n] for n in range(N)); column[n] = sum(x[m, n] for m in range(M)); y[m, n] = row[m] + column[n]",
    "margins",
)


def spec_of(*kernels):
    return spec_file("version: 1\nkernels:\n" + "".join(kernels))


def plans_of(path, arch="sm_90a"):
    return {plan.name: plan for plan in plan_specs([path], parse_architectures(arch))[0]}


def fault_in(path, arch="sm_90a"):
    with pytest.raises(SpecError) as caught:
        plans_of(path, arch)
    return caught.value


def root_of(plan, variant=0):
    return next(iter(plan.variants.values()))[variant].root


def launches(plan, variant=0):
    root = root_of(plan, variant)
    return [step.family for step in root.options[-1].prelude] if root.family == "sequence" else [root.family]


def scratch_of(plan):
    root = root_of(plan)
    steps = root.options[-1].prelude if root.family == "sequence" else [root]
    return [show_tensor(tensor) for step in steps for tensor in step.scratch]


def last_schedule(module):
    return library_of(module).last_schedule()


def kernel_names(path):
    return [kernel.name.value for kernel in read_specs([path], Faults()).kernels]


@cache
def built_folder(path, target="sim", arch="sm_90a", built_ins=True, only=()):
    settings = local_settings([path], target, arch, only)
    settings = replace(settings, built_ins=built_ins, out=settings.out.with_suffix("" if built_ins else ".own"))
    build(settings, quiet=True, cache=cache_folder() / "objects")
    return settings.out


@cache
def built(path, target="sim", arch="sm_90a", built_ins=True):
    return import_built(built_folder(path, target, arch, built_ins))


@cache
def _kernels(path):
    return {kernel.name.value: kernel for kernel in read_specs([path], Faults()).kernels}


def kernel_named(path, name):
    return _kernels(path)[name]


def checked(path, name, target="sim", arch="sm_90a", built_ins=True, seed=0, workloads=False):
    kernel = _kernels(path)[name]
    library = library_of(built(path, target, arch, built_ins))
    plan = plan_kernel(kernel, parse_architectures(arch), built_ins)
    only_own = not built_ins and bool(kernel.schedules)
    return check_kernel(plan, library.kernels[name], seed, only_own, workloads=workloads)


def assert_passes(*arguments, **options):
    outcome = checked(*arguments, **options)
    assert outcome.failures == []
    assert outcome.notes == []


def assert_right(plan, kernel, case):
    """One call of the first variant, against the reference."""
    variant, rng = next(iter(plan.variants.values()))[0], np.random.default_rng(0)
    assert run_case(plan, variant, kernel, case, draw_arguments(plan, variant, case, rng), rng) is None


def forecast_at(plan, **sizes):
    call = run_at(plan, sizes)
    own_bytes = sum(bytes_of(tensor, call.sizes) for tensor in call.variant.program.tensors.values())
    return forecast(dry_launchers([plan])[plan.name], call, HOPPER, usual_card(HOPPER)), own_bytes


def environment(**changes):
    path = os.pathsep.join(filter(None, [str(ROOT / "generator"), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path, "KERNLOOM_BUILD_CACHE": str(cache_folder() / "objects")} | changes


def run(*command, cwd=None, status=0, **changes):
    """Gives all that the command printed."""
    result = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment(**changes),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert result.returncode == status, result.stdout
    assert "Traceback" not in result.stdout
    return result.stdout


def kernloom(*arguments, **options):
    return run(sys.executable, "-m", "kernloom", *arguments, **options)


def scons(*arguments, **options):
    return run(sys.executable, "-m", "SCons", "-Q", *arguments, **options)
