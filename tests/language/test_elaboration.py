import subprocess
import sys

import pytest

from lossloom.compiler import LossloomError, load_program
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.graph.diagram import Kind
from lossloom.compiler.schedule.ir import Role
from lossloom.compiler.schedule.plan import plan

TYPES = "type A = real[2] type B = real[3] type L = class[4]\n"


def signatures(task):
    return {name: box.signature for name, box in task.boxes(Kind.LEARNER).items()}


@pytest.mark.parametrize("path", sorted(LIBRARY.rglob("*.diag")), ids=lambda path: path.stem)
def test_every_shipped_file_checks(path):
    assert load_program(path).task().laws


@pytest.mark.parametrize(
    ("definition", "signature"),
    [
        ("(x) = f(x + 1)", "A -> B"),
        ("(x, y) = f(x) * mse(x, y)", "(A, A) -> B"),
        (" = sample ; f", "gaussian[A] -> B"),
        (" = f(sample(unit_gaussian))", "() -> B"),
        ("(x : A, y : B) = concat(x, y)", "(A, B) -> real[5]"),
        ("(x : real, y : real) = f(concat(x, y))", "(real, real) -> B"),
        ("(x : real[2]) = f(A(x))", "real[2] -> B"),
        (" : (A, A) -> A = plus", "(A, A) -> A"),
        ("(x) = plus(f(x), [1, 2, 3])", "A -> B"),
    ],
)
def test_the_types_of_a_def_are_inferred(program, definition, signature):
    checked = program(f"{TYPES} def d{definition} learner f : A -> B def plus(x, y) = x + y")
    assert checked.boxes["d"].signature == signature


def test_a_type_parameter_stands_for_several_wires(program):
    task = program(f"""import "std/manipulation" {TYPES}
        source data : (A, B, L) source targets : L
        task T {{ use Manipulation(data, targets) as M }}""").task()
    assert signatures(task) == {"M.put": "(A, B, L) -> (A, B)", "M.get": "(A, B) -> L"}


def test_a_type_name_stands_for_several_wires(program):
    task = program(f"""{TYPES} type Pair = (A, B) source s : (Pair, L) learner f : Pair -> L
        task T {{ draw p, y from s law Fit: f(p) ~ y }}""").task()
    assert len(task.bodies[""].wires("wire", "p")) == 2


def test_a_nested_use_makes_learners_of_its_own_each_time(program):
    task = program(f"""import "std/autoencoder" {TYPES} source s : A
        task Inner(source data : A) {{ use Autoencoder[A, B](data) as AE }}
        task T {{ use Inner(data = s) as One use Inner(data = s) as Two
                  law Agree on s: One.AE.enc ~ Two.AE.enc }}""").task()
    assert set(signatures(task)) == {"One.AE.enc", "One.AE.dec", "Two.AE.enc", "Two.AE.dec"}


def test_a_later_stage_that_uses_an_earlier_task_keeps_its_learners(program):
    first, second = program(f"""import "std/autoencoder" {TYPES} source s : A
        task First {{ use Autoencoder[A, B](data = s) as AE }}
        task Second {{ use First law Small on s: AE.enc ~ 0 }}
        train a = First train b = Second with freeze = [AE.dec]""").stages
    assert signatures(first.task) == signatures(second.task)


def test_a_top_level_learner_can_be_substituted_inside_defs_and_trains(program):
    task = program(f"""{TYPES} source s : A learner f : A -> A learner g : A -> A def twice = f ; f
        task P {{ law Idle on s: twice ~ id with trains = [f] }}
        task T {{ use P(f = id + g) }}""").task()
    assert set(signatures(task)) == {"g"}
    assert task.laws["P.Idle"].trains == {(Kind.LEARNER, "g")}


def test_a_pattern_may_train_a_learner_that_only_its_filling_reaches(program):
    task = program(f"""{TYPES} source s : A learner f : A -> A learner g : A -> A
        task P(learner net : A -> A) {{ law Idle on s: net ~ id with trains = [g] }}
        task T {{ use P(net = f ; g) }}""").task()
    assert task.laws["P.Idle"].trains == {(Kind.LEARNER, "g")}


def test_holes_shadow_top_level_names_but_arguments_are_read_in_the_callers_scope(program):
    task = program(f"""import "std/autoencoder" {TYPES} source data : A learner enc : B -> A learner dec : A -> B
        task T {{ use Autoencoder(data, enc = dec, dec = enc) }}""").task()
    assert [op.name for op in plan(task).ops if op.role is Role.CALL] == ["dec", "enc"]


def test_a_users_names_hide_built_in_words_and_imported_tasks_only_in_their_own_file(program):
    task = program(f"""import "std/autoencoder" {TYPES} source s : A learner sample : A -> A
        task Autoencoder {{ law Own on s: sample ~ id }}
        task T {{ use Autoencoder use VAE[A, B](data = s) }}""").task()
    assert list(task.laws) == ["Autoencoder.Own", "VAE.Autoencoder.Reconstruct", "VAE.Normalise"]


def test_paths_start_from_the_file_that_writes_them(write, tmp_path):
    write('const folder = "data"', "lib/paths.diag")
    main = write('import "../lib/paths" source s : image[1, 28, 28] = mnist(folder)', "src/main.diag")
    assert load_program(main).boxes["s"].spec.options["dir"] == tmp_path / "lib/data"
    assert load_program(main, settings_of({"folder": "2024"})).boxes["s"].spec.options["dir"] == tmp_path / "2024"


def test_settings_reach_consts_laws_and_stages():
    settings = {"reading": "1 / 4", "Lens.PutGet.weight": 0, "Lens.Undo.divergence": "l1", "main.steps": 7}
    (stage,) = load_program("digits", settings_of(settings)).stages
    assert [stage.task.laws[f"Lens.{name}"].weight for name in ("Classify", "PutGet")] == [0.25, 0]
    assert stage.task.laws["Lens.Undo"].divergence.nodes[0].box.name == "l1"
    assert (stage.steps, stage.epochs) == (7, None)


def test_an_unknown_setting_is_refused():
    with pytest.raises(LossloomError, match=r"did you mean `Lens\.PutGet\.weight`"):
        load_program("digits", settings_of({"PutGet.weight": 0}))


def test_an_imported_files_stages_do_not_run(write, program):
    write(f"{TYPES} source s : A learner f : A -> A task T {{ law Idle on s: f ~ id }} train theirs = T", "other.diag")
    assert [stage.name for stage in program('import "other" train mine = T').stages] == ["mine"]


def test_reasoning_statements_are_checked_and_kept(program):
    task = program("""import "std/gan" type S source data : S source noise : S
        learner gen : S -> S learner dsc : S -> bit process e : (S, S) -> real
        task Base { use GAN(data, noise, gen, dsc) assume Metric: positive(e) }
        task T { use Base forall x, y : S assume Every: covers(data) assume Even: e(x, y) ~ e(y, x)
                 claim Alike: noise ; gen ~~ data
                 claim Cycles: refines CycleGAN(left = data, right = noise) with excluding = [dsc, is_left] }""").task()
    assert [found.name for found in task.assumptions] == ["Base.Metric", "Every", "Even"]
    assert {name for _, name in task.claims[1].excluding} == {"dsc", "CycleGAN.is_left"}
    assert len(task.claims[1].goal.holes) == 4


def test_thousands_of_boxes_and_defs_need_no_deep_recursion(program):
    defs = " ".join(f"def d{level + 1} = d{level} ; f" for level in range(1500))
    task = program(f"""{TYPES} source s : A learner f : A -> A learner g : A -> A
        def d0 = {" ; ".join(["f"] * 3000)} {defs}
        task P {{ law Idle on s: d1500 ~ id }} task T {{ use P(f = g) }}""").task()
    assert sum(op.name == "g" for op in plan(task).ops) == 4500


@pytest.mark.parametrize(
    "text",
    [
        "learner d0 : A -> A " + " ".join(f"def d{n + 1} = d{n} ; d{n}" for n in range(60)),
        "def d0(x) = x + x " + " ".join(f"def d{n + 1} = d{n} ; d{n}" for n in range(60)) + " def e(x : A) = d60(x)",
        "task T0 { } " + " ".join(f"task T{n + 1} {{ use T{n} as X use T{n} as Y }}" for n in range(60)),
        "type P0 = (A, A) " + " ".join(f"type P{n + 1} = (P{n}, P{n})" for n in range(60)),
        "const c0 = [1, 1] " + " ".join(f"const c{n + 1} = [c{n}, c{n}]" for n in range(60)),
        "def wide(x : A) = x ; " + " ; ".join(["copy"] * 60),
        "learner f : A -> A def deep(x) = " + "f(" * 5000 + "x" + ")" * 5000,
        "type Huge = real[100000000000]",
    ],
    ids=["defs", "untyped defs", "uses", "types", "lists", "copies", "nesting", "shape"],
)
def test_input_past_a_limit_is_refused(program, text):
    with pytest.raises(LossloomError, match=r"error\[limit\]"):
        program(TYPES + text)


def test_check_imports_neither_torch_nor_the_users_python(write):
    write("raise SystemExit(3)", "nets.py")
    path = write(
        f'{TYPES} source s : A learner f : A -> A = python("nets.py:F") task T {{ law I on s: f ~ id objective = I }}'
    )
    script = "import sys; from lossloom.runtime.apps.cli import main; main(standalone_mode=False); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, "check", path], capture_output=True, text=True, check=True)
    assert "is well typed" in done.stdout
    assert not {"torch", "numpy", "sympy"} & set(done.stdout.split())


def test_the_schedule_does_not_depend_on_the_hash_seed():
    script = (
        "from lossloom.compiler import *; from lossloom.compiler.schedule.plan import *; "
        "from lossloom.compiler.schedule.setting import all_rowwise; "
        "task = load_program('sprites').task(); "
        "print(plan(task, Setting(traits=all_rowwise(name for _, name in task.mentions))))"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env={"PYTHONHASHSEED": seed, "PYTHONPATH": ":".join(sys.path)}
        )
        for seed in "12"
    }
    assert len(outputs) == 1
