"""Which feed and which sink a kernel gets, and the structs that follow from them."""

import pytest
from kernloom.plan.structs import BARRIER, BYTE, FLAG, INT, TENSOR_MAP, WINDOW, SharedMemory, struct_bytes
from support import SPECS, kernel_text, plans_of, spec_of

DOT = "sum(x[m, k] * w[n, k] for k in range(K))"
PLAIN, ADDED = ("y: bf16[M, N]", f"y[m, n] = {DOT}"), ("+y: f32[M, N]", f"y[m, n] += {DOT}")


def options_of(plan):
    return next(iter(plan.variants.values()))[0].launched


def product(result, schedule):
    spec = spec_of(kernel_text("x: bf16[M, K]; w: bf16[N, K]", *result, schedule=schedule))
    return options_of(plans_of(spec)["k"])[0]


def kinds(option):
    return " ".join(type(part).__name__ for part in option.feeds_and_sinks)


@pytest.mark.parametrize(
    ("result", "schedule", "wanted"),
    [
        (PLAIN, "{tile: [128, 128, 64]}", "TmaTile TmaTile TmaStore"),
        (ADDED, "{tile: [128, 128, 64]}", "TmaTile TmaTile TmaAdd"),
        (PLAIN, "{tile: [64, 128, 64], swap: true}", "TmaTile TmaTile TmaStore"),
        (PLAIN, "{tile: [64, 16, 64], swap: true}", "TmaTile TmaTile DirectStore"),
        (ADDED, "{mma: m16n8k16}", "CopiedTile CopiedTile DirectStore"),
    ],
)
def test_a_product_gets_the_parts_that_its_main_loop_can_run(result, schedule, wanted):
    assert kinds(product(result, schedule)) == wanted


def test_attention_gets_parts_from_the_same_tables():
    plans = plans_of(SPECS / "attention.yaml") | plans_of(SPECS / "attention_patterns.yaml")
    packed, decode, prefill, _ = options_of(plans["attention"])
    assert kinds(packed) == "GatheredRows TmaTile TmaTile SubscriptedStore SubscriptedStore"
    assert kinds(decode) == "GatheredRows StridedRows StridedRows SubscriptedStore SubscriptedStore"
    assert kinds(prefill) == "TmaTile TmaTile TmaTile TmaStore SubscriptedStore"
    assert kinds(options_of(plans["paged_decode"])[0]) == "GatheredRows GatheredRows GatheredRows SubscriptedStore"


def test_block_scales_ask_for_warps_an_arrival_and_room_only_on_wgmma():
    inputs = "x: e4m3[M, K]; w: e4m3[N, K]; s: f32[M, K // 128]"
    compute = "y[m, n] = sum(x[m, k] * w[n, k] * s[m, k // 128] for k in range(K))"
    spec = spec_of(kernel_text(inputs, "y: bf16[M, N]", compute, requires="[K % 128 == 0]"))
    staged, direct = (options_of(plans_of(spec, arch)["k"])[0] for arch in ("sm_90a", "sm_89"))
    assert (kinds(staged), staged.spare_warps, staged.fillers) == ("TmaTile TmaTile StagedScales TmaStore", 3, 33)
    assert staged.shared.regions["scales"].extents == (staged.stages, 4 * staged.tile[0])
    assert kinds(direct) == "CopiedTile CopiedTile DirectScales DirectStore"
    assert list(direct.shared.regions) == ["stages"]


def test_only_an_addition_prepares_before_the_sum_ends():
    assert [len(product(result, "{stages: 3}").epilogue.early_sinks) for result in (PLAIN, ADDED)] == [0, 1]


def test_shared_memory_pads_aligns_and_leaves_out_what_is_empty():
    shared = SharedMemory()
    shared.add("first", BYTE, 3, 100)
    shared.add("absent", INT, 4, 0)
    shared.add("tile", BYTE, 1024, alignment=1024)
    shared.add("barrier", BARRIER, alignment=8)
    shared.add("last", BYTE, 1, alignment=1)
    places = {name: (region.offset, region.padding) for name, region in shared.regions.items()}
    assert places == {"first": (0, 0), "tile": (1024, 724), "barrier": (2048, 0), "last": (2056, 0)}
    assert shared.bytes == 2064


def test_a_struct_is_as_large_as_cpp_makes_it():
    assert struct_bytes([FLAG, INT, WINDOW]) == 80
    assert struct_bytes([INT, TENSOR_MAP, FLAG]) == 384
