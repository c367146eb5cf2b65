import pytest
import torch
from torch.nn import functional as F

from lossloom.runtime import LossloomError, Trainer, build, load_run
from lossloom.runtime.text.tokenizers import tokenizer_named

TASK = """import "std/manipulation" const model = "bytes" const length = 12
type S = text[model, length] type A = class[no, yes] source data : (S, A) source targets : A
learner get : S -> A = {0} learner put : (S, A) -> S = {0} task T {{ use Manipulation(data, targets, get, put) as L
}}"""
SENTENCES, LABELS = ["good food", "bad", "so good"], torch.tensor([1, 0, 1])
DRAWS = {"data": [(SENTENCES, LABELS)], "targets": [1 - LABELS]}


@pytest.fixture(params=["sequence", "t5", "gpt2"])
def made(request, tiny_model):
    def made(**consts):
        if request.param == "sequence":
            return build(text=TASK.format("sequence(width = 16)"), consts=consts, seed=0)
        return build(
            text=TASK.format("pretrained(model)"), consts={"model": tiny_model(request.param), **consts}, seed=0
        )

    return made


def gradients(objective, loss):
    return torch.autograd.grad(loss, list(objective.parameters()), materialize_grads=True, retain_graph=True)


def test_padding_changes_no_value_and_no_gradient(made):
    objective, laws = made(), ("L.Classify", "L.PutGet", "L.GetPut", "L.Undo")
    together = objective(DRAWS)
    alone = [
        objective({"data": [([text], LABELS[at : at + 1])], "targets": [1 - LABELS[at : at + 1]]})
        for at, text in enumerate(SENTENCES)
    ]
    for law in laws:
        mean = sum(found.laws[law] for found in alone) / 3
        torch.testing.assert_close(
            *((loss, gradients(objective, loss)) for loss in (together.laws[law], mean)), rtol=1e-3, atol=1e-5
        )
    torch.testing.assert_close(made(length=30)(DRAWS).laws["L.GetPut"], together.laws["L.GetPut"])


def test_a_decoded_text_passes_the_gradient_and_is_what_teacher_forcing_would_choose(made):
    losses = (objective := made())(DRAWS)
    put, tokens = objective.learners["put"], losses.wires["L.edited"]
    assert any(
        found.any()
        for found in torch.autograd.grad(losses.laws["L.PutGet"], list(put.parameters()), materialize_grads=True)
    )
    logits, _ = put.advance(
        put.start(losses.wires["L.s"], F.one_hot(1 - LABELS).float()), F.pad(tokens[:, :-1], (1, 0), value=-1)
    )
    size = tokenizer_named(objective.sources["data"].cod[0].tokenizer).size
    assert torch.equal(logits[..., :size].argmax(2)[:, :-1][tokens[:, :-1] >= 0], tokens[:, :-1][tokens[:, :-1] >= 0])


def test_teacher_forcing_is_the_usual_cross_entropy(tiny_model):
    text = """const model = "" type S = text[model, 12] source s : (S, S) learner f : S -> S = pretrained(model)
        task T { draw a, b from s law A: f(a) ~ b }"""
    objective = build(text=text, consts={"model": (folder := tiny_model("t5"))})
    a, b = (tokenizer_named(str(folder)).encode([sentence], 12, "").long() for sentence in ("good food", "so bad food"))
    # This tokenizer adds no end token, so the model reads none.
    wanted = objective.learners["f"].model(input_ids=a[a >= 0][None, :-1], labels=b[b >= 0][None]).loss
    torch.testing.assert_close(objective({"s": [(a, b)]}).total, wanted)


def test_a_sentence_is_decoded_once_for_all_its_laws(cli, write):
    objective, steps = build(text=TASK.format("sequence(width = 8)")), []
    objective.learners["put"].gru.register_forward_hook(lambda module, inputs, output: steps.append(inputs[0].shape[1]))
    Trainer(objective).step(DRAWS)
    assert steps.count(1) <= 12
    assert len(steps) - steps.count(1) == 3
    shown = " ".join(cli("explain", write(TASK.format("sequence()"))).stdout.split())
    assert "put decoded, with a straight-through gradient L.PutGet, L.Undo put teacher-forced L.GetPut, L.Undo" in shown


@pytest.mark.parametrize(
    ("law", "message"),
    [("f(a) ~ T(a)", "don't share a tokenizer"), ("f(a) ~ g(a)", "must have one type"), ("g(a) + a ~ a", "a text")],
)
def test_texts_of_different_tokenizers_do_not_mix(law, message):
    text = f"""type S = text["bytes", 8] type T = text["gpt2", 8] source s : S learner f : S -> T learner g : S -> S
        task Main {{ draw a from s law A: {law} }}"""
    with pytest.raises(LossloomError, match=message):
        build(text=text)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(__import__("sys").modules, "transformers", None)
    with pytest.raises(LossloomError, match=r'pip install "\.\[text\]"'):
        build(text=TASK.format("pretrained(model)"), consts={"model": "no/such-model"})


def test_a_small_network_learns_to_swap_a_word_and_applies(cli, write, tmp_path):
    rows = [
        f"{word} {thing}\t{label}"
        for thing in ("cup", "pot", "mug")
        for word, label in (("bad", "no"), ("fine", "yes"))
    ]
    write("\n".join(["text\tlabel", *rows * 10, "a sentence that is far too long\tno"]), "rows.tsv")
    path = write("""import "std/manipulation" type S = text["bytes", 12] type A = class[no, yes]
        source data : (S, A) = table("rows.tsv", columns = ["text", "label"]) source targets : A = uniform()
        learner weigh : S -> (A, S) = lexicon(threshold = 100) learner write : (S, A) -> S = sequence(width = 48)
        def get = weigh ; id @ discard def put(s : S, a : A) = write(weigh(s) ; discard @ id, a)
        task Read { draw s, a from data law R: get(s) ~ a } task Restore { draw s, a from data law R: put(s, a) ~ s }
        task Edit { use Manipulation(data, targets, get, put) set Manipulation.Classify with weight = 0 }
        train read = Read with steps = 60, optimizer = adam(lr = 0.05)
        train restore = Restore with steps = 120, batch = 16, freeze = [weigh], optimizer = adam(lr = 0.01)
        train edit = Edit with steps = 2, batch = 8, freeze = [weigh], optimizer = adam(lr = 1e-5)""")
    assert "1 of 61 sentences" in cli("train", path, "--out", "run").stderr
    assert load_run("run")["put"](["bad cup", "fine pot"], torch.tensor([1, 0])) == ["fine cup", "bad pot"]
    assert cli("apply", "run", "put", "bad mug", "YES").stdout == "fine mug\n"
    (tmp_path / "lines.txt").write_bytes("\ufefffine cup\r\n\r\nfine mug\r\n".encode())
    cli("apply", "run", "put", "lines.txt", "no", "-o", "out.txt")
    first, _for_the_blank_line, last = (tmp_path / "out.txt").read_text().splitlines()
    assert (first, last) == ("bad cup", "bad mug")
    cli("report", "run")
    page = (tmp_path / "run/report.html").read_text()
    assert '<td class="changed">fine ' in page
    assert "collapsed" not in page


def test_the_report_shows_a_put_that_only_copies(cli, write, tmp_path):
    write("\n".join(["text,label", *["<b>cup</b>,no", "pot,yes"] * 10]), "rows.csv")
    write("def same(text, label): return text", "nets.py")
    path = write("""type S = text["bytes", 12] type A = class[no, yes] source targets : A = uniform()
        source data : (S, A) = table("rows.csv", columns = ["text", "label"])
        learner get : S -> A process put : (S, A) -> S = python("nets.py:same")
        task T { draw s, _ from data draw b from targets law PutGet: get(put(s, b)) ~ b } train main = T with steps =
        2""")
    cli("train", path, "--out", "run")
    cli("report", "run")
    assert "collapsed to copying" in (page := (tmp_path / "run/report.html").read_text())
    assert "<b>cup" not in page


def test_an_image_model_gets_its_own_normalisation(tiny_model):
    text = """const model = "" source s : image[1, 32, 32] learner f : image[1, 32, 32] -> image[1, 32, 32]
        process see : image[1, 32, 32] -> real[256, 8, 8] = pretrained(model, layers = 1, resize = false)
        task T { draw x from s let seen = see(x) law A: see(f(x)) ~ seen }"""
    objective, x = build(text=text, consts={"model": (folder := tiny_model("resnet"))}), torch.rand(2, 1, 32, 32)
    model = pytest.importorskip("transformers").AutoModel.from_pretrained(folder).eval()
    wanted = model(((x - 0.4) / 0.2).expand(-1, 3, -1, -1), output_hidden_states=True).hidden_states[1]
    torch.testing.assert_close(objective({"s": [x]}).wires["seen"], wanted, rtol=1e-3, atol=1e-4)
