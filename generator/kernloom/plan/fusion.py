"""Joins a run of statements into the stores of one launch, and finds what would race in it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from kernloom.hardware.dtypes import E8M0, F32, DType
from kernloom.language import make
from kernloom.language.builtins import BUILTINS
from kernloom.language.facts import Facts
from kernloom.language.kinds import Accuracy, Form, Op, Reducer
from kernloom.language.tree import Expr, Statement, Tensor, accesses, find, node, rewrite, substitute, walk
from kernloom.plan.lowering import inlined
from kernloom.plan.model import Misfit
from kernloom.spec.model import Role

_MAX_NODES = 4000
_MAX_DEPTH = 250
_EXACT = (Form.BITCAST, Form.GROUP)


def fuse(run: Sequence[Statement], read_later: set[Tensor], facts: Facts) -> list[Statement]:
    """Values pass in registers, so the stores' values nest all of the run's reductions."""
    defined: dict[Tensor, Statement] = {}

    def forward(expr: Expr) -> Expr:
        definition = defined.get(expr.tensor) if expr.touches_tensor else None
        if definition is None:
            return expr
        if definition.folds:
            raise Misfit("a reduction that spans the tiles of a product takes a second step")
        if definition.scatters or expr.op is Form.SEGMENT:
            raise Misfit(f"all of `{expr.tensor.name}` must be written before it is read")
        return inlined(definition, expr.args, facts)

    for statement in run:
        value, *subscripts = (rewrite(expr, forward) for expr in statement.expressions)
        if statement.value.op is Form.REDUCE:
            value = _with_canonical_indices(value)
        if len(run) > 1 and (value.depth > _MAX_DEPTH or sum(1 for _ in walk(value)) > _MAX_NODES):
            raise Misfit("the joined expression would be too large")
        defined[statement.target] = replace(statement, value=value, subscripts=tuple(subscripts))
    stores: dict[str, Statement] = {}
    for target, statement in defined.items():
        earlier = stores.get(target.name)
        if earlier and (earlier.scatters or statement.scatters or earlier.target in read_later):
            raise Misfit(f"`{target.name}` is written twice")
        if target.role is not Role.INTERMEDIATE or target in read_later:
            stores[target.name] = statement
    return list(stores.values())


def _with_canonical_indices(reduction: Expr) -> Expr:
    """Names bound indices by nesting height, so that no substitution captures one and equal reductions are one node."""
    height = 1 + max(
        (int(i.name.split(".")[0]) for inner in find(Form.REDUCE, reduction.body) for i in inner.bound), default=0
    )
    fresh = [make.index(f"{height}.{position}", index.extent) for position, index in enumerate(reduction.bound)]
    return reduction.with_args((body_over(reduction, fresh), *fresh))


def body_over(reduction: Expr, indices: Sequence[Expr]) -> Expr:
    return substitute(reduction.body, {old.name: new for old, new in zip(reduction.bound, indices, strict=True)})


def outermost_reductions(*roots: Expr) -> list[Expr]:
    return [expr for expr in walk(*roots, skip=lambda e: e.op is Form.REDUCE) if expr.op is Form.REDUCE]


def expressions_of(statements: Iterable[Statement]) -> list[Expr]:
    return [expr for statement in statements for expr in statement.expressions]


def with_values(store: Statement, values: dict[str, Expr], indices: tuple[Expr, ...], facts: Facts) -> Statement:
    """The store with its indices substituted, looping over `indices`."""
    return replace(store.changed(lambda expr: facts.simplify(substitute(expr, values))), indices=indices)


def over_indices(store: Statement, indices: tuple[Expr, ...], facts: Facts) -> Statement:
    """The store renamed to use `indices`, if it loops over the same space."""
    if set(store.indices) == set(indices):
        return store
    own = [index for index in store.indices if index not in indices]
    other = [index for index in indices if index not in store.indices]
    if len(own) != len(other) or not all(facts.equal(a.extent, b.extent) for a, b in zip(own, other, strict=True)):
        raise Misfit(f"`{store.target.name}` runs over other indices than the statements beside it")
    renamed = dict(zip(own, other, strict=True))
    values = {old.name: new for old, new in renamed.items()}
    return with_values(store, values, tuple(renamed.get(index, index) for index in store.indices), facts)


def paired(own: Sequence[Expr], others: Sequence[Expr], facts: Facts) -> dict[str, Expr]:
    """For each index's name, the first of the others that is left with the same extent."""
    left, pairs = list(others), {}
    for index in own:
        if partner := next((other for other in left if facts.equal(other.extent, index.extent)), None):
            pairs[index.name] = partner
            left.remove(partner)
    if left or len(pairs) < len(own):
        raise Misfit("they run over different indices")
    return pairs


def races(store: Statement, name: str, stores: Sequence[Statement], own_terms: Sequence[Expr] | None = None) -> bool:
    """Whether, if `store` wrote the memory of the tensor `name`, another thread might be reading that element.

    `own_terms` are the reductions' bodies, where the thread that stores an element also reads that element's terms.
    """
    alike = [other for other in stores if set(other.indices) == set(store.indices)]
    shared = expressions_of(other for other in stores if other not in alike)
    private = [*expressions_of(alike), *(own_terms or ())]
    if own_terms is None:
        shared += outermost_reductions(*private)

    def reads(roots: Sequence[Expr]) -> list[Expr]:
        nodes = walk(*roots, skip=lambda e: own_terms is not None and e.op is Form.REDUCE)
        return [e for e in nodes if e.touches_tensor and e.tensor.name == name]

    one_each = not store.writes_may_meet or own_terms is not None
    return bool(reads(shared)) or any(
        not one_each or e.op is not Form.READ or e.args != store.subscripts for e in reads(private)
    )


def _is_narrow(dtype: DType) -> bool:
    return dtype.is_float and dtype.bits <= 16 and dtype is not E8M0  # which rounds up at the least excess


def _rounds_to_narrow(expr: Expr) -> bool:
    return expr.op is Form.CAST and isinstance(expr.value, DType) and _is_narrow(expr.value)


def approximated(
    roots: Sequence[Expr], exact_roots: Sequence[Expr], rough_tanh: bool = False, in_sums: bool = False
) -> list[Expr]:
    """Marks the functions whose small error can reach nothing but the roots, which are stored in 16 bits or fewer.

    With `in_sums`, so are those that a sum takes only once they are rounded to such a type.
    """
    sensitive, sums = [*exact_roots], []
    for expr in walk(*roots):
        if in_sums and expr.op is Form.REDUCE and expr.reducer is Reducer.SUM and expr.dtype is F32:
            sums.append(expr)
            continue
        jumps = BUILTINS[expr.op].jumps if isinstance(expr.op, Op) else bool(expr.bound) or expr.op in _EXACT
        if jumps or expr.value is E8M0 or not expr.dtype.is_float or expr.dtype.bits > 32:
            sensitive.append(expr)
        elif expr.op is Op.EXP_BELOW or (expr.op in (Op.EXP, Op.EXP2) and expr.args[0].op is Op.SUBTRACT):
            sensitive += expr.args  # a huge score must cancel exactly against its row's maximum
    # An earlier mean is divided once for a row. Its branch also keeps ptxas from putting off the loads before it.
    means = [each for each in find(Op.DIVIDE, *sums) if each.args[0].op is Form.REDUCE]
    exact = {*walk(*sensitive), *walk(*sums, skip=_rounds_to_narrow), *means}
    done: dict[Expr, Expr] = {}
    for expr in walk(*roots):
        done[expr] = expr if expr in exact and not sums else expr.with_args(done[arg] for arg in expr.args)
        if expr not in exact and expr.op is Op.DIVIDE:  # a divisor that many elements share is then inverted once
            a, b = done[expr].args
            inverse = make.apply(Op.DIVIDE, 1, b)
            if b.op is not Form.CONST or 1e-30 < abs(b.number) < 1e30:
                done[expr] = make.apply(
                    Op.MULTIPLY,
                    a,
                    inverse if b.op is Form.CONST else node(Op.DIVIDE, b.dtype, *inverse.args, value=Accuracy.FAST),
                )
        elif expr not in exact and isinstance(expr.op, Op) and BUILTINS[expr.op].approximate:
            how = Accuracy.ROUGH if rough_tanh and expr.op is Op.TANH else Accuracy.FAST
            done[expr] = node(expr.op, expr.dtype, *done[expr].args, value=how)
    return [done[root] for root in roots]


def _before_rounding(store: Statement, stores: Sequence[Statement]) -> Expr:
    """The store rounds it anyway, and two values at a time."""
    value, dtype = store.value, store.target.dtype
    is_rounded_twice = value.op is Form.CAST and value.cast_to is dtype and dtype.is_float and dtype.bits == 16
    if not is_rounded_twice or value.body.dtype is not F32 or store.adds:
        return value
    return value if any(value in expr.args for expr in walk(*expressions_of(stores))) else value.body


def with_fast_math(stores: Sequence[Statement], in_sums: bool = False) -> tuple[Statement, ...]:
    exact = expressions_of(store for store in stores if not _is_narrow(store.target.dtype))
    values = approximated([_before_rounding(store, stores) for store in stores], exact, in_sums=in_sums)
    return tuple(replace(store, value=value) for store, value in zip(stores, values, strict=True))


def tensors_read(statements: Iterable[Statement]) -> set[Tensor]:
    return {access.tensor for access in accesses(*expressions_of(statements))}
