"""Builds and checks graphs quickly: a few schedules of each launch, a few cases of each kernel, and no optimiser."""

import random
import shutil
import subprocess
import tempfile
import traceback
import zlib
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
from kernloom.build.commands import all_files, commands_for
from kernloom.build.files import lock_folder, write_whole
from kernloom.build.generate import kernel_record, library_of_records
from kernloom.build.loading import cache_folder, import_built, library_of
from kernloom.build.settings import Settings
from kernloom.build.sources import generator_digest
from kernloom.cache import digest
from kernloom.faults import SpecError
from kernloom.language import make
from kernloom.tools.cases import Budget, CasePicker
from kernloom.tools.check import draw_arguments, gradient_fault, run_case
from kernloom.tools.differences import NotSmooth
from kernloom.tools.evaluation import RangeTooLong
from support import plans_of, spec_of

BUDGET = Budget(edge=30_000, long=160_000, workload=0)
CASES = 16
HEADERS = ["host/cost_model.h", "host/geometry.h", "host/windows.h", "attention.cuh", "fragments.cuh", "inbox.cuh"]


@contextmanager
def estimates_for(seed):
    """A plan must be right whatever the estimates say, so every other graph is planned with random ones."""
    rng = random.Random(seed)
    with ExitStack() as patches:
        for module in ("cuts", "grouping", "inlining", "partition", "sharing", "staging") if seed % 2 else ():
            patches.enter_context(mock.patch(f"kernloom.plan.{module}.slowdown", lambda *_: rng.choice((0.5, 1, 9))))
        yield


@dataclass(frozen=True)
class Verdict:
    kind: str  # right; invalid, if the spec is refused; crash; uncompiled; or wrong
    detail: str = ""

    @property
    def is_failure(self):
        return self.kind not in ("right", "invalid")


@dataclass(frozen=True)
class Runner:
    target: str = "sim"
    arch: str = "sm_90a"

    def thin(self, step, rng):
        """Keeps one option at random, and those that any call can fall back on."""
        long = [option for option in step.options if "_long" in option.name]
        chosen = rng.choice([option for option in step.options if not any(option is other for other in long)])
        kept = [chosen, *step.options[-1:]]
        if step.family == "matmul":  # each size of group has kernels of its own, and awkward shapes have a `when`
            usual = {option.needs: option for option in step.options if option.when is make.TRUE}
            covered = chosen.needs if chosen.when is make.TRUE else None
            kept = [chosen, *long, *(option for needs, option in usual.items() if needs is not covered)]
        step.options = [option for option in step.options if any(option is other for other in kept)]
        for option in step.options:
            for earlier in option.prelude:
                self.thin(earlier, rng)

    def verdicts(self, graphs, seeds):
        """`seeds` says, for each graph, which schedules and cases it gets."""
        with tempfile.TemporaryDirectory() as folder:
            settings = Settings((), Path(folder), target=self.target, arch=self.arch)
            verdicts, plans, records = {}, {}, {}
            for number, graph in enumerate(graphs):
                name = f"k{number}"
                try:
                    with estimates_for(seeds[number]):
                        found = plans_of(spec_of(graph.text(name)), self.arch)
                    plan = found.get(f"{name}_backward", found[name])
                    for variant in plan.variants[settings.architectures[0]]:
                        self.thin(variant.root, random.Random(seeds[number]))
                    plans[name], records[name] = plan, kernel_record(plan, settings, "")
                except SpecError as error:
                    verdicts[name] = Verdict("crash" if "fault in Kernloom" in str(error) else "invalid", str(error))
                except Exception:
                    verdicts[name] = Verdict("crash", traceback.format_exc(-3))
            while failed := self.compile(settings, {plans[name].name: record for name, record in records.items()}):
                failed = {name.removesuffix("_backward"): verdict for name, verdict in failed.items()}
                verdicts |= failed
                records = {name: record for name, record in records.items() if name not in failed}
            kernels = library_of(import_built(settings.out)).kernels if records else {}
            for name in records:
                verdicts[name] = self.check(plans[name], kernels[plans[name].name], seeds[int(name[1:])])
            return [verdicts[f"k{number}"] for number in range(len(graphs))]

    def compile(self, settings, records):
        """Gives the verdicts on the kernels that do not compile."""
        sources, failed = library_of_records(settings, records), {}
        for path, text in all_files(sources).items():
            write_whole(settings.out / path, text)
        for command in commands_for(settings, sources) if records else ():
            product, cached = settings.out / command.products[0], cache_folder() / "fuzz" / command.signature
            product.parent.mkdir(parents=True, exist_ok=True)
            is_shared = command.source and not command.kernel and "library.cpp" not in command.source
            if not command.arguments or (is_shared and cached.exists()):
                shutil.copy(cached if is_shared else settings.out / command.needs[0], product)
            elif command.kernel or not (failed or product.suffix == ".a"):
                arguments = self.hurried(command.arguments, settings) if command.kernel else command.arguments
                result = subprocess.run(arguments, cwd=settings.out, capture_output=True, text=True)
                assert command.kernel or not result.returncode, result.stderr
                if result.returncode:
                    failed[command.kernel] = Verdict("uncompiled", result.stderr[:1500])
                elif is_shared:
                    with lock_folder(cached.parent):
                        shutil.copy(product, cached.with_suffix(".new")).replace(cached)
        return failed

    def hurried(self, arguments, settings):
        """Most of a small kernel's time goes into its headers, so they are compiled once."""
        if "-O1" not in arguments or not settings.simulated:
            return arguments
        flags = [flag.replace("-O1", "-O0") for flag in arguments[: arguments.index("-c")]]
        headers = [f"kernloom/{name}" for name in HEADERS]
        folder = cache_folder() / "fuzz" / digest(*flags, generator_digest())
        with lock_folder(folder):
            if not (folder / "all.h.gch").exists():
                (folder / "all.h").write_text("".join(f"#include <{header}>\n" for header in headers))
                subprocess.run([*flags, "-x", "c++-header", folder / "all.h"], cwd=settings.out, check=True)
        return [*flags, "-include", folder / "all.h", *arguments[arguments.index("-c") :]]

    def check(self, plan, kernel, seed):
        variant = next(iter(plan.variants.values()))[-1]  # the one without the optional tensor, if there is one
        picker = CasePicker(plan.signature, variant, np.random.default_rng(seed), BUDGET)
        cases = list(picker.cases(only_own=False))
        with suppress(NotSmooth):
            if variant.program.origin and (fault := gradient_fault(plan, picker)):
                return Verdict("wrong", fault)
        for case in random.Random(seed).sample(cases, min(len(cases), CASES)):
            rng = np.random.default_rng([seed, zlib.crc32(case.style.description.encode())])
            try:
                fault = run_case(plan, variant, kernel, case, draw_arguments(plan, variant, case, rng), rng)
            except RangeTooLong:
                continue
            except Exception:
                fault = traceback.format_exc(-2)
            if fault:
                where = f"{kernel.library.last_schedule()}, at {case.sizes}, on {case.layout} {case.style.description}"
                return Verdict("wrong", f"{where}: {fault}")
        return Verdict("right" if cases else "invalid", "no sizes were found" * (not cases))
