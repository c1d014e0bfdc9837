"""Products with narrow operands, limits, or reducing and scattering epilogues, for the writer of random graphs."""

from fuzz.graph import Assignment, Term


def _indices(writer):
    batch = ["h"] * writer.chance(0.25)
    return batch, *writer.pick("mnk", "mnk", "nmk", "mkn", "mnd")


def _dot(writer, a, b, depth, kind="float"):
    return writer.reduced("sum", Term("{} * {}", (a, b), kind), [depth])


def _narrow_read(writer, outer, column, depth):
    """A level of 4 or 8 bits, in either layout, and packed by its type or by the spec. `outer` has extents too."""
    dtype, sharing = writer.pick(*[(t, 1) for t in ("u4", "i4", "e2m1", "i8", "u8", "e4m3")], ("u8", 2), ("i32", 8))
    axes = [(index, writer.extents[index]) for index in writer.pick([column, depth], [column, depth], [depth, column])]
    if dtype in ("u4", "i4", "e2m1"):
        axes[1] = (axes[1][0], f"({axes[1][1]} + 1) // 2 * 2")
    packed = writer.pick(0, 1)
    index, extent = axes[packed]
    if sharing > 1:
        axes[packed] = (f"{index} // {sharing}", f"ceil({extent} / {sharing})")
    subscripts, shape = zip(*outer, *axes, strict=True)
    read = f"{writer.declare('input', dtype, shape)}[{', '.join(subscripts)}]"
    return f"(({read} >> i32(4 * ({index} % {sharing}))) & 15)" if sharing > 1 else read


def narrow_product(writer):
    batch, row, column, depth = _indices(writer)
    outer = [(index, "H") for index in batch]
    if not batch and writer.chance(0.3):
        outer = [(f"segment({writer.declare('input', 'i32', ('E',))}, {row})", "E")]
    level, block = _narrow_read(writer, outer, column, depth), writer.pick(16, 32, 128)

    def for_each_block(dtype):
        shape = (writer.extents[column], f"ceil({writer.extents[depth]} / {block})")
        return f"{writer.declare('input', dtype, shape)}[{column}, {depth} // {block}]"

    dtype = writer.pick("bf16", "bf16", "f16")
    level = writer.pick(level, f"({level} - 8)", f"({level} - {for_each_block(writer.pick('u8', 'i8', 'f16'))})")
    scale = writer.pick("1", for_each_block(dtype), for_each_block("f32"), writer.read("float", [column]))
    weight = Term(f"{dtype}({level} * {scale})", kind=dtype)
    result = [*batch, *writer.pick([row, column], [row, column], [column, row])]
    total = _dot(writer, writer.operand(dtype, [*batch, row, depth]), weight, depth)
    writer.assign(result, writer.with_epilogue(total, result))


def limited_product(writer):
    (_, row, column, depth), dtype = _indices(writer), writer.pick("bf16", "f16")
    a, b = (writer.operand(dtype, ["h"] * writer.chance(0.2) + [depth, index]) for index in (row, column))
    ends = writer.declare("input", writer.pick("i32", "i64"), ("H",))
    if writer.chance(0.4):
        total = Term(f"sum({{}} * {{}} for {depth} in range({ends}[h - 1], {ends}[h]))", (a, b), binds=True)
    else:
        within = writer.pick(
            f"segment({ends}, {depth}) == h", f"{depth} < {ends}[h]", f"{ends}[h] < {depth} and {depth} <= 9 * h"
        )
        total = writer.reduced("sum", Term(f"{{}} * {{}} if {within} else 0", (a, b)), [depth])
    writer.assign(["h", row, column], writer.with_epilogue(total, ["h", row, column]))


def _plain_product(writer):
    (batch, row, column, depth), dtype = _indices(writer), writer.pick("bf16", "bf16", "f16", "e4m3", "tf32")
    a, b = (writer.operand(dtype, [*batch, index, depth]) for index in (row, column))
    axes = [*batch, row, column]
    return writer.with_epilogue(_dot(writer, a, b, depth), axes), axes


def reduced_product(writer):
    total, axes = _plain_product(writer)
    score, over = writer.named(axes, total), writer.pick(axes[-1], axes[-1], *axes)
    rest = [index for index in axes if index != over]
    for how in writer.rng.sample(["sum", "max", "min", "mean", "logsumexp", "argmax", "argmin"], writer.pick(1, 1, 2)):
        result = writer.reduced(how, writer.with_epilogue(score, axes), [over], "int" if "arg" in how else "float")
        if writer.chance(0.3):
            position = str(writer.fresh(writer.pick("i32", "i64"), rest))
            picked = writer.read_of(str(score).split("[")[0], [position if i == over else i for i in axes])
            result = Term("({} - {})", (picked, result))
        writer.assign(rest, result)


def product_in_groups(writer):
    """A norm over groups of rows or columns. Some read a neighbour, and so must be stored."""
    total, axes = _plain_product(writer)
    score, over = writer.named(axes, total), writer.pick(axes[-1], axes[-1], axes[-2])
    name, extent, size = str(score).split("[")[0], writer.extents[over], writer.pick(8, 16, 16, 32, 12)
    member, group = f"q{len(writer.extents)}", f"g{len(writer.extents)}"
    writer.extents |= {member: str(size), group: f"({extent}) // {size}"}
    element = writer.read_of(name, [f"{size} * {group} + {member}" if index == over else index for index in axes])
    of_groups = [group if index == over else index for index in axes]
    term = writer.with_epilogue(element, [*of_groups, member])
    statistic = writer.assign(of_groups, writer.reduced(writer.pick("sum", "mean", "max", "logsumexp"), term, [member]))
    if writer.chance(0.7):
        own = writer.pick(*[f"{over} // {size}"] * 5, f"({over} + 1) // {size}")
        writer.assign(axes, Term("({} - f32({}))", (score, Term(str(statistic).replace(group, own)))))


def scattered_product(writer):
    total, axes = _plain_product(writer)
    name = writer.declare("update", writer.pick("f32", "f32", "bf16"), writer.shape(axes))
    writer.axes[name] = tuple(axes)
    place = writer.pick(f"{axes[-2]} + 1", str(writer.fresh("i32", axes[:-1])))
    writer.assignments.append(Assignment(name, (*axes[:-2], place, axes[-1]), total, writer.pick("+=", "+=", "=")))
