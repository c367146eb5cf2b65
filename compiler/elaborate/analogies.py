"""Checks an `analogy` statement."""

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.elaborate.scope import Declared, Scope
from lossloom.compiler.elaborate.values import by_name, read_options
from lossloom.compiler.graph.diagram import Box
from lossloom.compiler.graph.program import Analogy
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name
from lossloom.compiler.types import CLASS_KIND, IMAGE_KIND, REAL_KIND, Types
from lossloom.compiler.words.training import ANALOGY, ANALOGY_REFERENCES


def read_analogy(written: tree.Analogy, scope: Scope) -> Analogy:
    given = by_name(written.options, (*ANALOGY.options, *ANALOGY_REFERENCES), "analogy")
    for needed in ("encoder", "decoder", "primitives"):
        if needed not in given:
            raise user_error("arity", f"an analogy needs its `{needed}`", written.name.span, f"add `{needed} = ...`")
    encoder = _box(given["encoder"], scope)
    image, code = encoder.dom, encoder.cod
    is_grey = [(wire.kind, wire.shape[:1]) for wire in image] == [(IMAGE_KIND, (1,))]
    gives_real = [wire.kind for wire in code] == [REAL_KIND]
    _require(is_grey and gives_real, given["encoder"], encoder, "one grey image to one real")

    def name_of_box_on_code(expr: Expr, gives: Types) -> str:
        """The name of a box, which must take the encoder's output to `gives`."""
        box = _box(expr, scope)
        _require((box.dom, box.cod) == (code, gives), expr, box, f"`{code[0]}` to `{gives[0]}`")
        return box.name

    listed = given["primitives"]
    parts = listed.parts if isinstance(listed, tree.List) else [listed]
    primitives = {name_of_box_on_code(part, code): part for part in parts}
    reserved = [primitives[name] for name in ("out", "reset") if name in primitives]
    if reserved or not primitives:
        span = reserved[0].span if reserved else listed.span
        raise user_error("bad-value", "an analogy needs primitives, and none called `out` or `reset`", span)
    describe = _box(given["describe"], scope) if "describe" in given else None
    if describe:
        fits = describe.dom == code and all(wire.kind == CLASS_KIND for wire in describe.cod)
        _require(fits, given["describe"], describe, f"`{code[0]}` to classes")
    values = read_options(ANALOGY, given, scope)
    if values["cell"] and values["cell"] > min(image[0].shape[1:]):
        raise user_error("bad-value", f"this cell is larger than `{image[0]}`", given["cell"].span)
    decoder = name_of_box_on_code(given["decoder"], image)
    return Analogy(
        written.name.text, encoder.name, decoder, tuple(primitives), describe.name if describe else None, **values
    )


def _box(expr: Expr, scope: Scope) -> Box:
    """The learner or def that an option names."""
    if isinstance(expr, Name) and scope.get(expr.text) is None:
        raise scope.missing("learner or def", expr, (Declared,))
    entity = scope.get(expr.text) if isinstance(expr, Name) else None
    if not isinstance(entity, Declared) or entity.box.random:
        message = "this place needs the name of a learner or a def, which isn't random and has fixed types"
        raise user_error("bad-value", message, expr.span, "write `def f(z : Code) = ...`, and name `f` here")
    return entity.box


def _require(fits: bool, expr: Expr, box: Box, wanted: str) -> None:
    if not fits:
        raise user_error("type-mismatch", f"`{box.name}` must take {wanted}, but it is `{box.signature}`", expr.span)
