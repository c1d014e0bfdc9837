"""Random well-typed specs, on the simulator against the reference. KERNLOOM_FUZZ_SPECS sets how many."""

import os

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from support import checked, kernel_text, spec_of

COUNT = int(os.environ.get("KERNLOOM_FUZZ_SPECS", 6))
EXTENTS = {"m": "M", "n": "N", "k": "K"}
FLOATS, INTEGERS = ["f32", "bf16", "f16", "f64", "e4m3"], ["i32", "i8", "u8", "i64", "u32", "bool"]


class Writer:
    """Writes one kernel, a statement at a time."""

    def __init__(self, rng):
        self.rng = rng
        self.tensors = {
            "a": ("mn", True),
            "b": ("nk", True),
            "c": ("mk", True),
            "v": ("n", True),
            "ids": ("m", False),
            "z": ("mn", False),
        }
        self.types = {name: rng.choice(FLOATS if real else INTEGERS) for name, (_, real) in self.tensors.items()}

    def subscript(self, axis, scope):
        index = self.rng.choice(scope) if scope else "0"
        if axis in scope and self.rng.random() < 0.8:
            return axis
        others = (
            [
                f"{axis} + {self.rng.choice([-9, -1, 1, 4])}",
                f"{axis} // 2",
                f"{EXTENTS[axis]} - 1 - {axis}",
                f"{axis} % 8",
            ]
            if axis in scope
            else []
        )
        return self.rng.choice([*others, "0", f"{index} // 3", *["ids[m]"] * ("m" in scope)])

    def read(self, real, scope):
        fitting = [name for name, (axes, is_real) in self.tensors.items() if is_real == real]
        whole = [name for name in fitting if set(self.tensors[name][0]) <= set(scope)]
        name = self.rng.choice(whole if whole and self.rng.random() < 0.85 else fitting)
        return f"{name}[{', '.join(self.subscript(axis, scope) for axis in self.tensors[name][0]) or '()'}]"

    def expression(self, real, scope, depth):
        if depth == 0:
            leaves = ["0.5", "alpha", "-2.25"] if real else ["3", "N", "-2", *scope]
            return self.read(real, scope) if self.rng.random() < 0.8 else self.rng.choice(leaves)
        index = self.rng.choice("mnk")

        def part(kind=real, inner=False):
            return self.expression(kind, sorted({*scope, index}) if inner else scope, self.rng.randrange(depth))

        loop = f"for {index} in range({EXTENTS[index]})"
        forms = [
            lambda: f"({part()} {self.rng.choice('+-*')} {part()})",
            lambda: (
                f"({part()} if {part(real := self.rng.random() < 0.5)} {self.rng.choice(['<', '>=', '!='])}"
                f" {part(real)} else {part()})"
            ),
            lambda: f"{self.rng.choice(['max', 'min'])}({part()}, {part()})",
            lambda: f"{self.rng.choice(['sum', 'sum', 'max', 'min'])}({part(inner=True)} {loop})",
        ]
        if real:
            forms += [
                lambda: (
                    self.rng.choice(["tanh", "silu", "abs", "relu", "gelu", "cos", "bf16", "f16", "floor"])
                    + f"({part()})"
                ),
                lambda: f"({part()} / (1 + abs({part()})))",
                lambda: f"f32({part(False)})",
                lambda: f"{self.rng.choice(['mean', 'logsumexp'])}({part(inner=True)} {loop})",
                lambda: f"sum({self.read(True, [*scope, index])} * {self.read(True, [*scope, index])} {loop})",
                lambda: f"softmax({part()}, over={self.rng.choice(scope)})" if scope else part(),
            ]
        else:
            forms += [
                lambda: f"({part()} {self.rng.choice(['//', '%', '&', '^', '>>'])} {part()})",
                lambda: f"{self.rng.choice(['i8', 'u16', 'i32'])}({part(self.rng.random() < 0.3)})",
                lambda: f"argmax({part(inner=True)} {loop})",
            ]
        return self.rng.choice(forms)()

    def kernel(self, name):
        def declared(tensor):
            return f"{tensor}: {self.types[tensor]}[{', '.join(EXTENTS[axis] for axis in self.tensors[tensor][0])}]"

        updated = self.rng.choice([None, "a", "v", "z"])
        inputs = [declared(tensor) for tensor in self.tensors if tensor != updated] + ["alpha: f32 = 1.5"]
        written = [f"+{declared(updated)}"] if updated else []
        statements = [
            "size[m, n, k] = 0 * sum(1 for m in range(M) for n in range(N) for k in range(K))"
        ]  # gives each index its extent
        count = self.rng.randint(1, 4)
        for number in range(count):
            role = self.rng.choice(["output", *["intermediate"] * (number < count - 1), *["update"] * bool(updated)])
            axes, real = (
                self.tensors[updated]
                if role == "update"
                else (self.rng.choice(["mn", "mn", "m", "n", "nm", "", "mk"]), self.rng.random() < 0.75)
            )
            target, left, sign = updated if role == "update" else f"t{number}", list(axes), "="
            if role == "update":
                sign = self.rng.choice(["=", "+="])
                left[0] = self.rng.choice(
                    [
                        axes[0],
                        axes[0],
                        f"{axes[0]} + 1",
                        *["ids[m]"] * (sign == "+=" and axes[0] == "m" and self.types[target] not in ("e4m3", "bool")),
                    ]
                )
            statements.append(f"{target}[{', '.join(left) or '()'}] {sign} {self.expression(real, sorted(axes), 3)}")
            self.tensors[target] = (axes, real)
            if role == "output":
                self.types[target] = self.rng.choice(FLOATS if real else INTEGERS)
                written.append(declared(target))
        return kernel_text("; ".join(inputs), "; ".join(written), "; ".join(statements), name)


def test_generated_specs_agree_with_the_reference():
    seeds = []

    @seed(int(os.environ.get("KERNLOOM_FUZZ_SEED", 0)))
    @settings(
        max_examples=COUNT,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def collect(rng):
        seeds.append(Writer(rng).kernel(f"k{len(seeds)}"))

    collect()  # drawn first, so that one build serves many
    failures = []
    for first in range(0, len(seeds), 100):
        spec = spec_of(*seeds[first : first + 100])
        for number, text in list(enumerate(seeds))[first : first + 100]:
            failures += [f"{failure}\n{text}" for failure in checked(spec, f"k{number}").failures[:1]]
    assert not failures, "\n".join(failures)
