"""Tells whether a kernel is still the one that was tuned."""

import hashlib
import re

from kernloom.spec.model import Function, Kernel


def _tokens(code: str) -> list[str]:
    return re.findall(r"\w+|\S", re.sub(r"#.*", "", code))


def used_functions(code: str, functions: dict[str, Function]) -> dict[str, Function]:
    """The functions that `code` may call, directly or not."""
    used: dict[str, Function] = {}
    pending = _tokens(code)
    while pending:
        name = pending.pop()
        if name in functions and name not in used:
            used[name] = functions[name]
            pending += _tokens(functions[name].body.value)
    return dict(sorted(used.items()))


def fingerprint(kernel: Kernel) -> str:
    """Covers arguments and math, but not comments, spacing or docs. Tuning files store it, so it must never change."""
    parts = [f"{entry.role} {entry.name} {entry.type}" for entry in kernel.declarations]
    parts += [f"{variant.name} {list(variant.values)}" for variant in kernel.variants]
    parts += [*map(str, kernel.requires), str(kernel.compute)]
    parts += [f"{function.signature} {function.body}" for function in kernel.functions.values()]
    return "sha256:" + hashlib.sha256(" ".join(_tokens("\n".join(parts))).encode()).hexdigest()[:16]
