"""Writes random graphs. A new construct of the language gets a method here, and a line in `Writer.graph`."""

import random
from dataclasses import replace
from functools import partial

from fuzz.convolutions import convolution
from fuzz.graph import Assignment, Graph, Tensor, Term
from fuzz.products import limited_product, narrow_product, product_in_groups, reduced_product, scattered_product
from fuzz.sequences import ranged, recurrence, scan, sort

FLOATS = ["f32", "f32", "bf16", "bf16", "f16", "f64", "e4m3"]
INTEGERS = ["i32", "i32", "i64", "i64", "i8", "u8", "i16", "u32", "bool"]
LETTERS = {"input": "x", "update": "s", "output": "y", "local": "t", "intermediate": "t"}
LITERALS = [2, 3, 6, 8, -2, 128, 65537, 2**31 - 1, 2**61]


def kind_of(dtype):
    return "bool" if dtype == "bool" else "int" if dtype[0] in "iu" else "float"


class Writer:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        head = rng.choice(["16", "32", "64"])
        # Equal extents let one tensor be read in several layouts, and one index pass for another.
        self.extents = {
            "m": "M",
            "i": "M",
            "n": rng.choice(["N", "N", "N", "M"]),
            "k": rng.choice(["K", "K", "K", "M", head]),
            "d": head,
            "e": rng.choice([head, head, "24"]),
            "h": "H",
            "u": rng.choice(["2", "3", "5"]),  # the taps of a window
            "v": rng.choice(["1", "3", "4"]),
            "c": "C",  # a convolution's output channels
            "p": "M // 2",  # after a pool of "t"
            "t": "2",
        }
        self.tensors, self.axes, self.assignments, self.hidden = {}, {}, [], set()

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *choices):
        return self.rng.choice(choices)

    def declare(self, role, dtype, shape):
        name = f"{LETTERS[role]}{len(self.tensors)}"
        self.tensors[name] = Tensor(role, dtype, shape)
        return name

    def shape(self, axes):
        return tuple(self.extents[axis] for axis in axes)

    def assign(self, axes, value):
        """Defines an intermediate or an output, and gives the term that reads it."""
        is_output, is_float = self.chance(0.3), value.kind not in ("int", "bool")
        stored = self.pick(*(FLOATS if is_float or self.chance(0.2) else INTEGERS))
        role = "output" if is_output else "local" if self.chance(0.15) else "intermediate"
        natural = "f32" if is_float else "bool" if value.kind == "bool" else "i64"
        subscripts, shape = list(axes), list(self.shape(axes))
        if self.chance(0.1):
            unit_axis = self.rng.randint(0, len(axes))
            subscripts.insert(unit_axis, "0")
            shape.insert(unit_axis, "1")
        name = self.declare(role, natural if role == "intermediate" else stored, tuple(shape))
        self.axes[name] = tuple(axes)
        self.assignments.append(Assignment(name, tuple(subscripts), value))
        return self.read_of(name, subscripts)

    def read_of(self, name, subscripts):
        return Term(f"{name}[{', '.join(subscripts) or '()'}]", kind=kind_of(self.tensors[name].dtype))

    def scalar(self, dtype):
        known = [name for name, tensor in self.tensors.items() if tensor.shape is None and tensor.dtype == dtype]
        return known[0] if known and self.chance(0.7) else self.declare("input", dtype, None)

    def fresh(self, dtype, axes, shuffles=0.2):
        axes = self.rng.sample(axes, len(axes)) if self.chance(shuffles) else list(axes)
        return self.read_of(self.declare("input", dtype, self.shape(axes)), axes)

    def existing(self, scope, kinds, whole=False):
        """A read of a tensor whose axes all match indices in scope. With `whole`, it uses all of them."""
        names = [name for name, t in self.tensors.items() if t.shape is not None and kind_of(t.dtype) in kinds]
        names = [name for name in names if name not in self.hidden]
        names.sort(key=lambda name: self.rng.random() + (self.tensors[name].role == "input") * 0.6)
        for name in names:
            left, subscripts = self.rng.sample(scope, len(scope)), []
            if self.chance(0.8):
                left.sort(key=lambda index: [*self.axes.get(name, ()), index].index(index))
            for extent in self.tensors[name].shape:
                matching = (index for index in left if self.extents[index] == extent)
                subscripts.append(next(matching, "0" if extent == "1" else None))
                left = [index for index in left if index != subscripts[-1]]
            if None not in subscripts and not (whole and left):
                return name, subscripts
        return None

    def moved(self, index, scope):
        """A subscript other than the index itself."""
        extent, other = self.extents[index], self.pick(*scope)
        if self.chance(0.3):
            return str(self.fresh(self.pick("i32", "i64"), [other]))
        return self.pick(
            f"{index} + {self.pick(-9, -1, 1, 4) if index not in 'uvt' else 0}",
            f"{index} // 2",
            f"{extent} - 1 - {index}",
            f"{index} % 8",
            f"2 * {index} + 1",
            f"(6 * {index} + {other}) // 3",
            f"{index} + {self.scalar('i64')}",
            "0",
        )

    def read(self, kind, scope):
        found = self.existing(list(scope), [kind]) if self.chance(0.8) else None
        if found is None:
            dtype = self.pick(*(FLOATS if kind == "float" else [t for t in INTEGERS if kind_of(t) == kind]))
            term = self.fresh(dtype, [index for index in scope if self.chance(0.8)])
            if self.chance(0.05) and not any(tensor.default for tensor in self.tensors.values()):
                name, tensor = self.tensors.popitem()
                self.tensors[name] = replace(tensor, default=" = true" if kind == "bool" else " = 3")
            return term
        name, subscripts = found
        moved = [self.moved(index, scope) if index != "0" and self.chance(0.12) else index for index in subscripts]
        return self.read_of(name, moved)

    def expression(self, kind, scope, depth):
        if depth == 0:
            if self.chance(0.8) or kind == "bool":
                return self.read(kind, scope)
            if kind == "float":
                return Term(self.pick("0.5", "-2.25", "sqrt(2)", "(M / 7)", self.scalar("f32")))
            leaves = [str(self.pick(*LITERALS)), "M", self.scalar(self.pick("i32", "i64")), *scope]
            return Term(f"i64({self.pick(*leaves)})" if self.chance(0.5) else self.pick(*leaves[1:]), kind="int")

        def of(form, *kinds):
            parts = (self.expression(each, scope, self.rng.randrange(depth)) for each in kinds)
            return Term(form, tuple(parts), kind)

        if kind == "bool":
            side = self.pick("float", "int")
            compared = f"({{}} {self.pick('<', '>=', '!=', '<=')} {{}})"
            joined = f"({{}} {self.pick('and', 'or', '^', '&')} {{}})"
            return of(*self.pick(*[(compared, side, side)] * 3, (joined, kind, kind), ("(~{})", kind)))
        forms = [(f"({{}} {self.pick(*'+-*')} {{}})", kind, kind)] * 3
        forms += [("({} if {} else {})", kind, "bool", kind), (self.pick("max", "min") + "({}, {})", kind, kind)]
        if kind == "float":
            functions = ["tanh", "silu", "abs", "relu", "gelu", "cos", "sigmoid", "floor", "exp", "softplus", "-"]
            forms += [(self.pick(*functions) + "({})", kind), (self.pick("bf16", "f16", "f32", "e4m3") + "({})", kind)]
            forms += [("({} / (1 + abs({})))", kind, kind), ("f32({})", self.pick("int", "bool"))]
            drawn = self.pick("uniform", "normal") + f"({{}}, {self.position(scope)})"
            rare = [("sign({})", kind), ("atan2({}, {})", kind, kind), ("erfinv(tanh({}) / 2)", kind), (drawn, "int")]
            forms += [self.pick(*rare, (drawn, "int"), ("e8m0({})", kind), ("bitcast(u8({}), e5m2)", "int"))]
        else:
            operator, constant = self.pick("//", "%", "&", "^", ">>", "<<"), self.pick(*LITERALS)
            forms += [(f"({{}} {operator} {{}})", kind, kind), (f"({{}} * {constant} {self.pick('//', '%')} 2)", kind)]
            forms += [(self.pick("i8", "u16", "i32", "u32", "i64") + "({})", self.pick("int", "float", "bool"))]
            forms += [self.pick(("popcount({})", kind), ("bitcast(bf16({}), i16)", "float"), ("random(5, {})", kind))]
        return of(*self.pick(*forms))

    def position(self, scope):
        """Of a random number: mostly that of the element, so that neighbours share their draws."""
        flat = self.pick("0", "0", "3", self.scalar("i64"))
        for index in scope:
            flat = f"({flat}) * ({self.extents[index]}) + {index}"
        return flat

    def reduced(self, how, term, indices, kind=None):
        loops = "".join(f" for {index} in range({self.extents[index]})" for index in indices)
        return Term(f"{how}({{}}{loops})", (term,), kind or term.kind, binds=True)

    def some_axes(self):
        """Usually those of a recent result, so that it gets readers."""
        if self.axes and self.chance(0.8):
            axes = list(self.pick(*list(self.axes.values())[-3:]))
            return self.rng.sample(axes, len(axes)) if self.chance(0.15) else axes
        return list(self.pick("mn", "mn", "mk", "md", "nm", "m", "n", "hmd", "mi"))

    def with_epilogue(self, term, axes):
        if self.chance(0.6):
            return term
        kind = term.kind if self.chance(0.7) else "float"
        return Term(f"({{}} {self.pick(*'+*-')} {{}})", (term, self.expression(kind, axes, 1)), kind)

    def pointwise(self):
        axes = self.some_axes()
        axes += [index for index in [self.pick(*"mnkd")] if index not in axes and len(axes) < 2]
        self.assign(axes, self.expression(self.pick("float", "float", "float", "int", "bool"), axes, 3))

    def reduction(self):
        scope = self.some_axes() or ["n"]
        over = self.rng.sample(scope, 2) if len(scope) > 1 and self.chance(0.15) else [self.pick(*scope, scope[-1])]
        kind, rest = self.pick("float", "float", "float", "int", "bool"), [i for i in scope if i not in over]
        term = self.expression(kind, scope, self.pick(0, 1, 2))
        how, gives = self.pick(
            *{
                "float": [("sum", kind), ("mean", kind), ("max", kind), ("logsumexp", kind), ("argmax", "int")],
                "int": [("sum", kind), ("sum", kind), ("min", kind), ("prod", kind), ("mean", "float")],
                "bool": [("sum", "int"), ("any", kind), ("all", kind)],
            }[kind]
        )
        total = self.reduced(how, term, over[: 1 if how == "argmax" else None], gives)
        rest += over[1:] if how == "argmax" else []
        if self.chance(0.4):  # as in a norm
            total = self.assign(rest, total) if self.chance(0.5) else total
            self.assign(scope, Term(f"({{}} {self.pick(*'-*')} f32({{}}))", (self.read("float", scope), total)))
        else:
            self.assign(rest, self.with_epilogue(total, rest))

    def softmax(self):
        axes = self.some_axes() or ["n"]
        score = self.expression("float", axes, 1)
        over = self.pick(*axes, axes[-1], f"({', '.join(axes[-2:])})")
        self.assign(axes, Term(f"{self.pick('softmax', 'softmax', 'log_softmax')}({{}}, over={over})", (score,)))

    def operand(self, dtype, axes):
        """For the tensor cores: a tensor as it is, an earlier result, or something gathered or computed."""
        found = self.existing(list(axes), ["float", "int"], whole=True) if self.chance(0.65) else None
        if found is None:
            term = self.fresh("f32" if dtype == "tf32" else dtype, axes)
            if self.chance(0.12):
                index = self.pick(*axes)
                name, subscripts = str(term).rstrip("]").split("[")
                moved = [self.moved(s, axes) if s == index else s for s in subscripts.split(", ")]
                term = self.read_of(name, moved)
        else:
            term = self.read_of(*found)
        is_plain = (found is None and dtype != "tf32") or (found and self.tensors[found[0]].dtype == dtype)
        if self.chance(0.15):
            term, is_plain = Term("({} * {})", (term, self.expression("float", axes, 0))), False
        return replace(term, kind=dtype) if is_plain else Term(f"{dtype}({{}})", (term,), dtype)

    def product(self):
        axes = self.some_axes()
        axes = axes if len(axes) in (2, 3) else list(self.pick("mk", "nk", "hmk"))
        *batch, row, depth = axes if self.chance(0.8) else self.rng.sample(axes, len(axes))
        column = self.pick(*(index for index in "nnmkde" if index not in axes))
        left = self.pick("bf16", "bf16", "bf16", "f16", "tf32", "e4m3", "i8", "u8", "f32")
        right = left if self.chance(0.85) else self.pick("i8", "u8", "e4m3", "bf16")
        result = [*batch, *([row, column] if self.chance(0.85) else [column, row])]
        a = self.operand(left, [*batch, row, depth])
        if not batch and self.chance(0.2):
            b = self.expert(right, row, column, depth)
        else:
            b = self.operand(right, [*(index for index in batch if self.chance(0.6)), column, depth])
        kind = "int" if kind_of(left) == kind_of(right) == "int" else "float"
        term = Term("{} * {}", (a, b), kind)
        if kind == "int" and self.chance(0.4):
            term = Term(self.pick("f32({}) * f32({})", "f32({} * {})"), (a, b))
        if self.chance(0.15):
            shape = (self.extents[row], f"ceil({self.extents[depth]} / 128)")
            term = Term(f"{{}} * {self.declare('input', 'f32', shape)}[{row}, {depth} // 128]", (term,))
        elif self.chance(0.15):
            term = Term("{} * {}", (term, self.read("float", [self.pick(row, column)])))
        how = self.pick(*["sum"] * 7, "mean")
        total = self.reduced(how, term, [depth], "float" if how == "mean" else None)
        self.assign(result, self.with_epilogue(total, result))

    def window(self):
        """A pool or a stencil."""
        axes = self.some_axes() or ["n"]
        name, subscripts = self.existing(axes, ["float"], whole=True) or (None, axes)
        name = name or self.declare("input", "bf16", self.shape(axes))
        along = self.pick(*axes)
        shifted = self.pick(f"{along} + u - 1", f"{along} - u", f"2 * {along} + u")
        tap = self.read_of(name, [shifted if index == along else index for index in subscripts])
        self.assign(axes, self.reduced(self.pick("sum", "max", "mean"), tap, ["u"]))

    def expert(self, dtype, row, column, depth):
        shape = ("E", *self.shape([column, depth]))
        known = [name for name, tensor in self.tensors.items() if tensor.shape == shape and tensor.role == "input"]
        weights = known[0] if known else self.declare("input", self.pick(dtype.replace("tf", "f"), "i8"), shape)
        ends = self.declare("input", self.pick("i32", "i64"), (self.pick("E", "G"),))
        return Term(f"{dtype}({weights}[segment({ends}, {row}), {column}, {depth}])", kind=dtype)

    def condition(self, query, key, batch):
        reach = self.scalar(self.pick("i32", "i64", "i64", "size"))
        forms = [
            f"{key} <= {query}",
            f"{key} <= {query} + {self.extents[key]} - {self.extents[query]}",
            f"{key} <= {query} + {reach}",
            f"{query} - {key} < {reach}",
            f"{key} + {reach} >= {query}",
            f"abs({query} - {key}) <= {reach}",
            f"abs({query} + {reach} - {key}) < 40",
            f"{key} // 16 <= {query} // 16 + {reach}",
            f"({query} + {key}) % 3 != 0",
        ]
        if self.chance(0.15):
            ends = self.declare("input", "i32", ("G",))
            return f"segment({ends}, {query}) == segment({ends}, {key})"
        if self.chance(0.2):
            length = self.fresh(self.pick("i32", "i64"), batch)
            return self.pick(f"{key} < {length}", str(self.read("bool", [query, key])))
        return self.pick(*forms)

    def score(self, dot, query, key, batch):
        score = Term(self.pick("{} / 8", "{} / 8", "{}", f"{{}} * {self.scalar('f32')}", "20 * tanh({} / 99)"), (dot,))
        if self.chance(0.25):
            score = Term("{} + {}", (score, self.read("float", [*batch, *self.pick([query, key], [key])])))
        if self.chance(0.65):
            mask = self.condition(query, key, batch)
            mask += f" {self.pick('and', 'and', 'or')} {self.condition(query, key, batch)}" * self.chance(0.3)
            hidden = self.pick("-inf", "-inf", "-inf", "-1e9", "-3.4e38")
            forms = ["({{}} if {0} else {1})", "({{}} + (0 if {0} else {1}))", "({1} if not ({0}) else {{}})"]
            score = Term(self.pick(*forms).format(mask, hidden), (score,))
        return score

    def attention(self):
        dtype, batch = self.pick("bf16", "bf16", "f16"), ["h"] * self.chance(0.35)
        query, key, channel = "m", self.pick(*"nnki"), self.pick(*"dde")
        shared = batch * self.chance(0.7)
        q = self.operand(dtype, [*batch, query, "d"])
        k, v = (self.operand(dtype, [*shared, key, last]) for last in ("d", channel))
        if shared and self.chance(0.4):
            group = self.pick("2", self.scalar("size"))
            k, v = (Term(str(each).replace("[h,", f"[h // {group},"), kind=dtype) for each in (k, v))
        rows, scores = [*batch, query], [*batch, query, key]
        score = self.score(self.reduced("sum", Term("{} * {}", (q, k)), ["d"]), query, key, batch)
        score = self.named(scores, score)
        spelling = self.pick("softmax", "softmax", "softmax", "total", "lse")
        weight = Term(f"softmax({{}}, over={key})", (score,))
        if spelling == "total":
            weight = self.named(
                scores, Term("exp({} - {})", (score, self.named(rows, self.reduced("max", score, [key]))))
            )
        elif spelling == "lse":
            weight = Term("exp({} - {})", (score, self.named(rows, self.reduced("logsumexp", score, [key]))))
        mixed = self.reduced("sum", Term("{} * {}", (weight, v)), [key])
        if spelling == "total":
            mixed = Term("({} / {})", (mixed, self.reduced("sum", weight, [key])))
        if self.chance(0.35):
            self.assign(rows, self.reduced("logsumexp", score, [key]))
        result = self.pick([*rows, channel], [query, *batch, channel])
        self.assign(result, self.with_epilogue(mixed, result))

    def named(self, axes, value):
        """An intermediate that later statements seldom read."""
        name = self.declare("intermediate", "f32", self.shape(axes))
        self.hidden |= {name} if self.chance(0.9) else set()
        self.assignments.append(Assignment(name, tuple(axes), value))
        return self.read_of(name, axes)

    def update(self):
        axes, kind = self.some_axes(), self.pick("float", "float", "int")
        known = [name for name, t in self.tensors.items() if t.role == "update" and self.chance(0.6)]
        name = known[0] if known else None
        if name is None:
            dtype = self.pick("f32", "f32", "bf16", "f64") if kind == "float" else self.pick("i32", "i64", "u8")
            name = self.declare("update", dtype, self.shape(axes))
            self.axes[name] = tuple(axes)
        axes = self.axes[name]
        subscripts, sign = list(axes), self.pick("=", "+=")
        if axes and self.chance(0.35):
            subscripts[0] = self.pick(f"{axes[0]} + 1", str(self.fresh("i32", axes[:1])))
        value = self.expression(kind_of(self.tensors[name].dtype), axes, 2)
        self.assignments.append(Assignment(name, tuple(subscripts), value, sign))

    def in_any_order(self):
        """Any order is valid that assigns each result before it is read."""
        pending, done = list(self.assignments), []
        while pending:
            later = {each.target for each in pending if self.tensors[each.target].role != "update"}
            ready = [each for each in pending if not each.reads & later - {each.target}]
            done.append(self.pick(*ready) if self.chance(0.3) else ready[0])
            pending.remove(done[-1])
        return tuple(done)

    def graph(self):
        steps = [self.pointwise, self.reduction, self.softmax, self.product, self.attention, self.update]
        steps += [self.window, *(partial(step, self) for step in (convolution, scan, sort, recurrence, ranged))]
        steps += [partial(step, self) for step in (narrow_product, limited_product, reduced_product, scattered_product)]
        steps.append(partial(product_in_groups, self))
        for step in self.rng.choices(
            steps, [4, 4, 1, 4, 2, 2, 1, 2, 1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.5], k=self.rng.randint(2, 5)
        ):
            step()
        read = {word for each in self.assignments for word in each.reads - {each.target}}
        for name, tensor in self.tensors.items():
            if tensor.role == "local" and name not in read:
                self.tensors[name] = replace(tensor, role="output")
            elif tensor.role == "intermediate" and name not in read:
                dtype = (
                    tensor.dtype if self.chance(0.6) else self.pick(*(FLOATS if tensor.dtype == "f32" else INTEGERS))
                )
                self.tensors[name] = replace(tensor, role="output", dtype=dtype)
        return Graph(self.extents, self.tensors, self.in_any_order(), is_trained=self.chance(0.15))
