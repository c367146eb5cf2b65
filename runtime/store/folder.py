"""The layout of a run folder, which holds JSON, text and safetensors only."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from lossloom.compiler.diagnostics import SourceFile, fault
from lossloom.compiler.elaborate.files import Snapshot
from lossloom.compiler.elaborate.overrides import Settings, settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.compiler.graph.program import Program
from lossloom.runtime.nets.holder import Modules
from lossloom.runtime.store.weights import load_weights, save_weights

FORMAT = 1


@dataclass(frozen=True)
class SavedStage:
    """`modules` are those in its weights file: its own and the earlier stages'."""

    name: str
    steps: int
    finished: bool
    modules: list[str]


@dataclass
class Manifest:
    """`run.json`. Each file has the `path` that it was read from, its `copy` here, and the files that it `imports`."""

    seed: int
    files: list[dict[str, Any]]
    settings: dict[str, str]
    working_directory: str
    versions: dict[str, str]
    stages: list[SavedStage] = field(default_factory=list)


def require_free(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise fault(
            "run-exists", f"{path} already exists, and a run is never overwritten", hint="choose another `--out`"
        )


def to_json(value: Any, indent: int | None = None) -> str:
    """JSON has no NaN or infinity, so those become null."""

    def finite(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: finite(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return list(map(finite, item))
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), indent=indent)


class RunFolder:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest

    @staticmethod
    def create(path: Path, program: Program, settings: Settings, seed: int) -> "RunFolder":
        require_free(path)
        path.mkdir(parents=True, exist_ok=True)
        (path / "source").mkdir()  # Of two trainings that start together, only one gets past this.
        files = []
        for number, file in enumerate(program.files):
            copy = f"source/{f'{number}-' if number else ''}{file.path.name}"
            (path / copy).write_text(file.text, encoding="utf-8")
            imports = {name: target for (importer, name), target in program.imports.items() if importer == number}
            files.append({"path": str(file.path), "copy": copy, "imports": imports})
        versions = {name: version(name) for name in ("lossloom", "torch", "numpy")}
        folder = RunFolder(path, Manifest(seed, files, dict(settings), str(Path.cwd()), versions))
        folder._write_manifest()
        return folder

    @staticmethod
    def open(path: Path) -> "RunFolder":
        if not (path / "run.json").is_file():
            raise fault(
                "no-run", f"{path} is not a run: it has no run.json", hint="name the `--out` folder of `lossloom train`"
            )
        try:
            stored = json.loads((path / "run.json").read_text(encoding="utf-8"))
            if (found := stored.pop("format")) != FORMAT:
                raise fault(
                    "no-run", f"{path} is in format {found}, and this lossloom reads {FORMAT}", hint="upgrade lossloom"
                )
            return RunFolder(path, Manifest(**stored | {"stages": [SavedStage(**stage) for stage in stored["stages"]]}))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise fault("no-run", f"{path / 'run.json'} is damaged: {error!r}") from None

    def program(self, changes: Settings | None = None) -> Program:
        """The program as it was trained, from the stored copies. `changes` override its settings."""
        manifest = self.manifest
        try:
            texts = [
                (self.path / "source" / Path(file["copy"]).name).read_text(encoding="utf-8") for file in manifest.files
            ]
            files = tuple(
                SourceFile(Path(file["path"]), text) for file, text in zip(manifest.files, texts, strict=True)
            )
            imports = {(at, name): to for at, file in enumerate(manifest.files) for name, to in file["imports"].items()}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise fault("no-run", f"the stored source of {self.path} is damaged: {error}") from None
        settings = settings_of(manifest.settings, Path(manifest.working_directory))
        return load_program(Snapshot(files, imports), {**settings, **(changes or {})})

    def _weights(self, stage: str) -> Path:
        return self.path / "weights" / f"{stage}.safetensors"

    def save_stage(self, stage: SavedStage, modules: Modules) -> None:
        final = self._weights(stage.name)
        final.parent.mkdir(exist_ok=True)
        save_weights(modules, partial := final.with_suffix(".partial"))
        partial.replace(final)
        self.manifest.stages.append(stage)
        self._write_manifest()

    def load_stage(self, stage: SavedStage, modules: Modules) -> None:
        try:
            load_weights(modules, self._weights(stage.name), list(modules))
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise fault("no-run", f"{self._weights(stage.name)} can't be read: {error}") from None
        except RuntimeError as error:
            reason = " ".join(str(error).split())[:400]
            message = f"the weights in {self._weights(stage.name)} don't fit the modules: {reason}"
            raise fault("no-run", message, hint="has a network changed since it was trained?") from None

    def log(self, record: Mapping[str, Any]) -> None:
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(to_json(record) + "\n")

    def records(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`, but for a last one that a crash cut short."""
        path = self.path / "metrics.jsonl"
        try:
            return list(map(json.loads, path.read_text(encoding="utf-8").split("\n")[:-1])) if path.exists() else []
        except ValueError as error:
            raise fault("no-run", f"{path} is damaged: {error}") from None

    def _write_manifest(self) -> None:
        partial = self.path / "run.partial"
        partial.write_text(to_json({"format": FORMAT, **asdict(self.manifest)}, indent=2) + "\n", encoding="utf-8")
        partial.replace(self.path / "run.json")
