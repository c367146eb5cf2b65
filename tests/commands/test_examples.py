"""Every shipped example trains for a few steps, on stand-ins for its data."""

import re

import pytest
from PIL import Image

from lossloom.compiler import load_program
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.runtime import load_run

EXAMPLES = [path.stem for path in sorted(LIBRARY.glob("examples/*.diag")) if "\ntrain " in path.read_text("utf-8")]
ADULT = "age,sex,race,marital-status,workclass,education,occupation,hours-per-week,capital-gain,income\n"


@pytest.fixture
def stand_ins(write, tmp_path, mnist_folder, tiny_model):
    def faces():
        for at in range(8):
            (folder := tmp_path / "faces" / ("neutral", "smiling")[at % 2]).mkdir(parents=True, exist_ok=True)
            Image.new("L", (64, 64), 30 * at).save(folder / f"{at}.png")
        return ["data=faces"]

    def sentiment():
        write("text\tsentiment\n" + "so good\tpositive\nbad food\tnegative\n" * 5, "yelp/train.tsv")
        return ["data=yelp", f"model={tiny_model('t5')}", "precision=fp32"]

    rows = "".join(f"{20 + at},{'FM'[at % 2]},a,b,?,c{at % 3},d,40,0,{('<=50K', '>50K')[at % 2]}\n" for at in range(20))
    return {
        "faces": faces,
        "sentiment": sentiment,
        "perceptual": lambda: [f"model={tiny_model('resnet')}"],
        "counterfactual": lambda: [f"data={write(ADULT + rows.replace('?', 'e', 9), 'adult.csv')}"],
        "generations": lambda: ["data=mnist", "generations=2"],
        "simclr": lambda: ["data=mnist", "labels=20"],
        "analogy_digits": lambda: ["data=mnist", "rows=100"],
    }


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_trains(cli, stand_ins, name):
    program = load_program(name)
    reads_mnist = any(box.provider == "mnist" for box in program.boxes.values())
    settings = stand_ins[name]() if name in stand_ins else ["data=mnist"] * reads_mnist
    settings += [f"{stage.name}.batch=4" for stage in program.stages]
    cli("train", name, "--out", "run", "--steps", 2, *(word for setting in settings for word in ("--set", setting)))
    assert load_run("run").saved.name == program.stages[-1].name


@pytest.mark.parametrize(
    "name", [name for name in EXAMPLES if "const paper" in (LIBRARY / f"examples/{name}.diag").read_text("utf-8")]
)
def test_the_papers_sizes_are_well_typed(cli, name):
    cli("check", name, "--set", "paper=1")


def test_each_is_listed_and_a_copy_stands_alone(cli):
    assert set(EXAMPLES) <= set(re.findall(r"^(\w+) +\S", cli("examples").stdout, re.MULTILINE))
    cli("examples", "generations")
    cli("check", "generations.diag")
    assert "never overwritten" in cli("examples", "generations", status=1).stderr
