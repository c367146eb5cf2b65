"""Checks one task."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import ErrorList, LossloomError, Span, listed, unknown, user_error
from lossloom.compiler.elaborate.bindings import bind, relate
from lossloom.compiler.elaborate.declarations import declare_box
from lossloom.compiler.elaborate.expressions import ExpressionElaborator
from lossloom.compiler.elaborate.laws import LAW_OPTIONS, with_options
from lossloom.compiler.elaborate.objective import read_formula
from lossloom.compiler.elaborate.overrides import Overrides
from lossloom.compiler.elaborate.reasoning import read_property, read_refinement
from lossloom.compiler.elaborate.scope import Constant, Declared, Entity, Scope, TypeName
from lossloom.compiler.elaborate.sketch import Sketch
from lossloom.compiler.elaborate.trainability import untrainable
from lossloom.compiler.elaborate.types import read_type, widths
from lossloom.compiler.elaborate.uses import Pattern, parts_of, specialise
from lossloom.compiler.elaborate.values import by_name, evaluate, is_constant
from lossloom.compiler.graph.diagram import Box, Kind, Wires
from lossloom.compiler.graph.task import Body, Equation, Formula, Law, Property, Refinement, Task, WireRef, trainable
from lossloom.compiler.literals import Open, Value
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Name
from lossloom.compiler.types import REAL_KIND, VARIABLE_KIND, Type, show

_SIGNS = {
    "law": ("~", "~~", "minimize"),
    "watch": ("~", "~~", "minimize"),
    "assume": ("~", "~~", "covers", "positive"),
    "claim": ("~", "~~", "minimize", "refines"),
}


class TaskChecker:
    """Checks a task's statements in written order, and builds its `Task`.

    A statement that fails is reported, and the rest are still checked.
    """

    def __init__(self, written: tree.Task, scope: Scope, pattern: Callable[[Name], Pattern]) -> None:
        self._written, self._pattern = written, pattern
        self._scope = scope.inner()
        self._elaborator = ExpressionElaborator(Sketch((), written.name.span), self._scope.inner())
        self._errors = ErrorList()
        self._names: dict[str, Span] = {}
        self._failed: set[str] = set()
        self._ports: dict[WireRef, Wires] = {}
        self._bodies: dict[str, Body] = {}
        self._laws: dict[str, Law] = {}
        self._terms: dict[str, Formula] = {}
        self._used_at: dict[str, Span] = {}
        self._assumptions: list[Equation | Property] = []
        self._claims: list[Equation | Refinement] = []
        self._row_weights: list[tree.Option] = []
        self._size = 0

    def check(self, consts: Mapping[str, Value], overrides: Overrides) -> Task:
        written, members = self._written, self._written.members
        holes, open_consts = self._declare_holes(consts)
        for member in members:
            if isinstance(member, tree.Bind | tree.Law | tree.Use):
                self._statement(member)
        ports = tuple(port for port, wires in self._ports.items() for _ in wires)
        outputs = tuple(wire for wires in self._ports.values() for wire in wires)
        with self._errors.gathering():
            diagram = self._elaborator.sketch.finish(outputs, written.name.span)
            boxes = {node.box.name: node.box for node in diagram.nodes}
            parts = {name: trainable(box.body.mentions if box.body else [box.key]) for name, box in boxes.items()}
            self._bodies[""] = Body(diagram, ports, parts)
        if "" not in self._bodies:
            self._errors.raise_any()
        for member in members:
            with self._errors.gathering():
                if isinstance(member, tree.Law) and member.keyword in ("law", "watch"):
                    self._apply_written_options(member)
        for member in members:
            with self._errors.gathering():
                if isinstance(member, tree.Set):
                    self._apply_options(member.law, member.options)
        is_pattern = written.holes or written.variables
        if not is_pattern:
            for name in self._laws:
                with self._errors.gathering():
                    self._apply_options(Name(written.name.span, name), tuple(overrides.options(name, LAW_OPTIONS)))
        task = Task(
            written.name.text,
            written.name.span,
            {"": self._bodies.pop(""), **self._bodies},
            self._laws,
            self._objective(),
            tuple(self._assumptions),
            tuple(self._claims),
            tuple(name.text for name in written.variables),
            holes,
            open_consts,
        )
        for diagnostic in untrainable(task, self._used_at):
            self._errors.add(diagnostic)
        self._errors.raise_any()
        return task

    def _declare_holes(self, consts: Mapping[str, Value]) -> tuple[tuple[Box, ...], tuple[str, ...]]:
        """Puts the task's parameters in scope. Returns its holes, and the names of the consts with no value yet."""
        local = self._scope.names.maps[0]

        def declare(name: Name, entity: Entity) -> None:
            if name.text in local:
                raise user_error(
                    "duplicate", f"this task has two parameters called `{name.text}`", name.span, "rename one"
                )
            local[name.text] = entity

        for name in self._written.variables:
            declare(name, TypeName((Type(name.text, VARIABLE_KIND),)))
        # Consts come first, since the other holes' types may use them.
        for hole in sorted(self._written.holes, key=lambda hole: not isinstance(hole, tree.Const)):
            with self._errors.gathering():
                declare(hole.name, self._hole(hole, consts))
        self._errors.raise_any()
        holes = tuple(entity.box for entity in local.values() if isinstance(entity, Declared))
        opened = (name for name, entity in local.items() if isinstance(entity, Constant) and entity.value == Open(name))
        return holes, tuple(opened)

    def _hole(self, hole: tree.Hole, consts: Mapping[str, Value]) -> Entity:
        name, scope = hole.name, self._scope
        if isinstance(hole, tree.BoxDef):
            return declare_box(hole, Kind.HOLE, scope)
        if isinstance(hole, tree.Source):
            assert hole.cod
            box = Box(Kind.HOLE, name.text, (), read_type(hole.cod, scope), True, (("role", "source"),), span=name.span)
            return Declared(box, widths(hole.cod, scope))
        if name.text in consts:
            return Constant(consts[name.text])
        return Constant(evaluate(hole.value, scope) if hole.value else Open(name.text))

    def _statement(self, member: tree.Bind | tree.Law | tree.Use) -> None:
        """Checks one statement. If it fails, its names are marked so that they cause no further errors."""
        names: tuple[Name, ...] = ()
        try:
            with self._elaborator.sketch.statement():
                if isinstance(member, tree.Bind):
                    names = member.names
                    bound = bind(self._elaborator, member)
                    ports = {} if member.keyword == "forall" else {("wire", name): bound[name] for name in bound}
                elif isinstance(member, tree.Use):
                    names = (member.alias or parts_of(member.pattern)[0],)
                    ports = self._use(member, names[0])
                else:
                    names = (member.name,)
                    ports = self._law(member)
            self._ports |= ports
        except LossloomError as error:
            self._errors.add(error)
            if isinstance(member, tree.Law):
                self._laws.pop(member.name.text, None)
            else:
                self._elaborator.scope.spoil(name for name in names if name.text != "_")
            self._failed.update(name.text for name in names)

    def _reserve_name(self, name: Name, hint: str) -> None:
        first = self._names.setdefault(name.text, name.span)
        if first is not name.span:
            message = f"this task already has something called `{name.text}`"
            raise user_error("duplicate", message, name.span, hint, [(first, "it is first written here")])

    def _use(self, use: tree.Use, alias: Name) -> dict[WireRef, Wires]:
        """Adds a used task's bodies, laws and learners to this task. It adds no ports."""
        self._reserve_name(alias, "name this use with `as`")
        used = specialise(self._pattern(parts_of(use.pattern)[0]), use.pattern, alias.text, self._elaborator.scope)
        self._size += sum(body.diagram.size for body in used.bodies.values())
        if self._size > limits.BOXES or len(self._bodies) + len(used.bodies) > limits.USES:
            message = f"this makes a task of more than {limits.BOXES:,} boxes or {limits.USES:,} uses"
            raise user_error("limit", message, use.pattern.span)
        new_learners = {name: Declared(box) for name, box in used.boxes(Kind.LEARNER).items() if "." in name}
        namesake = self._scope.names.get(alias.text)
        if new_learners and isinstance(namesake, Declared) and namesake.box.kind in (Kind.LEARNER, Kind.PROCESS):
            learner = next(iter(new_learners))
            message = f"this makes the learner `{learner}`, but `{alias.text}` is a {namesake.box.kind} itself"
            raise user_error("duplicate", message, alias.span, "give this use another name with `as`")
        self._bodies |= used.bodies
        self._laws |= used.laws
        self._assumptions += used.assumptions
        self._terms[alias.text] = used.objective
        self._used_at |= dict.fromkeys(used.laws, use.pattern.span)
        self._scope.names.update(new_learners)
        return {}

    def _law(self, law: tree.Law) -> dict[WireRef, Wires]:
        """Checks a `law`, `watch`, `assume` or `claim`, and returns the wires of its sides and its row weight."""
        name, sign, elaborator = law.name, law.relation.sign, self._elaborator
        self._reserve_name(name, "rename one")
        if sign not in _SIGNS[law.keyword] or (law.source and sign in ("covers", "positive", "refines")):
            message = f"`{sign}` can't stand in this `{law.keyword}`"
            raise user_error("misplaced", message, name.span, f"a `{law.keyword}` takes {listed(_SIGNS[law.keyword])}")
        if sign == "refines":
            self._claims.append(read_refinement(law, self._pattern, elaborator.scope))
            return {}
        if law.keyword in ("assume", "claim"):
            by_name(law.options, (), f"`{law.keyword}`")
        if sign in ("covers", "positive"):
            self._assumptions.append(read_property(law, self._scope))
            return {}
        inputs = elaborator.feed(law.source) if law.source else ()
        right: Wires = ()
        if sign == "minimize":
            left = self._minimised_term(law, inputs)
        else:
            left, right = relate(elaborator, law.relation, inputs)
        if law.keyword in ("law", "watch"):
            weight = 1.0 if law.keyword == "law" else 0.0
            self._laws[name.text] = Law("", name.text, sign, name.span, weight=weight)
            self._terms[name.text] = Formula("law", value=name.text)
        elif law.keyword == "assume":
            self._assumptions.append(Equation("", name.text, sign, name.span))
        else:
            self._claims.append(Equation("", name.text, sign, name.span))
        ports = {("left", name.text): left, ("right", name.text): right}
        for option in filter(self._is_row_weight, law.options):
            self._row_weights.append(option)
            ports["weight", name.text] = self._row_weight(option.value, inputs, sign)
        return ports

    def _is_row_weight(self, option: tree.Option) -> bool:
        """Whether the option is a `weight` that is computed for each row, rather than a constant."""
        return option.name.text == "weight" and not is_constant(option.value, self._elaborator.scope)

    def _row_weight(self, expr: tree.Expr, inputs: Wires, sign: str) -> Wires:
        sketch = self._elaborator.sketch
        wires = self._elaborator.offer(expr, inputs)
        if sign == "~~":
            raise user_error("bad-value", "a `~~` law compares whole batches, so its weight is a number", expr.span)

        def is_one_number(guess: bool) -> bool:
            types = sketch.types_of(wires)
            if len(types) != 1 or (types[0] and types[0].concrete and types[0].shape != (1,)):
                raise user_error(
                    "type-mismatch", f"a weight is a number or one real wire, not `{show(types)}`", expr.span
                )
            return types[0] is not None

        sketch.require(is_one_number)
        return wires

    def _minimised_term(self, law: tree.Law, inputs: Wires) -> Wires:
        sketch = self._elaborator.sketch
        (expr,) = law.relation.sides
        wires = self._elaborator.offer(expr, inputs)

        def is_scalar(guess: bool) -> bool:
            types = sketch.types_of(wires)
            if len(types) != 1 or (types[0] and types[0].concrete and types[0].kind != REAL_KIND):
                hint = "score it with a divergence, as in `mse(x, 0)`"
                raise user_error(
                    "type-mismatch", f"`minimize` needs one real wire, not `{show(types)}`", expr.span, hint
                )
            return types[0] is not None

        sketch.require(is_scalar)
        return wires

    def _apply_written_options(self, law: tree.Law) -> None:
        by_name(law.options, LAW_OPTIONS, "law")
        plain = tuple(option for option in law.options if option not in self._row_weights)
        for option in law.options:
            if law.keyword == "watch" and option.name.text in ("weight", "trains") and option in plain:
                message = f"a `watch` is never trained, so it takes no `{option.name.text}`"
                raise user_error("bad-value", message, option.name.span, "write `law` to train it")
        self._apply_options(law.name, plain)

    def _apply_options(self, name: Name, options: tuple[tree.Option, ...]) -> None:
        if name.text not in self._laws:
            if name.text.partition(".")[0] in self._failed:
                raise LossloomError()  # Its error is already reported.
            raise unknown("law", name.text, self._laws, name.span)
        law = self._laws[name.text]
        body = self._bodies[law.path]
        types = tuple(body.diagram.types[wire] for wire in body.wires("left", law.label))
        try:
            self._laws[name.text] = with_options(law, types, options, self._scope)
        except LossloomError:
            self._laws[name.text] = replace(law, weight=0.0)
            raise

    def _objective(self) -> Formula:
        """The written `objective`, or else the sum of the task's laws and uses."""
        written = [member for member in self._written.members if isinstance(member, tree.Objective)]
        with self._errors.gathering():
            if len(written) > 1:
                raise user_error("duplicate", "this task already has an objective", written[1].span, "remove one")
            if written:
                terms = {name: Formula("law", value=name) for name in self._laws} | self._terms
                mentioned = (inner for inner, _ in tree.walk(written[0].value) if isinstance(inner, Name))
                if not any(name.text.partition(".")[0] in self._failed for name in mentioned):
                    return read_formula(written[0].value, terms, self._scope)
        return Formula("sum", tuple(self._terms.values()))
