"""What the compilers say, in plain words and at the spec's own lines."""

import re
from dataclasses import dataclass

from kernloom.build.commands import Command
from kernloom.build.settings import Settings

_BODY_ERROR = re.compile(
    r"^(?:\S*/)?(body (\w+) (\d+)|end of the body)(?:\((\d+)\)|:(\d+)(?::(\d+))?)"
    r": (?:fatal |catastrophic )?error[^:]*: (.*)",
    re.MULTILINE,
)
_BODY_MENTION = re.compile(r'body (\w+) (\d+)(?:"|:(\d+)|\((\d+))')

_TRADED_BYTES, _FEW_REGISTERS = 96, 80  # a few words are spilt by choice, to fit more blocks
_HIDDEN_BYTES = 1024  # in an epilogue that runs under the other warpgroup's products


@dataclass(frozen=True)
class Usage:
    registers: int
    spilled_bytes: int
    serialised: bool


def usage_of(log: str) -> dict[str, Usage]:
    """ptxas' report, by kernel. It exits with 0 whatever this says."""
    slow = {name for code, name in re.findall(r"\(C75(\d\d)\).*?function '(\w+)'", log) if code not in ("17", "19")}
    found = re.finditer(r"Function properties for (\w+)\n.*?(\d+) bytes spill stores.*\n.*?Used (\d+) registers", log)
    return {match[1]: Usage(int(match[3]), int(match[2]), match[1] in slow) for match in found}


def warnings_in(log: str, place: str) -> list[str]:
    warnings = []
    for kernel, usage in usage_of(log).items():
        traded = _TRADED_BYTES * (usage.registers <= _FEW_REGISTERS)
        if usage.spilled_bytes > (_HIDDEN_BYTES if "_pingpong_cluster" in kernel else traded):
            warnings.append(
                f"{place}: warning: {kernel} runs out of registers and spills {usage.spilled_bytes} bytes,"
                " which slows it; try a smaller tile or unroll"
            )
        if usage.serialised:
            warnings.append(
                f"{place}: warning: the compiler serialised the wgmmas of {kernel}, which slows it;"
                " try a smaller tile or a simpler epilogue"
            )
    return warnings


def failure_report(command: Command, output: str, settings: Settings) -> str:
    if "unsupported GNU version" in output or "unsupported clang version" in output:
        return (
            "error: nvcc does not support this host compiler\n  fix: set CXX to an older g++,"
            " or install a newer CUDA toolkit"
        )
    if "No space left on device" in output:
        return f"error: the disk is full, so {command.products[0]} could not be written"
    if located := _body_faults(output, settings):
        return located
    lines = [line for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(r"error|fatal|undefined", line, re.IGNORECASE)]
    return "\n".join(
        [
            f"error: `{' '.join(command.label.split())}` failed:",
            *(f"    {line[:300]}" for line in (errors or lines)[:8]),
        ]
    )


def _body_faults(output: str, settings: Settings) -> str:
    from kernloom.faults import Fault, Faults
    from kernloom.spec.loader import load_specs  # only a failed build pays for these imports

    found = [(m[2], m[3], m[4] or m[5], m[6], m[7]) for m in _BODY_ERROR.finditer(output) if m[2]]
    first = re.search(r"error[^:]*: (.*)", output)
    if not found and first:  # it arose in a header, on behalf of a body
        mention, line = _BODY_MENTION.search(output), re.search(r"at line (\d+) of .*?body (\w+) (\d+)", output)
        found = (
            [(line[2], line[3], line[1], None, first[1])]
            if line
            else [(mention[1], mention[2], mention[3] or mention[4] or "1", None, first[1])]
            if mention
            else []
        )
    kernels = {kernel.name.value: kernel for kernel in load_specs(settings.specs, Faults()).kernels} if found else {}
    faults = []
    for name, number, line_number, column, message in found[:10]:
        body = [schedule.body for schedule in kernels[name].schedules if schedule.body][int(number)]
        faults.append(str(Fault(body.place(int(line_number), int(column or 1) - 1), message)))
    return "\n".join(dict.fromkeys(faults))
