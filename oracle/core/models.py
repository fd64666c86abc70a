"""What `--model` and `--revision` refer to, in a folder or on the hub. Nothing here loads a model."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from truepatch.base.errors import ModelUnavailableError, TruepatchError, quote, shorten
from truepatch.base.storage import file_name, file_sha256, json_hash
from truepatch.base.user_files import PathOrName, user_path
from truepatch.records import planted

log = logging.getLogger(__name__)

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

PLANTED = {name: Path(__file__).resolve().parents[1] / "data" / name for name in planted.MODELS}
"""The folders of the committed planted models, which hold their oracles too."""

ADAPTER = "adapter_config.json"

ModelOrName = PathOrName | Any
"""Also a TransformerLens bridge, or a Hugging Face model and its tokenizer as a pair."""

_DTYPE_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_MODEL_FILE_SUFFIXES = (".bin", ".json", ".model", ".safetensors", ".txt")
_ADAPTER_WORDS = re.compile(
    r"(?:^|[._-])(?:lora|ia3|adapters?|base_layer|(?:prompt|prefix)_(?:encoder|embeddings?|tuning))(?:[._-]|$)"
)
_CHAT_TEMPLATES = ("chat_template.jinja", "additional_chat_templates/*.jinja")

_CONFIG = "config.json"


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
    templates: str | None = None
    """The hash of a folder's files of chat templates. Only pairs that are chat messages rest on them."""
    try_edits: Callable[[Iterable[Sequence[int]]], None] | None = field(
        default=None, compare=False, repr=False
    )
    """Refuses a loaded model whose hooks change its output on these prompts."""

    @property
    def is_local(self) -> bool:
        return self.loaded is not None or Path(self.source).is_absolute()

    @property
    def is_planted(self) -> bool:
        """Whether it is one of the committed planted models, which its name alone finds."""
        return self.loaded is None and PLANTED.get(self.name) == Path(self.source)

    @property
    def chat_revision(self) -> str:
        """The revision, together with the chat templates that it does not cover."""
        return json_hash([self.revision, self.templates]) if self.templates else self.revision

    @property
    def key(self) -> str:
        """The folder name under which this model's oracles and records are kept."""
        if self.is_planted or PINNED.get(self.name) == (self.source, self.revision):
            return self.name
        return f"{file_name(self.name)}-{json_hash([self.name, self.revision])[:8]}"


def pinned_name(model: str) -> str | None:
    """The short name of a pinned model, given that name or its hub id."""
    return next(
        (name for name, (hub_id, _) in PINNED.items() if model.lower() in (name, hub_id.lower())), None
    )


def resolve_model(model: PathOrName, revision: str | None = None) -> ModelRef:
    """Say what a name, a hub id or a folder refers to. A path object is always a folder."""
    folder = user_path(model).resolve()
    has_config = os.path.isfile(folder / "config.json")  # noqa: PTH113 - a name may be too long for Path's
    if isinstance(model, str) and (name := pinned_name(model)):
        if has_config:
            log.warning("%s means the hub's model. For the folder of that name, give ./%s.", model, model)
        hub_id, commit = PINNED[name]
        return ModelRef(name, hub_id, revision or commit)
    if os.path.isfile(folder / ADAPTER):  # noqa: PTH113
        raise adapter_refusal(str(model))
    if has_config:
        if revision:
            raise TruepatchError(f"{model} is a folder, which has no revisions. Leave out --revision.")
        return _read_folder(folder)
    if not isinstance(model, str):
        raise missing_folder_error(folder)
    if model.lower() in PLANTED:
        ref = _read_folder(PLANTED[model.lower()])
        if revision not in (None, ref.revision):
            raise TruepatchError(f"{ref.name} has no other revisions. Leave out --revision.")
        return ref
    return ModelRef(model, model, revision or "main")


def missing_folder_error(folder: Path) -> ModelUnavailableError:
    return ModelUnavailableError(
        f"Cannot load the model {shorten(folder.name)}: there is no such folder with a config.json. Give the "
        "folder that save_pretrained wrote, or a name or a hub id as plain text."
    )


def checked_dtype(dtype: object) -> str:
    """A torch dtype is taken too."""
    name = str(dtype).strip().lower().removeprefix("torch.")
    if (name := _DTYPE_NAMES.get(name, name)) not in _DTYPE_NAMES.values():
        raise TruepatchError(f"There is no dtype {quote(str(dtype))}. Choose float32, bfloat16 or float16.")
    return name


def names_an_adapter(name: str) -> bool:
    """Return whether a weight's or a file's name is one that fine-tuning libraries give to an adapter."""
    return bool(_ADAPTER_WORDS.search(name))


def adapter_refusal(
    model: str, evidence: str = "", remedy: str = "save the result to a new folder"
) -> TruepatchError:
    return TruepatchError(
        f"{shorten(model)}: holds an adapter{evidence}, which would not be applied. Merge it with peft's "
        f"merge_and_unload(), and {remedy}."
    )


def model_files(folder: Path) -> list[Path]:
    """List the files that the model and its tokenizer are loaded from."""
    return [*_main_files(folder), *_template_files(folder)]


def _main_files(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if path.suffix in _MODEL_FILE_SUFFIXES and path.is_file()]


def _template_files(folder: Path) -> list[Path]:
    return [path for pattern in _CHAT_TEMPLATES for path in folder.glob(pattern) if path.is_file()]


def _read_folder(folder: Path) -> ModelRef:
    def hash_files(paths: list[Path]) -> str:
        return json_hash({path.relative_to(folder).as_posix(): file_sha256(path) for path in paths})

    try:
        files, templates = _main_files(folder), _template_files(folder)
        for path in files:
            if path.suffix in (".bin", ".safetensors") and names_an_adapter(path.stem):
                raise adapter_refusal(folder.name, f" ({shorten(path.name)})")
        template_hash = hash_files(templates) if templates else None
        return ModelRef(folder.name, str(folder), hash_files(files), templates=template_hash)
    except OSError as error:
        raise TruepatchError(
            f"{error.filename or folder}: cannot be read ({error.strerror}). Check its permissions."
        ) from error


def is_fixed(ref: ModelRef) -> bool:
    """Return whether its revision always means the same weights, as a branch or a tag does not."""
    return ref.is_local or bool(re.fullmatch("[0-9a-f]{40}", ref.revision))


def fetch_commit(ref: ModelRef) -> str:
    """Ask the hub which commit the revision is, and put that commit's config in the cache."""
    import huggingface_hub as hub

    try:
        # A download that finds no network tries again for minutes. This request is made only once.
        url = hub.hf_hub_url(ref.source, _CONFIG, revision=ref.revision)
        hub.get_hf_file_metadata(url, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.hf_hub_download(ref.source, _CONFIG, revision=ref.revision)).parent.name
    except Exception as error:  # the hub's errors and its HTTP client's share no base
        raise explain_unavailable(ref, error) from error


def find_snapshot(ref: ModelRef) -> Path | None:
    """Return the cache's folder for the revision as it was last seen, which is named by its commit."""
    import huggingface_hub as hub

    try:
        config = hub.try_to_load_from_cache(ref.source, _CONFIG, revision=ref.revision)
    except (OSError, ValueError):  # no hub id, or a cache that cannot be read
        return None
    return Path(config).parent if isinstance(config, str) else None


def explain_unavailable(ref: ModelRef, error: BaseException) -> ModelUnavailableError:
    """Say why a download failed. The libraries' own words hold paths and hosts, so they are left out."""
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, OfflineModeIsEnabled

    reason = "the download failed. Check the network and the free disk, and try again"
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, HFValidationError):
            reason = (
                "it is no folder with a config.json, and no hub id. Give one, or a name from `truepatch "
                "list models`"
            )
        elif isinstance(cause, OfflineModeIsEnabled):
            reason = "it is not downloaded, and HF_HUB_OFFLINE is set. Unset that for the first download"
        elif isinstance(cause, HfHubHTTPError) and (status := cause.response.status_code) in (401, 403, 404):
            reason = (
                f"the hub does not give its files (HTTP {status}). Check the name and the revision; a gated "
                "model needs `hf auth login`"
            )
        elif isinstance(cause, OSError) and cause.strerror:
            reason = f"the download failed ({cause.strerror}). Check the network and the disk, and try again"
        else:
            cause = cause.__cause__ or cause.__context__
            continue
        break
    return ModelUnavailableError(f"Cannot load the model {shorten(ref.name)}: {reason}.")
