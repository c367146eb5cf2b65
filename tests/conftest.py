import gzip
import struct
import sys
from functools import cache

import pytest
import torch
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from lossloom.compiler import load_program
from lossloom.compiler.words import registry
from lossloom.runtime import build
from lossloom.runtime.apps.cli import main

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    with torch.device(request.param):
        yield request.param


@pytest.fixture
def write(tmp_path):
    def write(text, name="task.diag"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    return write


@pytest.fixture
def program(write):
    return lambda text: load_program(write(text))


@pytest.fixture
def objective(write):
    return lambda text, **options: build(write(text), **options)


@pytest.fixture
def cli():
    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def install(write, tmp_path, monkeypatch):
    """Installs a package with these words, whose modules are in the test's folder."""
    modules = set(sys.modules)

    def install(package, words):
        write(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1\n", f"{package}-1.dist-info/METADATA")
        points = "".join(f"{name} = {record}\n" for name, record in words.items())
        write(f"[{registry.GROUP}]\n{points}", f"{package}-1.dist-info/entry_points.txt")
        monkeypatch.syspath_prepend(tmp_path)
        registry.entries.cache_clear()

    yield install
    registry.entries.cache_clear()
    for name in {path.stem for path in tmp_path.glob("*.py")} - modules:
        sys.modules.pop(name, None)


def idx(array):
    return struct.pack(f">{1 + array.dim()}I", 0x800 + array.dim(), *array.shape) + array.numpy().tobytes()


@pytest.fixture
def idx_files():
    """A small stand-in for MNIST, in which a bright row gives away the label and a corner pixel numbers the image."""
    files = {}
    for split, count in (("train", 200), ("t10k", 50)):
        labels = torch.arange(count, dtype=torch.uint8) % 10
        images = torch.zeros(count, 28, 28, dtype=torch.uint8)
        images[torch.arange(count), 2 * labels.long() + 4] = 255
        images[:, 0, 0] = torch.arange(count) + (200 if split == "t10k" else 0)
        files |= {f"{split}-images-idx3-ubyte": idx(images), f"{split}-labels-idx1-ubyte": idx(labels)}
    return files


@pytest.fixture
def mnist_folder(tmp_path, idx_files):
    (folder := tmp_path / "mnist").mkdir()
    for name, content in idx_files.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(content))
    return folder


@pytest.fixture(scope="session", autouse=True)
def _own_state(tmp_path_factory):
    """Tests leave no kernel choices or trusted runs in the user's folders."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_CACHE_HOME", "XDG_STATE_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Saves an untrained model of a Hugging Face architecture in a folder."""

    @cache
    def tiny_model(kind):
        hub, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp(kind)
        tokenizers = pytest.importorskip("tokenizers")
        words = ["<pad>", "</s>", "<unk>", "a", "good", "bad", "so", "food"]
        own = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "<unk>"))
        own.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        torch.manual_seed(0)
        if kind == "resnet":
            model = hub.ResNetModel(hub.ResNetConfig(embedding_size=8, hidden_sizes=[256, 16], depths=[1, 1]))
            (folder / "preprocessor_config.json").write_text(
                '{"image_mean": [0.4, 0.4, 0.4], "image_std": [0.2, 0.2, 0.2], "size": 32}'
            )
        elif kind == "t5":
            sizes = {"d_model": 16, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 2}
            model = hub.T5ForConditionalGeneration(hub.T5Config(vocab_size=8, decoder_start_token_id=0, **sizes))
        else:
            model = hub.GPT2LMHeadModel(
                hub.GPT2Config(
                    vocab_size=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=1, eos_token_id=1, initializer_range=0.5
                )
            )
        model.save_pretrained(folder)
        hub.PreTrainedTokenizerFast(tokenizer_object=own, eos_token="</s>").save_pretrained(folder)
        return folder

    return tiny_model
