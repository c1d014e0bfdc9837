"""Incremental builds, and builds in trouble."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from kernloom.build.toolchain import nvcc
from kernloom.tools.new_project import create_project
from support import ROOT, environment, kernel_text, kernloom, run, scons

SPEC = "version: 1\nimport: [../shared.yaml]\nkernels:\n" + "".join(
    kernel_text("x: f32[N]", "y: f32[N]", compute, name)
    for name, compute in (("first", "y[n] = 2 * x[n]"), ("second", "y[n] = more(x[n])"))
)
CALL = "import numpy, kernels; print(kernels.first(numpy.ones(1, 'f4'))[0])"


def new_project(folder):
    create_project(folder)
    (folder / "specs/example.yaml").write_text(SPEC)
    (folder / "shared.yaml").write_text("version: 1\nfunctions:\n  more(v): v + 1\n")
    return folder


@pytest.fixture
def project(tmp_path):
    return new_project(tmp_path / "a $b é")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    os.utime(path, (1, 1))  # times must not matter


def steps(folder, *arguments, **options):
    """The sources that were compiled."""
    lines = scons(*arguments, cwd=folder, **{"KERNLOOM_BUILD_CACHE": ""} | options).splitlines()
    return sorted(line.split()[1] for line in lines if line.startswith(("nvcc", "c++")))


def result(folder):
    return float(run(sys.executable, "-c", CALL, cwd=folder / "out/sim/python"))


def test_exactly_what_changed_is_rebuilt(project):
    scons(cwd=project)
    spec = project / "specs/example.yaml"
    assert "up to date" in scons(cwd=project)
    edit(spec, "kernels:\n", "kernels:\n  # a comment\n")
    edit(spec, "2 * x[n]", "2 * x[n]  # another")
    assert steps(project) == []
    edit(spec, "2 * x[n]", "3 * x[n]")
    assert steps(project) == ["src/first.cu"]
    edit(project / "shared.yaml", "v + 1", "v + 2")
    assert steps(project) == ["src/second.cu"]
    assert steps(project, "nvcc_flags=-DUNUSED") == ["src/first.cu", "src/runtime/device_copy.cu", "src/second.cu"]
    files = {entry["file"] for entry in json.loads((project / "out/compile_commands.json").read_text())}
    assert {"src/first.cu", "src/host/first.cpp"} <= files


@pytest.mark.thorough
def test_a_changed_template_or_header_rebuilds_its_users(project, tmp_path):
    generator = shutil.copytree(ROOT / "generator/kernloom", tmp_path / "generator/kernloom").parent
    path = {"PYTHONPATH": os.pathsep.join([str(generator), environment()["PYTHONPATH"]])}
    scons(cwd=project, **path)
    edit(generator / "kernloom/emit/templates/map/looping.j2", "Each thread takes", "A thread takes")
    assert steps(project, **path) == ["src/first.cu", "src/second.cu"]
    edit(generator / "kernloom/native/device/tensor.cuh", "#pragma once", "#pragma once\n")
    assert steps(project, **path) == ["src/first.cu", "src/runtime/device_copy.cu", "src/second.cu"]


def test_a_removed_kernel_leaves_and_foreign_files_stay(project):
    scons("target=sim", cwd=project)
    (project / "out/sim/src/notes.txt").write_text("mine")
    (project / "specs/example.yaml").write_text(SPEC[: SPEC.index("  second")])
    scons("target=sim", cwd=project)
    assert not list(project.glob("out/**/second*"))
    for file in ("include/kernels.h", "python/kernels/__init__.py", "lib/libkernels.so", "lib/libkernels.a"):
        assert b"_second" not in (project / "out/sim" / file).read_bytes()
    assert (project / "out/sim/src/notes.txt").exists()


def test_a_killed_build_and_damaged_products_are_mended(project):
    scons("target=sim", cwd=project)
    library, spec = project / "out/sim/lib/libkernels.so", project / "specs/example.yaml"
    edit(spec, "2 * x", "5 * x")
    killer = project / "kill_after"
    killer.write_text('#!/bin/sh\n"$@" && kill -9 $PPID\n')
    killer.chmod(0o755)
    with library.open("rb") as loaded:
        contents = library.read_bytes()
        scons("target=sim", "launcher=../../kill_after", cwd=project, status=-9, KERNLOOM_BUILD_CACHE="")
        edit(spec, "5 * x", "2 * x")
        os.truncate(project / "out/sim/.build/kernels/second.o", 10)
        (project / "out/sim/include/kernels.h").write_text("")
        scons("target=sim", cwd=project)
        assert result(project) == 2
        assert "kernels_first" in (project / "out/sim/include/kernels.h").read_text()
        edit(spec, "2 * x", "4 * x")
        scons("target=sim", cwd=project)
        assert loaded.read() == contents != library.read_bytes()  # replaced, not overwritten


def test_a_full_disk_is_named_and_the_next_build_is_right(project):
    full = project / "full"
    full.write_text('#!/bin/sh\nfor last; do :; done\necho half > "$last"\nLC_ALL=C head -c 1 /dev/zero > /dev/full\n')
    full.chmod(0o755)
    assert "the disk is full" in scons(
        "target=sim", "launcher=../../full", cwd=project, status=2, KERNLOOM_BUILD_CACHE=""
    )
    scons("target=sim", cwd=project)
    assert result(project) == 2


def test_two_builds_at_once(project):
    builds = [
        subprocess.Popen([sys.executable, "-m", "SCons", "-Qs", "target=sim"], cwd=project, env=environment())
        for _ in range(2)
    ]
    assert [build.wait() for build in builds] == [0, 0]
    assert result(project) == 2


def test_the_library_is_the_same_in_any_folder_and_a_second_checkout_compiles_nothing(tmp_path):
    one, two, three = (new_project(tmp_path / name) for name in ("one", "deeper/two", "three"))
    assert steps(one, f"cache={tmp_path}/new/cache") == steps(two) != []
    assert steps(three, f"cache={tmp_path}/new/cache") == []
    for file in ("out/lib/libkernels.so", "out/lib/libkernels.a"):
        assert (one / file).read_bytes() == (two / file).read_bytes() == (three / file).read_bytes()


def test_a_cache_that_cannot_be_made_is_named(project):
    cache = project / "SConstruct/cache"
    assert f"cannot keep a build cache in {cache}" in scons(f"cache={cache}", cwd=project, status=2)


@pytest.mark.skipif(not shutil.which("sccache"), reason="needs sccache")
@pytest.mark.thorough
def test_a_second_checkout_hits_sccache(tmp_path):
    settings = {"SCCACHE_DIR": str(tmp_path / "cache"), "SCCACHE_SERVER_UDS": str(tmp_path / "socket")}

    def misses_after_building(name):
        run("sccache", "--zero-stats", **settings)
        assert steps(new_project(tmp_path / name), "launcher=sccache", **settings)
        stats = json.loads(run("sccache", "--show-stats", "--stats-format=json", **settings))["stats"]
        return sum(stats["cache_misses"]["counts"].values()) + stats["requests_not_cacheable"]

    run("sccache", "--start-server", **settings)
    try:
        assert misses_after_building("one") > 0
        assert misses_after_building("two") == 0
    finally:
        run("sccache", "--stop-server", **settings)


def test_compilers_in_odd_places_and_missing_ones(project, tmp_path):
    assert "CUDA_HOME" in scons(cwd=project, status=1, CUDA_HOME=str(tmp_path))
    assert "CXX" in scons(cwd=project, status=1, CXX="no-such-compiler")
    wrapper = tmp_path / "odd $folder é/bin/nvcc"
    wrapper.parent.mkdir(parents=True)
    wrapper.write_text(f'#!/bin/sh\nexec "{nvcc().path}" "$@"\n')
    wrapper.chmod(0o755)
    edit(project / "specs/example.yaml", "2 * x", "17 * x")
    scons(cwd=project, CUDA_HOME=str(wrapper.parents[1]))
    wrapper.write_text(
        '#!/bin/sh\n[ "$1" = --version ] || { echo "error: #error -- unsupported GNU version!"; exit 1; }\n'
    )
    assert "set CXX to an older g++" in scons(cwd=project, status=2, CUDA_HOME=str(wrapper.parents[1]))


def test_the_command_builds_the_same_and_reports_by_its_status(project):
    kernloom("build", "specs", "--target", "sim", cwd=project)
    assert result(project) == 2
    assert "2 kernels are valid" in kernloom("validate", "specs", cwd=project)
    assert "sm_90a" in kernloom("validate", "specs", "--arch", "sm_70", cwd=project, status=2)
    assert "overwritten" in kernloom("init", ".", cwd=project, status=1)
    edit(project / "specs/example.yaml", "2 * x", "2 * z")
    for output in (kernloom("build", "specs", cwd=project, status=1), scons(cwd=project, status=1)):
        assert output.startswith("specs/example.yaml:10:18: error: unknown tensor `z`")


@pytest.mark.thorough
def test_the_tool_builds_several_libraries_and_a_program(project):
    (project / "other.yaml").write_text(
        "version: 1\nkernels:\n" + kernel_text("x: f32[N]", "y: f32[N]", "y[n] = 7 * x[n]", "first")
    )
    (project / "main.cpp").write_text(
        "#include <cstdio>\n#include <a.hpp>\n#include <b.hpp>\n"
        "int main() { float x = 1, y, z; using V = kernloom::View<float, 1>;\n"
        'a::first(V(&x, {1}), V(&y, {1})); b::first(V(&x, {1}), V(&z, {1})); std::printf("%g %g", y, z); }'
    )
    (project / "SConstruct").write_text(
        "from kernloom.build.tool import generate\n"
        "env = Environment(tools=['g++', 'gnulink', generate], CXXFLAGS=['-std=c++17'])\n"
        "a, b = env.KernloomLibrary('a', 'specs', target='sim'), env.KernloomLibrary('b', ['other.yaml'],"
        " target='sim')\n"
        "env.Program('main.cpp', CPPPATH=[a.include, b.include], LIBS=[a.static, b.static])\n"
    )
    for factor in (7, 8):
        edit(project / "other.yaml", "7 *", f"{factor} *")
        scons("-j2", cwd=project)
        assert run(project / "main") == f"2 {factor}"
