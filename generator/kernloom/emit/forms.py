"""Sorts a source file's kernels by their code, so that tilings which differ only in constants share one template."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kernloom.emit.context import Context
from kernloom.emit.environment import macro_of
from kernloom.emit.structs import declaration
from kernloom.plan.option import Option, Step


@dataclass
class Form:
    name: str | None  # of the C++ template; None for a kernel that stands alone
    code: str
    context: Context
    statements: tuple[str, ...]
    options: list[Option] = field(default_factory=list)


def _kernels(step: Step) -> Iterator[tuple[Step, Option]]:
    for option in step.options:
        for earlier in option.prelude:
            yield from _kernels(earlier)
        if option.family != "sequence":
            yield step, option


def forms_of(contexts: Sequence[Context]) -> list[Form]:
    forms: dict[object, Form] = {}
    named: Counter[str] = Counter()
    for context in contexts:
        for step, option in _kernels(context.variant.root):
            code = macro_of(option.template, "body" if option.form else "kernel")(option, context)
            key = (id(step), code, *map(declaration, option.parameters))
            if key not in forms:
                name = option.form
                if name:
                    named[name] += 1
                    name += f"_{named[name]}" if named[name] > 1 else ""
                forms[key] = Form(name, code, context, step.statements)
            forms[key].options.append(option)
    return list(forms.values())
