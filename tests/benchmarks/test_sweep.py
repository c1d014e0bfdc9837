"""The sweep's specs and twins agree, on the simulator and at small sizes."""

import pytest
from support import built, spec_file

torch = pytest.importorskip("torch")
import yaml  # noqa: E402
from field.checking import kernel_results, twin_results, worst_error  # noqa: E402
from sweep.cases import cases_of  # noqa: E402
from sweep.twins import arguments_of, twin_of  # noqa: E402


def test_a_seed_gives_the_same_cases_and_they_cover_odd_extents_and_views():
    cases = cases_of(1, 64)
    assert cases == cases_of(1, 64) != cases_of(2, 64)
    assert {len(case.shape) for case in cases} == {2, 3, 4, 5}
    assert {case.shape[-1] % 2 for case in cases} == {0, 1}
    assert {list(case.order) == sorted(case.order) for case in cases} == {False, True}


@pytest.mark.parametrize(("seed", "count"), [(1, 8), pytest.param(2, 16, marks=pytest.mark.thorough)])
def test_each_case_agrees_with_its_twin(seed, count):
    cases = cases_of(seed, count, scale=1 / 128)
    kernels = built(spec_file(yaml.safe_dump({"version": 1, "kernels": {c.name: c.spec() for c in cases}})))
    for case in cases:
        arguments = {name: tensor.cpu() for name, tensor in arguments_of(case).items()}
        got = kernel_results(getattr(kernels, case.name), arguments, [])
        assert worst_error(got, twin_results(twin_of(case), arguments, [])) < 0.01, case.title
