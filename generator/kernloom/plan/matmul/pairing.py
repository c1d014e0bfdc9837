"""Lets several sums that share no left operand run on the widest MMA all the same."""

from dataclasses import replace

from kernloom.hardware.dtypes import F32
from kernloom.language import make
from kernloom.language.kinds import Form, Op
from kernloom.language.tree import Expr, accesses, find, replace_nodes, rewrite, walk
from kernloom.plan.fusion import expressions_of
from kernloom.plan.matmul.match import Matmul

_TOTAL = make.variable("total_of_sums", F32)


def _chained(problem: Matmul) -> Matmul | None:
    """As in the gradient of an input that several products read."""
    sums = [total.result for total in problem.sums]

    def rule(expr: Expr) -> Expr:
        terms = make.terms_of(Op.ADD, expr)
        additions = [each for each in walk(expr, skip=lambda each: each.op is not Op.ADD) if each.op is Op.ADD]
        has_repeats = len(additions) != len(terms) - 1
        if has_repeats or not set(sums) <= set(terms):
            return expr
        return make.combine(Op.ADD, (term for term in terms if term not in sums), _TOTAL)

    results = [store.changed(lambda root: rewrite(root, rule)) for store in problem.results]
    if len(problem.phases) < len(sums) or set(sums) & set(find(Form.VARIABLE, *expressions_of(results))):
        return None
    named = (store.changed(lambda root: replace_nodes(root, {_TOTAL: sums[0]})) for store in results)
    return replace(problem, results=tuple(named), is_chained=True)


def _turned(problem: Matmul) -> Matmul | None:
    """As in the gradients of those products' weights. An epilogue would then read across its rows."""
    is_bare = not any(accesses(store.value) or store.scatters for store in problem.results)
    turned = problem.swapped()
    return turned if is_bare and not problem.reduced_size and len(turned.phases) < len(problem.phases) else None


def widened(problem: Matmul, may_turn: bool) -> Matmul:
    operands = [operand for total in problem.sums for operand in (total.a, total.b)]
    is_plain = all(each.dtype.bits >= 16 and not (each.conversion or each.gather) for each in operands)
    is_plain &= not (problem.group or problem.limits or any(total.block for total in problem.sums))
    if len(problem.phases) == 1 or not is_plain:
        return problem
    return _chained(problem) or (_turned(problem) if may_turn else None) or problem
