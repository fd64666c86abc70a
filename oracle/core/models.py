"""What `--model` and `--revision` refer to. Nothing here loads a model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from truepatch.base.errors import TruepatchError, quote, shorten
from truepatch.base.storage import file_name, file_sha256, json_hash
from truepatch.base.user_files import PathOrName, user_path

PINNED = {
    "gpt2": ("openai-community/gpt2", "607a30d783dfa663caf39e06633721c8d4cfcd7e"),
    "gpt2-medium": ("openai-community/gpt2-medium", "6dcaa7a952f72f9298047fd5137cd6e4f05f41da"),
    "distilgpt2": ("distilbert/distilgpt2", "2290a62682d06624634c1f46a6ad5be0f47f38aa"),
    "pythia-14m": ("EleutherAI/pythia-14m", "cf967c0a9a04383db6f7b1108d86b2962634b4ac"),
    "pythia-70m": ("EleutherAI/pythia-70m", "a39f36b100fe8a5377810d56c3f4789b9c53ac42"),
    "pythia-160m": ("EleutherAI/pythia-160m", "50f5173d932e8e61f858120bcb800b97af589f46"),
    "pythia-410m": ("EleutherAI/pythia-410m", "9879c9b5f8bea9051dcb0e68dff21493d67e9d4f"),
    "smollm2-135m-instruct": (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    ),
    "smollm2-360m-instruct": (
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "a10cc1512eabd3dde888204e902eca88bddb4951",
    ),
}

PINNED_LATER = ("gpt2-medium", "pythia-410m", "smollm2-360m-instruct")
"""Released programs name these by a folder or a hub id, and keep their results under that. Both still do."""

ADAPTER = "adapter_config.json"

ModelOrName = PathOrName | Any
"""Also a TransformerLens bridge, or a Hugging Face model and its tokenizer as a pair."""

_DTYPE_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_MODEL_FILE_SUFFIXES = (".bin", ".json", ".model", ".safetensors", ".txt")


@dataclass(frozen=True)
class ModelRef:
    name: str
    """What tables call it."""
    source: str
    """A hub id or a folder."""
    revision: str
    """A commit, branch or tag; for a folder the hash of its files, and for a loaded model of its weights."""
    loaded: tuple[Any, Any] | None = field(default=None, compare=False, repr=False)
    """The network and the tokenizer, if the user had them in memory."""

    @property
    def is_local(self) -> bool:
        return self.loaded is not None or Path(self.source).is_absolute()

    @property
    def key(self) -> str:
        """The folder name under which this model's oracles and records are kept."""
        if PINNED.get(self.name) == (self.source, self.revision):
            return self.name
        return f"{file_name(self.name)}-{json_hash([self.name, self.revision])[:8]}"


def pinned_name(model: str) -> str | None:
    """The short name of a pinned model, given that name or its hub id."""
    return next(
        (name for name, (hub_id, _) in PINNED.items() if model.lower() in (name, hub_id.lower())), None
    )


def hides_folders(model: str) -> bool:
    """Whether the name wins over a folder of that name, for which one then writes `./gpt2`."""
    return pinned_name(model) not in (None, *PINNED_LATER)


def resolve_model(model: str, revision: str | None = None) -> ModelRef:
    if not (name := pinned_name(model)):
        return unpinned_model(model, revision)
    hub_id, commit = PINNED[name]
    if not hides_folders(model):
        unpinned = unpinned_model(model, revision)
        if unpinned.is_local or (model.lower() != name and revision != commit):
            return unpinned
    return ModelRef(name, hub_id, revision or commit)


def unpinned_model(model: str, revision: str | None) -> ModelRef:
    folder = user_path(model).resolve()
    if (folder / ADAPTER).is_file():
        raise adapter_refusal(model)
    if (folder / "config.json").is_file():
        if revision:
            raise TruepatchError(f"{model} is a folder, which has no revisions. Leave out --revision.")
        return ModelRef(folder.name, str(folder), _folder_hash(folder))
    return ModelRef(model, model, revision or "main")


def checked_dtype(dtype: object) -> str:
    """A torch dtype is taken too."""
    name = str(dtype).strip().lower().removeprefix("torch.")
    if (name := _DTYPE_NAMES.get(name, name)) not in _DTYPE_NAMES.values():
        raise TruepatchError(f"There is no dtype {quote(str(dtype))}. Choose float32, bfloat16 or float16.")
    return name


def adapter_refusal(
    model: str, evidence: str = "", remedy: str = "save the result to a new folder"
) -> TruepatchError:
    return TruepatchError(
        f"{shorten(model)}: holds an adapter{evidence}, which would not be applied. Merge it with peft's "
        f"merge_and_unload(), and {remedy}."
    )


def model_files(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.suffix in _MODEL_FILE_SUFFIXES and path.is_file()]


def _folder_hash(folder: Path) -> str:
    return json_hash({path.name: file_sha256(path) for path in model_files(folder)})
