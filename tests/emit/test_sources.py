"""The generated sources: their forms, their structs, and the macros that they are made from."""

import re
from functools import cache

import pytest
from kernloom.emit.kernel import kernel_files
from kernloom.plan.feeds.table import FEEDS
from kernloom.plan.sinks.table import SINKS
from support import ROOT, SPECS, plans_of

PACKAGE = ROOT / "generator/kernloom"
TEMPLATES = PACKAGE / "emit/templates"
MAIN_LOOPS = ["matmul/wgmma", "matmul/mma", "matmul/producer", "attention/wgmma", "attention/mma"]


@cache
def files_of_examples(arch):
    plans = plans_of(SPECS, arch) if arch == "sm_90a" else plans_of(SPECS / "linear.yaml", arch)
    return {path: text for plan in plans.values() for path, text in kernel_files(plan, "kernels", False).items()}


def macros_in(template):
    return set(re.findall(r"\{% macro (\w+)\([fs]\b", (TEMPLATES / f"{template}.j2").read_text()))


def test_tilings_share_a_template_for_each_form():
    source = files_of_examples("sm_90a")["src/linear.cu"]
    assert len(re.findall(r"^KL_TILING\(linear__", source, re.MULTILINE)) > 20
    # The product as it stands, in slices, and transposed with results that are staged or not.
    assert source.count("template <class Config>") == 4


def test_no_kernel_finds_shared_memory_by_a_number():
    sources = [text for path, text in files_of_examples("sm_90a").items() if path.endswith(".cu")]
    generated = [text for text in sources if "body.cuh" not in text]
    assert len(generated) > 25
    assert [found for text in generated for found in re.findall(r"shared(?:_base\(\))? \+ \d+", text)] == []


@pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
def test_a_launcher_fills_every_field_of_params(arch):
    files = files_of_examples(arch)
    headers = "".join(text for path, text in files.items() if "/configs/" in path)
    fields = {}
    for space, configs in re.findall(r"^namespace (\w+_on_\w+) \{(.*?)^\}  //", headers, re.MULTILINE | re.DOTALL):
        for name, body in re.findall(r"^struct (\w+) \{(.*?)^\};", configs, re.MULTILINE | re.DOTALL):
            same = re.search(r"using Params = (\w+)::", body)
            own = None if same else set(re.findall(r"\w+", re.search(r" launch\(([^)]*)\);", body)[1]))
            fields[f"{space}::{name}"] = own or fields[f"{space}::{same[1]}"]
    launchers = "".join(text for path, text in files.items() if path.startswith("src/host/"))
    launches = re.findall(r"using Config = ([\w:]+);(.*?)launch\(call", launchers, re.DOTALL)
    assert {config: set(re.findall(r"params\.(\w+)", code)) for config, code in launches} == fields


@pytest.mark.parametrize("part", [*FEEDS, *SINKS])
def test_a_part_defines_only_macros_that_something_calls(part):
    """A misspelt one would leave the empty default in force."""
    inherited = set().union(*(macros_in(kind.template) for kind in part.__mro__[1:] if "template" in vars(kind)))
    text = (TEMPLATES / f"{part.template}.j2").read_text()
    helpers = {name for name in macros_in(part.template) if text.count(f"{name}(") > 1}
    assert macros_in(part.template) - helpers <= inherited
    assert macros_in(part.template) & inherited


@pytest.mark.parametrize("template", MAIN_LOOPS)
def test_a_main_loop_moves_no_operand_or_result_itself(template):
    mechanisms = r"tma_\w+|load_tile|copy_tile|gather_rows|StridedRows|prefetch_map|staging\.|store_pair|store_two"
    assert re.findall(mechanisms, (TEMPLATES / f"{template}.j2").read_text()) == []


def test_the_short_header_declares_every_library_function_that_kernels_call():
    device = PACKAGE / "native/device"
    text = "".join(path.read_text() for path in device.glob("*.cuh"))
    called = set(re.findall(r"(?<![\w>])::(\w+)\(", text)) | set(re.findall(r"KL_LIBRARY_FUNCTION\(\w+, (\w+)\)", text))
    declared = set(re.findall(r"KL_MATH\((\w+), KL_", (device / "ptx/toolkit.cuh").read_text()))
    assert "erfc" in called
    assert called - {"library_name"} <= declared | {f"{name}f" for name in declared}
