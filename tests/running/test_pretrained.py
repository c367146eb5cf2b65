"""Tiny random models of many families give what transformers itself gives."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from lossloom.runtime import LossloomError, build
from lossloom.runtime.step.modules import make_module
from lossloom.runtime.text.tokenizers import tokenizer_named

hub = pytest.importorskip("transformers")
tokenizers = pytest.importorskip("tokenizers")

WORDS = ["<pad>", "</s>", "<s>", "<unk>", "<de>", *"abcdefghijklmno"]
END, LENGTH = 1, 9
SOURCES, TARGETS = ["a b c d e", "f", "c o a"], ["c a", "b d e g", "h"]
SIZES = {
    **dict.fromkeys(("hidden_size", "d_model", "n_embd", "dim", "word_embed_proj_dim"), 16),
    **dict.fromkeys(("intermediate_size", "encoder_ffn_dim", "decoder_ffn_dim", "d_ff", "ffn_dim", "hidden_dim"), 16),
    **dict.fromkeys(("num_hidden_layers", "encoder_layers", "decoder_layers", "num_decoder_layers"), 1),
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads"), 2),
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), 2),
    "head_dim": 8,
    "d_kv": 8,
    "max_position_embeddings": 32,
    "scale_embedding": True,
    "init_std": 0.4,
    "initializer_range": 0.4,
}
IDS = {"vocab_size": len(WORDS), "pad_token_id": 0, "eos_token_id": END, "bos_token_id": 2}


@pytest.fixture
def saved(tmp_path):
    """Saves a model and its tokenizer, and gives both as transformers loads them."""

    def saved(family, kind, template, generation=None, **settings):
        usual = hub.AutoConfig.for_model(family)
        sizes = {name: value for name, value in SIZES.items() if hasattr(usual, name)}
        model = kind.from_config(hub.AutoConfig.for_model(family, **sizes | IDS | settings))
        for name, value in (generation or {}).items():
            setattr(model.generation_config, name, value)
        model.save_pretrained(tmp_path / "model")
        numbers = {word: at for at, word in enumerate(WORDS)}
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers, "<unk>"))
        words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        special = [(word, numbers[word]) for word in ("</s>", "<s>", "<de>")]
        words.post_processor = tokenizers.processors.TemplateProcessing(single=template, special_tokens=special)
        tokenizer = hub.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>", pad_token="<pad>")
        tokenizer.save_pretrained(tmp_path / "model")
        return kind.from_pretrained(tmp_path / "model").eval(), lambda text: torch.tensor([tokenizer(text).input_ids])

    return saved


def built(text):
    return build(text=f'const model = "{Path("model").resolve().as_posix()}" type S = text[model, {LENGTH}] {text}')


def check_writer(model, losses, generated, closing=(END,), stops=(END,)):
    """`losses` and `generated` are transformers' own, one sentence at a time."""
    objective = built("""source s : (S, S) learner f : S -> S = pretrained(model) learner g : S -> bit = lexicon()
        task T { draw x, y from s  let written = f(x)  law Write: f(x) ~ y  law Read: g(written) ~ g(y) }""")
    ours, theirs = objective({"s": [(SOURCES, TARGETS)]}), torch.stack(losses).mean()
    torch.testing.assert_close(ours.laws["Write"], theirs)
    tables = (owner.get_input_embeddings().weight for owner in (objective.learners["f"].model, model))
    gradients = [
        torch.autograd.grad(loss, table)[0][1:]
        for loss, table in zip((ours.laws["Write"], theirs), tables, strict=True)
    ]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
    for row, tokens in zip(ours.wires["written"].tolist(), generated, strict=True):
        stop = next((at for at, token in enumerate(tokens) if token in stops), LENGTH)
        assert [token for token in row if token >= 0] == [*tokens[: min(stop, LENGTH - len(closing))], *closing]


@pytest.mark.parametrize(
    ("family", "template", "start", "generation"),
    [
        ("t5", "$A </s>", 0, {}),
        ("marian", "$A </s>", 0, {"bad_words_ids": [[0]]}),
        ("pegasus", "$A </s>", 0, {}),
        ("bart", "<s> $A </s>", END, {"forced_bos_token_id": 2}),
        ("m2m_100", "<de> $A </s>", END, {"forced_bos_token_id": 4}),
        ("mbart", "$A </s> <de>", 4, {}),
        ("mbart", "$A </s>", 0, {}),
        ("blenderbot-small", "$A", 2, {}),
    ],
)
def test_an_encoder_decoder(saved, family, template, start, generation):
    model, ids = saved(family, hub.AutoModelForSeq2SeqLM, template, generation, decoder_start_token_id=start)
    labels = [ids(text) if "</s>" in template else F.pad(ids(text), (0, 1), value=END) for text in TARGETS]
    losses = [model(input_ids=ids(x), labels=y).loss for x, y in zip(SOURCES, labels, strict=True)]
    generated = [model.generate(ids(x), max_new_tokens=LENGTH)[0, 1:].tolist() for x in SOURCES]
    check_writer(model, losses, generated, closing=(END, 4) if template.endswith("<de>") else (END,))


@pytest.mark.parametrize(
    ("family", "template", "stops"),
    [
        ("gpt2", "$A", [END]),
        ("llama", "<s> $A", [END, 3, 7, 11, 12]),
        ("gemma", "<s> $A", [END]),
        ("opt", "</s> $A", [END]),
        ("bloom", "$A", [END]),
    ],
)
def test_a_causal_model(saved, family, template, stops):
    model, ids = saved(family, hub.AutoModelForCausalLM, template, eos_token_id=stops if stops[1:] else END)
    losses = []
    for source, target in zip(SOURCES, TARGETS, strict=True):
        written = torch.tensor([[*map(WORDS.index, target.split()), END]])
        labels = F.pad(written, (ids(source).shape[1], 0), value=-100)
        losses.append(model(input_ids=torch.cat([ids(source), written], 1), labels=labels).loss)
    generated = [model.generate(ids(x), max_new_tokens=LENGTH)[0, ids(x).shape[1] :].tolist() for x in SOURCES]
    check_writer(model, losses, generated, stops=stops)


@pytest.mark.parametrize(
    ("family", "kind", "settings"),
    [
        ("marian", hub.AutoModelForSeq2SeqLM, {"decoder_start_token_id": 0}),
        ("bart", hub.AutoModelForSeq2SeqLM, {"tie_word_embeddings": False}),
        ("gemma", hub.AutoModelForCausalLM, {}),
    ],
)
def test_another_input_is_read_as_one_more_token_would_be(saved, program, family, kind, settings):
    model, ids = saved(family, kind, "<s> $A </s>", **settings)
    text = 'type S = text["./model", 9] learner f : (S, real[16]) -> S = pretrained("./model")'
    module = make_module(program(text).boxes["f"], {})
    module.embed.scale, module.embed.others = 1, torch.nn.Identity()
    reader = model.get_encoder() if model.config.is_encoder_decoder else model
    vector, first = reader.get_input_embeddings().weight[[WORDS.index("g")]], torch.tensor([[-1]])
    whole = F.pad(ids("a b"), (1, 0), value=WORDS.index("g"))
    wanted = model(whole, **({"decoder_input_ids": torch.tensor([[module.first]])} if reader is not model else {}))
    torch.testing.assert_close(module.advance(module.start(ids("a b"), vector), first)[0], wanted.logits[:, -1:])


def verdicts(labels, word="process"):
    objective = built(f"""type C = {labels} source s : S {word} judge : S -> C = pretrained(model)
        learner f : C -> C = linear()
        task T {{ draw x from s  let verdict = judge(x)  law A: f(verdict) ~ verdict }}""")
    return objective({"s": [SOURCES]}).wires["verdict"]


NAMES = {"id2label": {0: "NEUTRAL", 1: "very_good", 2: "Bad"}}


@pytest.mark.parametrize(
    ("family", "template", "settings"),
    [
        ("bert", "<s> $A </s>", {}),
        ("roberta", "<s> $A </s>", {}),
        ("bart", "<s> $A </s>", {"decoder_start_token_id": END}),
        ("gpt2", "$A", {"pad_token_id": None}),
        ("gemma", "<s> $A", {}),
    ],
)
def test_a_text_classifier_keeps_its_head_and_matches_labels_by_name(saved, family, template, settings):
    model, ids = saved(family, hub.AutoModelForSequenceClassification, template, **NAMES, **settings)
    wanted = torch.cat([model(ids(text)).logits for text in SOURCES]).softmax(1)
    torch.testing.assert_close(verdicts('class[bad, neutral, "very good"]'), wanted[:, [2, 0, 1]])
    torch.testing.assert_close(verdicts("class[3]"), wanted)


def test_other_labels_are_refused(saved):
    saved("bert", hub.AutoModelForSequenceClassification, "<s> $A </s>", **NAMES)
    with pytest.raises(LossloomError, match="calls its labels `NEUTRAL`, `very_good`, `Bad`, which are not `a`, `b`"):
        verdicts("class[a, b, c]", word="learner")
    with pytest.raises(LossloomError, match="a head for other labels would be random"):
        verdicts("class[bad, neutral]")
    assert verdicts("class[bad, neutral]", word="learner").shape == (3, 2)


def test_a_run_of_format_1_keeps_the_order_that_it_trained(saved, program):
    model, ids = saved("bert", hub.AutoModelForSequenceClassification, "<s> $A </s>", **NAMES)
    text = 'learner f : text["./model", 9] -> class[a, b, c] = pretrained("./model")'
    module = make_module(program(text).boxes["f"], {}, is_format_1=True)
    torch.testing.assert_close(module(ids("a b")), model(ids("a b")).logits)


@pytest.mark.parametrize(("template", "empty"), [("$A", [1]), ("<s> $A", [1]), ("<s> $A </s> <de>", [2, 1, 4])])
def test_the_special_tokens_are_counted_and_outlast_a_cut(saved, tmp_path, template, empty):
    saved("gpt2", hub.AutoModel, template)
    tokenizer = tokenizer_named(str(tmp_path / "model"))
    nothing, cut = tokenizer.encode(["", "a a a a a a"], 5, "").tolist()
    assert nothing[: tokenizer.special_count + 1] == [*empty, -1]
    assert [token for token in cut if token != WORDS.index("a")] == empty


VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16, "image_size": 32}


@pytest.mark.parametrize(
    ("family", "settings", "processor", "options"),
    [
        ("resnet", {"embedding_size": 8, "hidden_sizes": [8], "depths": [1]}, "ConvNext", {"size": 32}),
        ("vit", VIT, "ViT", {"size": 32}),
        ("dinov2", VIT, "Bit", {"size": {"shortest_edge": 37}, "crop_size": 32}),
        ("vit", VIT, "MobileViT", {"size": {"shortest_edge": 36}, "crop_size": 32}),
    ],
)
@pytest.mark.parametrize("size", [(20, 27), (64, 48)])
def test_an_image_classifier_gets_its_own_preprocessing(program, family, settings, processor, options, size):
    config = hub.AutoConfig.for_model(family, **settings, **NAMES, initializer_range=0.1)
    (model := hub.AutoModelForImageClassification.from_config(config).eval()).save_pretrained("model")
    (processor := getattr(hub, f"{processor}ImageProcessorPil")(**options)).save_pretrained("model")
    picture = np.random.default_rng(0).integers(0, 256, (*size, 3), "uint8")
    pixels = processor(Image.fromarray(picture), return_tensors="pt").pixel_values
    wire, row = f"image[3, {size[0]}, {size[1]}]", torch.from_numpy(picture).permute(2, 0, 1)[None] / 255
    text = f'learner f : {wire} -> class[bad, neutral, very_good] = pretrained("./model")'
    module = make_module(program(text).boxes["f"], {})
    # Pillow rounds to a byte after each axis.
    torch.testing.assert_close(module.preprocess(row), pixels, atol=1.2 * module.preprocess.mixing.max() / 255, rtol=0)
    torch.testing.assert_close(module(row), model(pixels).logits[:, [2, 0, 1]], atol=0.01, rtol=0)
