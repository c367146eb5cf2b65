"""The layout of a run folder, which holds JSON, text and safetensors only."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError

from lossloom.compiler.diagnostics import SourceFile, unknown, user_error
from lossloom.compiler.elaborate.files import Snapshot
from lossloom.compiler.elaborate.overrides import Settings, settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.compiler.graph.program import Program
from lossloom.runtime.data.held_out import SplitRecord
from lossloom.runtime.nets.holder import Modules
from lossloom.runtime.runs.code import ModuleEntries, copy_name, module_entries, stored_code
from lossloom.runtime.runs.files import replacing
from lossloom.runtime.runs.weights import load_weights, save_weights
from lossloom.runtime.train.model import Model
from lossloom.runtime.types.schema import Schemas, read_schemas
from lossloom.runtime.user_code.loading import bind
from lossloom.runtime.user_code.local_code import LocalCode

FORMAT = 2
_LOCK = ".lock"
_SPLITS = "held_out.safetensors"


@dataclass(frozen=True)
class SavedStage:
    """A stage whose weights the run has saved.

    `modules` are those in its weights file: its own and the earlier stages'. `scales` balanced its laws.

    `round` counts the stage's earlier runs. Format 1 doesn't have it.
    """

    name: str
    steps: int
    finished: bool
    modules: list[str]
    scales: dict[str, float] = field(default_factory=dict)
    round: int | None = None


@dataclass
class Manifest:
    """The contents of `run.json`.

    Each of `files` has the `path` that it was read from, its `copy` here, and the files that it `imports`.

    `python` has the copy of each Python file that a box names, and `modules` has those that they import. `chosen` are
    the stages that were asked for, and `lengths` the steps that each is to take.
    Format 1 has no `modules` or `lengths`.
    """

    seed: int
    files: list[dict[str, Any]]
    settings: dict[str, str]
    working_directory: str
    versions: dict[str, str]
    python: dict[str, str]
    chosen: list[str]
    fingerprints: dict[str, str]
    schemas: Schemas
    kernels: dict[str, str]
    stages: list[SavedStage] = field(default_factory=list)
    modules: ModuleEntries | None = None
    lengths: dict[str, int] = field(default_factory=dict)

    @staticmethod
    def of(model: Model, settings: Settings, chosen: list[str], fingerprints: dict[str, str]) -> "Manifest":
        program = model.program
        files = [
            {
                "path": str(file.path),
                "copy": f"source/{f'{number}-' if number else ''}{file.path.name}",
                "imports": {name: target for (importer, name), target in program.imports.items() if importer == number},
            }
            for number, file in enumerate(program.files)
        ]
        versions = {name: version(name) for name in ("lossloom", "torch", "numpy")}
        kernels = model.planner.choices.made
        return Manifest(
            model.seed,
            files,
            dict(settings),
            str(Path.cwd()),
            versions,
            {},
            chosen,
            fingerprints,
            model.schemas,
            kernels,
        )


def require_free(path: Path) -> None:
    """Refuses a path that already holds something.

    A training that was killed before it wrote `run.json` has left nothing of worth.
    """
    if not path.exists():
        return
    names = {entry.name for entry in path.iterdir()} if path.is_dir() else {path.name}
    is_abandoned = _LOCK in names and names <= {_LOCK, "source", "run.partial", _SPLITS, "held_out.partial"}
    if names and not is_abandoned:
        hint = "choose another `--out`"
        if "run.json" in names:
            hint += ", or add `--resume` to go on with it"
        raise user_error("run-exists", f"{path} already exists, and a run is never overwritten", hint=hint)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds the folder's lock. The system frees the lock when its process dies, however it dies."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / _LOCK).acquire(timeout=0)
    except Timeout:
        raise user_error(
            "run-exists", f"another training is writing to {path}", hint="wait for it, or choose another `--out`"
        ) from None
    with lock:
        yield


def to_json(value: Any, indent: int | None = None) -> str:
    """The value as JSON text. JSON has no NaN or infinity, so those become null."""

    def finite(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: finite(inner) for key, inner in item.items()}
        if isinstance(item, list):
            return list(map(finite, item))
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), indent=indent)


class RunFolder:
    """Reads and writes the files of one run."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest
        self._code: LocalCode | None = None  # Its Python is executed once, however many stages are opened.

    @staticmethod
    def create(path: Path, model: Model, manifest: Manifest, logged: int) -> "RunFolder":
        """Writes a new run's source, splits and manifest. The first `logged` bytes of any metrics there are kept."""
        contents = {
            entry["copy"]: file.text.encode() for entry, file in zip(manifest.files, model.program.files, strict=True)
        }
        contents[_SPLITS] = model.datasets.record.to_bytes()
        for name, content in contents.items():
            with replacing(path / name) as partial:
                partial.write_bytes(content)
        folder = RunFolder(path, manifest)
        folder.save_code(model.code)
        if folder.logged() > logged:
            os.truncate(path / "metrics.jsonl", logged)
        return folder

    @staticmethod
    def open(path: Path) -> "RunFolder":
        if not (path / "run.json").is_file():
            raise user_error(
                "no-run", f"{path} is not a run: it has no run.json", hint="name the `--out` folder of `lossloom train`"
            )
        try:
            stored = json.loads((path / "run.json").read_text(encoding="utf-8"))
            if (version := stored.pop("format")) not in range(1, FORMAT + 1):
                raise user_error(
                    "no-run",
                    f"{path} is in format {version}, and this lossloom reads up to {FORMAT}",
                    hint="upgrade lossloom",
                )
            stored["stages"] = [SavedStage(**stage) for stage in stored["stages"]]
            stored["schemas"] = read_schemas(stored["schemas"])
            return RunFolder(path, Manifest(**stored))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise user_error("no-run", f"{path / 'run.json'} is damaged: {error!r}") from None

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
            imports = {
                (importer, name): target
                for importer, file in enumerate(manifest.files)
                for name, target in file["imports"].items()
            }
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise user_error("no-run", f"the stored source of {self.path} is damaged: {error}") from None
        settings = settings_of(manifest.settings, Path(manifest.working_directory))
        program = load_program(Snapshot(files, imports), {**settings, **(changes or {})})
        try:
            self._code = self._code or stored_code(self.path, program, manifest.python, manifest.modules)
        except (OSError, TypeError, AttributeError) as error:
            raise user_error("no-run", f"the stored source of {self.path} is damaged: {error}") from None
        bind(program, self._code)
        return program

    def save_code(self, code: LocalCode) -> bool:
        """Copies the Python that the training has read so far. Says whether any of it was new."""
        manifest = self.manifest
        has_all_modules = manifest.modules is not None and len(manifest.modules) == len(code.modules)
        if has_all_modules and len(manifest.python) == len(code.files):
            return False
        for file in (*code.files.values(), *code.modules.values()):
            if file.source is not None:
                with replacing(self.path / copy_name(file)) as partial:
                    partial.write_bytes(file.source)
        manifest.python = {path: copy_name(file) for path, file in code.files.items()}
        manifest.modules = module_entries(code)
        self._write_manifest()
        return True

    def splits(self) -> SplitRecord:
        """Which rows are held out. Format 1 has no record of them, and its data was split by the first rule."""
        path = self.path / _SPLITS
        if not path.exists():
            return SplitRecord(rule=1) if self.manifest.modules is None else SplitRecord()
        try:
            return SplitRecord.from_bytes(path.read_bytes())
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise user_error("no-run", f"{path} is damaged: {error}") from None

    def saved_stage(self, name: str | None) -> SavedStage:
        """The saved stage of that name, or the last to be saved if `name` is None."""
        saved = {stage.name: stage for stage in self.manifest.stages}
        if not saved:
            hint = "go on with `lossloom train --resume`"
            raise user_error(
                "no-run", f"{self.path} has no weights: its training ended before a stage was saved", hint=hint
            )
        if name is not None and name not in saved:
            raise unknown("saved stage", name, saved)
        return saved[name] if name else self.manifest.stages[-1]

    def _weights(self, stage: str) -> Path:
        return self.path / "weights" / f"{stage}.safetensors"

    def has_finished(self, name: str, round: int) -> bool:
        """Whether the weights at the end of that round of that stage are here."""
        is_listed = any((saved.name, saved.round) == (name, round) and saved.finished for saved in self.manifest.stages)
        return is_listed and self._weights(name).exists()

    def save_stage(self, stage: SavedStage, modules: Modules) -> None:
        with replacing(self._weights(stage.name)) as partial:
            save_weights(modules, partial)
        self.manifest.stages = [*(other for other in self.manifest.stages if other.name != stage.name), stage]
        self._write_manifest()

    def load_stage(self, stage: SavedStage, modules: Modules) -> None:
        try:
            load_weights(modules, self._weights(stage.name), list(modules))
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise user_error("no-run", f"{self._weights(stage.name)} can't be read: {error}") from None
        except RuntimeError as error:
            reason = " ".join(str(error).split())[:400]
            message = f"the weights in {self._weights(stage.name)} don't fit the modules: {reason}"
            raise user_error("no-run", message, hint="has a network changed since it was trained?") from None

    def log(self, record: Mapping[str, Any]) -> None:
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(to_json(record) + "\n")

    def logged(self) -> int:
        """The size of `metrics.jsonl`."""
        path = self.path / "metrics.jsonl"
        return path.stat().st_size if path.exists() else 0

    def records(self) -> list[dict[str, Any]]:
        """The lines of `metrics.jsonl`, but for a last one that a crash cut short."""
        path = self.path / "metrics.jsonl"
        try:
            return list(map(json.loads, path.read_text(encoding="utf-8").split("\n")[:-1])) if path.exists() else []
        except ValueError as error:
            raise user_error("no-run", f"{path} is damaged: {error}") from None

    def _write_manifest(self) -> None:
        with replacing(self.path / "run.json") as partial:
            partial.write_text(to_json({"format": FORMAT, **asdict(self.manifest)}, indent=2) + "\n", encoding="utf-8")
