"""The files of one kernel: its CUDA source for each architecture, and its launcher."""

from dataclasses import replace

from kernloom.emit.context import Context
from kernloom.emit.environment import indented, render
from kernloom.emit.forms import forms_of
from kernloom.emit.interface import arguments_of
from kernloom.hardware.architectures import Architecture
from kernloom.hardware.dtypes import DType
from kernloom.language.kinds import Form
from kernloom.language.tree import find
from kernloom.plan.model import KernelPlan
from kernloom.spec.training import SAVED

_HEADERS = {
    "map": ["tensor"],
    "reduce": ["reduce", "tensor"],
    "scan": ["scan", "tensor"],
    "sort": ["radix", "tensor"],
    "ranges": ["ranges", "tensor"],
    "recurrence": ["recurrence", "tensor"],
    "matmul": ["fragments", "inbox", "operands", "tiles", "window"],
    "convolution": ["passes"],
    "attention": ["attention", "fragments", "operands", "window"],
    "attention backward": ["attention_backward", "fragments", "operands", "window"],
    "cuda": ["body"],
}


def source_name(kernel: str, arch: Architecture, architectures: list[Architecture]) -> str:
    return kernel if arch is architectures[0] else f"{kernel}.{arch.name}"


def config_header(kernel: str, arch: Architecture) -> str:
    return f"kernloom/configs/{kernel}.{arch.name}.h"


def image_symbol(library: str, kernel: str, arch: Architecture) -> str:
    return f"kernloom_image_{library}_{arch.name}_{kernel}"


def kernel_files(plan: KernelPlan, library: str, simulated: bool) -> dict[str, str]:
    files = {}
    architectures = list(plan.variants)
    contexts = {
        arch: [Context(plan, arch, variant, simulated) for variant in variants]
        for arch, variants in plan.variants.items()
    }
    for arch, variants in plan.variants.items():
        options = [option for variant in variants for option in variant.launched]
        instructions = {mma.name: mma for option in options for mma in option.instructions}
        for name, mma in instructions.items():
            files[f"include/kernloom/ptx/{name}.cuh"] = render("instruction", mma=mma, simulated=simulated)
        headers = {header for option in options for header in _HEADERS[option.family]}
        headers |= {header for option in options for header in option.headers}
        headers |= {f"ptx/{name}" for name in instructions}
        header = config_header(plan.name, arch)
        configs = render("configs.h", plan=plan, arch=arch, contexts=contexts[arch], instructions=sorted(instructions))
        files[f"include/{header}"] = indented(configs)
        forms = forms_of(contexts[arch])
        source = render("kernel.cu", plan=plan, arch=arch, forms=forms, headers=sorted(headers), configs=header)
        files[f"src/{source_name(plan.name, arch, architectures)}.cu"] = indented(source)
    signature = plan.signature
    chosen_by = {
        name: [n for n, tensor in enumerate(signature.tensors) if tensor.dtype == name]
        for name, choices in signature.variants.items()
        if isinstance(choices[0], DType)
    }
    scalars = {argument.name: argument for argument in arguments_of(signature) if argument.parameter.shape is None}

    def scalar_value(name: str) -> str:
        dtype = scalars[name].scalar_type
        return f"{dtype}(scalars[{list(scalars).index(name)}].{'real' if dtype.is_float else 'integer'})"

    launcher = render(
        "launcher.cpp",
        plan=plan,
        SAVED=SAVED,
        signature=signature,
        contexts=contexts,
        simulated=simulated,
        chosen_by=chosen_by,
        position={tensor.name: n for n, tensor in enumerate(signature.tensors)},
        configs=[config_header(plan.name, arch) for arch in architectures],
        image=lambda arch: image_symbol(library, plan.name, arch),
        sizes_in=lambda expr: find(Form.SIZE, expr),
        scalars=scalars,
        scalar_value=scalar_value,
        aliases=[
            [
                replace(alias, in_place=all(alias in other.aliases for other in plans) and alias.in_place)
                for alias in plans[0].aliases
            ]
            for plans in zip(*plan.variants.values(), strict=True)
        ],
    )
    return files | {f"src/host/{plan.name}.cpp": indented(launcher)}
