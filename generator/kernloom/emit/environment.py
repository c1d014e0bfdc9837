"""The Jinja environment, and the helpers that templates call."""

import math
import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined

from kernloom.emit import names, structs
from kernloom.emit.parts import FeedSite, Macros, SinkSite
from kernloom.emit.printer import Printer, literal
from kernloom.hardware.dtypes import DType
from kernloom.language import make
from kernloom.language.facts import Facts
from kernloom.language.show import show
from kernloom.language.tree import Expr
from kernloom.plan.option import RANK_COST
from kernloom.plan.structs import struct_bytes


def c_dtype(dtype: DType) -> str:
    return f"KERNLOOM_{dtype.carrier.name.upper()}"


def used(indices: Sequence[Expr], roots: Sequence[Expr]) -> bool:
    return any(root.uses(*indices) for root in roots)


def extent_of(indices: Sequence[Expr]) -> Expr:
    return make.product(index.extent for index in indices)


def _opened(line: str) -> int:
    """The levels that a line opens, less those that it closes. A lambda inside a call is one level."""
    count = line.count("{") + line.count("(") - line.count("}") - line.count(")")
    return count - (count == 2 and line.endswith("KL_LAMBDA {")) + (line == "});")


def indented(code: str) -> str:
    """Indents C++ by its braces, so that templates can be laid out for their own readers."""
    lines, depth, verbatim = [], 0, False
    for line in code.split("\n"):
        if verbatim and line != '#line 1 "end of the body"':
            lines.append(line)
            continue
        verbatim = line.startswith('#line 1 "body')
        line = line.strip()
        bare = re.sub(r'"(\\.|[^"\\])*"|//.*', "", line)
        if not line:
            lines += [""] * bool(lines and lines[-1] and (depth == 0 or not lines[-1].endswith("{")))
            continue
        closes = bare.startswith("}") and depth > 0
        if closes and not lines[-1]:
            lines.pop()
        lines.append(line if line.startswith("#") else "  " * (depth - closes) + line)
        if not bare.startswith("namespace "):
            depth = max(0, depth + _opened(bare))
    return "\n".join(lines).strip() + "\n"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        bytecode_cache=FileSystemBytecodeCache(),  # compiling the templates takes longer than rendering a kernel
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        extensions=["jinja2.ext.do"],
    )
    environment.filters.update(
        local=names.local,
        c_string=names.c_string,
        comment_lines=names.comment_lines,
        docstring=names.docstring,
        c_dtype=c_dtype,
        declaration=structs.declaration,
        field_name=structs.field_name,
        groups_of=structs.groups_of,
        setting_lines=structs.setting_lines,
        wrapped=structs.wrapped,
        show=show,
        repr=repr,
    )
    environment.globals.update(
        Printer=Printer,
        literal=literal,
        FeedSite=FeedSite,
        SinkSite=SinkSite,
        macros=lambda part: Macros(environment, part),
        struct_bytes=struct_bytes,
        used=used,
        extent_of=extent_of,
        TRUE=make.TRUE,
        ONE=make.ONE,
        no_facts=Facts(),
        RANK_COST=RANK_COST,
        zip=zip,
        gcd=math.gcd,
    )
    return environment


def macro_of(template: str, name: str) -> Callable[..., str]:
    macro: Callable[..., str] = getattr(_environment().get_template(f"{template}.j2").module, name)
    return macro


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.j2").render(**values)
