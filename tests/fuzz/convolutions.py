"""Writes a random convolution into a graph, often with what networks put after one."""

from fuzz.graph import Term


def _slid(writer, index, tap):
    """A subscript, and the condition under which it counts."""
    moved, step = f"{index} + {writer.pick(0, 1, 2)} - {writer.pick(tap, tap, f'2 * {tap}')}", writer.pick(2, 2, 3)
    return writer.pick(
        *[(f"{index} + {tap} - 1", None)] * 2,
        (moved, None),
        (f"{step} * {index} + {writer.pick(1, 2, 9)} * {tap} - 2", None),
        (f"abs({index} + {tap} - 2)", None),
        (f"{index} + {tap}", f"{index} + {tap} < {writer.extents[index]} - {writer.pick(0, 1)}"),
        *[(f"({moved}) // {step}", f"({moved}) % {step} == 0")] * 2,
    )


def _image(writer, dtype, axes, taps):
    found = writer.existing(axes, ["float"], whole=True) if dtype != "i8" and writer.chance(0.6) else None
    name, order = found or (writer.declare("input", "f32" if dtype == "tf32" else dtype, writer.shape(axes)), axes)
    slid = {index: _slid(writer, index, tap) for index, tap in taps.items()}
    read = writer.read_of(name, [slid.get(index, [index])[0] for index in order])
    if writer.tensors[name].dtype != dtype:
        read = Term(f"{dtype}({{}})", (read,), dtype)
    conditions = " and ".join(condition for _, condition in slid.values() if condition)
    return Term(f"({{}} if {conditions} else 0)", (read,), read.kind) if conditions else read


def _follow(writer, result, axes):
    """With a pool, a norm or a plain reduction."""
    name, subscripts = str(result).rstrip("]").split("[")
    over = writer.rng.sample(axes, writer.pick(1, 1, 2))
    halved = next((index for index in over if writer.extents[index] == "M"), None)
    if halved and writer.chance(0.5):
        window = writer.read_of(name, ["2 * p + t" if index == halved else index for index in subscripts.split(", ")])
        pooled = writer.reduced(writer.pick("max", "mean"), window, ["t"], "float")
        writer.assign(["p" if index == halved else index for index in axes], pooled)
        return
    rest, value = [index for index in axes if index not in over], Term("f32({})", (result,))
    total = writer.assign(rest, writer.reduced(writer.pick("mean", "mean", "max", "logsumexp"), value, over))
    if writer.chance(0.6):
        gap = Term("({} - {})", (value, total))
        spread = writer.assign(rest, writer.reduced("mean", Term("{} ** 2", (gap,)), over))
        writer.assign(axes, Term("({} * rsqrt(1 + {}))", (gap, spread)))


def convolution(writer):
    axes = writer.some_axes()
    if len(axes) < 2 or not set(axes) <= set("hminkde"):
        axes = list(writer.pick("km", "mk", "hkm", "kmn", "mnk", "hkmi"))
    channel, *others = writer.rng.sample(axes, len(axes))
    taps = dict(zip(others, writer.pick("u", "uv", "uv"), strict=False))
    column = writer.pick(*(index for index in "nkde" if index not in axes), "c")
    dtype = writer.pick("bf16", "bf16", "f16", "tf32", "i8")
    image, kind = _image(writer, dtype, axes, taps), "int" if dtype == "i8" else "float"
    groups = [index for index in others if index not in taps and writer.chance(0.3)]
    result = [column if index == channel else index for index in axes]
    own, summed = [*groups, column, *taps.values(), channel], [channel, *taps.values()]
    if writer.chance(0.2):  # depthwise
        own, summed, result = [channel, *taps.values()], summed[1:], axes
    elif writer.chance(0.2):  # the gradient for the weights
        own, summed = result, [index for index in others if index not in groups]
        result = [*groups, column, *taps.values(), channel]
        if not groups and writer.chance(0.3):  # of a depthwise one
            own, result = axes, [channel, *taps.values()]
    elif writer.chance(0.3):
        result = writer.rng.sample(result, len(result))
    total = writer.reduced("sum", Term("{} * {}", (image, writer.operand(dtype, own)), kind), summed)
    made = writer.assign(result, writer.with_epilogue(total, result))
    if writer.chance(0.6):
        _follow(writer, made, result)
