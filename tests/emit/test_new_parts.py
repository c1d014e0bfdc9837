"""A feed or a sink is one file, its macros and one row of a table. newcomer/ holds one of each."""

import os
import shutil

from support import ROOT, TESTS, environment, kernel_text, kernloom, spec_of

DOT = "y[b, m, n] = sum(x[b, m, k] * w[n, k] for k in range(K)) + bias[n]"


def add_row(table, module, name):
    text = table.read_text().replace("...] = (\n", f"...] = (\n    {name},\n", 1)
    table.write_text(text.replace("from kernloom", f"from {module} import {name}\nfrom kernloom", 1))


def test_a_new_feed_and_a_new_sink_need_no_other_change(tmp_path):
    package = tmp_path / "kernloom"
    shutil.copytree(ROOT / "generator/kernloom", package, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copytree(TESTS / "emit/newcomer", package, dirs_exist_ok=True)
    add_row(package / "plan/feeds/table.py", "kernloom.plan.feeds.register_tile", "RegisterTile")
    add_row(package / "plan/sinks/table.py", "kernloom.plan.sinks.element_store", "ElementStore")
    inputs, schedule = "x: bf16[B, M, K]; w: bf16[N, K]; bias: f32[N]", "{tile: [128, 32, 64], stages: 2}"
    spec = spec_of(kernel_text(inputs, "y: f32[B, M, N]", DOT, schedule=schedule))
    search_path = os.pathsep.join([str(tmp_path), environment()["PYTHONPATH"]])
    changed = {"PYTHONPATH": search_path, "KERNLOOM_CACHE": str(tmp_path / "cache")}

    kernloom("check", spec, "--target", "sim", **changed)

    (source,) = (tmp_path / "cache").glob("**/src/k.cu")
    assert "a_words[64 * slab / 64][k / 16]" in source.read_text()
    assert "KL_OFFSET(Shared, out_slots)" in source.read_text()
