"""The example library: right on both targets, and compiled to the instructions that it should be."""

import importlib.util
import re
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from kernloom.build.reports import usage_of, warnings_in
from kernloom.build.toolchain import nvcc
from support import SPECS, assert_passes, built, built_folder, kernel_names, launches, on_both_targets, plans_of, run


@on_both_targets
@pytest.mark.parametrize("name", kernel_names(SPECS))
def test_every_schedule_matches_the_reference(name, target):
    assert_passes(SPECS, name, target)


def test_examples_are_one_launch_of_their_family():
    families = {"linear": "matmul", "matmul": "matmul", "attention": "attention", "attention_patterns": "attention"}
    families["convolution"] = "convolution"
    for file, family in families.items():
        for plan in plans_of(SPECS / f"{file}.yaml").values():
            assert (launches(plan), plan.notices) == ([family], ())
    assert all(len(launches(plan)) == 1 for plan in plans_of(SPECS / "rows.yaml").values())


def test_nothing_spills_or_serialises():
    logs = "".join(log.read_text() for log in built_folder(SPECS, "cuda").glob(".build/kernels/*.log"))
    usage = usage_of(logs)
    assert len(usage) == logs.count("Compiling entry function") > 100
    assert warnings_in(logs, "specs") == []
    assert [name for name, used in usage.items() if used.spilled_bytes and "sort_radix" not in name] == []


@pytest.mark.parametrize(
    ("kernel", "instructions"),
    [
        ("linear", "HGMMA UTMALDG UTMASTG"),
        ("linear_fp8", "QGMMA"),
        ("attention", "HGMMA HMMA"),
        ("conv2d_relu", "HGMMA UBLKCP"),
        ("silu_mul", "LDG.E.128 STG.E.128"),
    ],
)
def test_machine_code(kernel, instructions):
    tool = shutil.which("cuobjdump") or next(
        found
        for folder in importlib.util.find_spec("nvidia").submodule_search_locations
        for found in Path(folder).glob("*/bin/cuobjdump")
    )
    image = built_folder(SPECS, "cuda") / f".build/kernels/{kernel}.sm_90a.fatbin"
    listing = run(tool, "-sass", image, NVDISASM_PATH=str(Path(tool).parent))
    assert [word for word in instructions.split() if word not in listing] == []


def test_a_source_compiles_with_the_headers_alone(tmp_path):
    out = built_folder(SPECS, "cuda")
    source = shutil.copy(out / "src/add_rmsnorm.cu", tmp_path)
    output = run(
        nvcc().path, "-c", "-gencode=arch=compute_90a,code=sm_90a", "-I", out / "include", source, cwd=tmp_path
    )
    assert output == ""


def test_both_targets_compile_the_same_kernels():
    for source in built_folder(SPECS, "cuda").glob("src/*.cu"):
        assert source.read_text() == (built_folder(SPECS, "sim") / "src" / source.name).read_text()
        assert not re.search(r"\basm\b|#if|__shared__|cutlass", source.read_text())


@on_both_targets
def test_a_scatter_into_a_table_larger_than_l2_keeps_what_was_there(target):
    table, ids = np.ones((1 << 20, 12), np.float32), np.array([5, 0, 5, (1 << 20) - 1, 5])
    table[5, ::4] = np.nan, np.inf, 3
    dy = np.arange(60).reshape(5, 12).astype(ml_dtypes.bfloat16)
    wanted = table.copy()
    np.add.at(wanted, ids, dy.astype(np.float32))
    built(SPECS, target).embedding_gradient(dy, ids, table)
    np.testing.assert_array_equal(table, wanted)
