"""Probing a model with trial prompts, to show that what is run gives the model's own logits.

Only a model's weights are run, so a user's hooks and replaced modules are refused if they change those.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from jaxtyping import Float
from torch import Tensor, nn

from truepatch.base.errors import TruepatchError, name_some, shorten, summarise_error
from truepatch.oracle.engine.shared.precision import float32_arithmetic

# Of the logits' standard deviation. float32 rounding reaches 1e-3 of it on pythia-14m.
_TOLERANCE = 1e-2
_TEXT = "When Mary and John went to the store, John gave a drink to"
_VARIED = range(5, 40, 7)
"""Ids that follow it, in case a small vocabulary has none of its words."""
_HOOK_TOLERANCE, _MODULE_TOLERANCE = 1e-4, 1e-3
"""Of the logits' standard deviation. Both runs do the same arithmetic, if not always in the same order."""
_LENGTH = 48

_Edit = tuple[str, dict[Any, Any], Any]
"""Its description, and the table and the key that it is stored under."""


class Probe:
    """One prompt with the Hugging Face model's own logits, against which both paths are checked."""

    def __init__(self, network: Any, tokenizer: Any, name: str) -> None:
        config, self.dtype, self.device = network.config.get_text_config(), network.dtype, network.device
        ids = [*tokenizer.encode(_TEXT, add_special_tokens=False)[:14], *_VARIED]
        context = getattr(config, "max_position_embeddings", None) or len(ids)
        self.ids = [token % len(network.get_input_embeddings().weight) for token in ids[-context:]]
        tokens = torch.tensor([self.ids, [*self.ids[:-1], self.ids[-2]]], device=self.device)
        with torch.no_grad(), float32_arithmetic(self.dtype):
            logits = network(tokens, use_cache=False, logits_to_keep=2).logits[:, -2:]
        if not logits.isfinite().all():
            raise TruepatchError(
                f"{shorten(name)}: its logits are not finite. Check the checkpoint's weights."
            )
        if not are_close(logits[0, 0], logits[1, 0]):
            raise TruepatchError(
                f"{shorten(name)}: its tokens see later ones. Choose a causal language model."
            )
        self.logits = logits[0, 1].clone()

    @torch.no_grad()
    def agrees(self, last_logits: Callable[[list[int]], Float[Tensor, "vocab"]]) -> bool:
        with float32_arithmetic(self.dtype):
            return are_close(last_logits(self.ids), self.logits)


def are_close(found: Tensor, expected: Tensor, tolerance: float = _TOLERANCE) -> bool:
    """Return whether logits agree to within this share of their standard deviation."""
    most = tolerance * expected.std().nan_to_num().item()
    found, expected = found.float(), expected.float()
    return found.shape == expected.shape and found.allclose(expected, rtol=0, atol=most, equal_nan=True)


def make_prompt(network: Any) -> list[int]:
    """Make token ids that any model takes."""
    context = getattr(network.config.get_text_config(), "max_position_embeddings", None) or _LENGTH
    vocabulary = len(network.get_input_embeddings().weight)
    return [(5 + 7 * position) % vocabulary for position in range(min(context, _LENGTH))]


def require_harmless_edits(model: Any, prompts: Iterable[Sequence[int]]) -> None:
    """Refuse a Hugging Face model or a bridge whose logits on these prompts depend on an edit."""
    if not (edits := [*_find_edits(model)]):
        return
    names = name_some([*dict.fromkeys(name for name, *_ in edits)], 3)
    remedy = "Remove that, or make the edit in the weights." + (
        " A bridge has reset_hooks(including_permanent=True)." if hasattr(model, "reset_hooks") else ""
    )
    for ids in prompts:
        try:
            found, expected = _run_with_and_without(model, ids)
        except Exception as error:  # a hook is the user's code
            raise TruepatchError(
                f"The model fails on a trial prompt ({summarise_error(error)}), so it is not known whether "
                f"its output is changed by {names}. {remedy}"
            ) from error
        if not are_close(found, expected, _HOOK_TOLERANCE):
            raise TruepatchError(
                f"The model's output is changed by {'one of ' if len(edits) > 1 else ''}{names}, which "
                f"would not be applied. {remedy}"
            )


def require_same_logits(model: Any, network: Any, tokenizer: Any) -> None:
    """Refuse a model whose logits are not those of `network`, which was built from its config and weights.

    A replaced module is in no tensor, so it would be lost, and the hash would not show it.
    """
    with _in_eval_mode(model), _without_edits(model), torch.no_grad():
        probe, prompt = Probe(network, tokenizer, "The model"), make_prompt(network)
        try:
            agrees = probe.agrees(lambda ids: _run_logits(model, ids)[-1])
            if agrees and not is_bridge(model):  # a bridge rounds otherwise
                with float32_arithmetic(network.dtype):
                    found, expected = _run_logits(model, prompt), _run_logits(network, prompt)
                agrees = are_close(found, expected, _MODULE_TOLERANCE)
        except Exception as error:  # a replaced module is the user's code
            raise TruepatchError(
                f"The model fails on a trial prompt ({summarise_error(error)}). Give one that takes token "
                "ids alone."
            ) from error
    if not agrees:
        remedy = "Undo any replaced module, and make the edit in the weights."
        if getattr(model, "compatibility_mode", False):
            remedy = "Give a bridge without enable_compatibility_mode(), which rewrites them."
        raise TruepatchError(f"The model's logits are not those that its config and weights give. {remedy}")


def is_bridge(model: Any) -> bool:
    return isinstance(model, nn.Module) and hasattr(type(model), "original_model")


def _run_logits(model: Any, ids: Sequence[int]) -> Float[Tensor, "position vocab"]:
    """Run a Hugging Face model or a bridge on one prompt."""
    output = model(torch.tensor([ids], device=next(model.parameters()).device))
    logits: Tensor = getattr(output, "logits", output)[0]
    return logits.detach().float()


@contextmanager
def _in_eval_mode(model: Any) -> Iterator[None]:
    """Use eval mode and eager attention, and afterwards leave the model as it was."""
    config = getattr(model, "original_model", model).config
    with ExitStack() as undo:
        for module in _name_modules(model):
            undo.enter_context(patch.object(module, "training", False))
        undo.enter_context(patch.object(config, "_attn_implementation_internal", "eager"))
        yield


@contextmanager
def _without_edits(model: Any) -> Iterator[None]:
    """A hook is silenced and not removed, since a bridge may take another path where it sees one."""
    with ExitStack() as undo:
        for _, table, key in [*_find_edits(model)]:
            undo.callback(table.__setitem__, key, table[key])
            if key == "forward":
                del table[key]
            else:
                table[key] = lambda *_: None
        yield


def _run_with_and_without(model: Any, ids: Sequence[int]) -> tuple[Tensor, Tensor]:
    def run_both() -> tuple[Tensor, Tensor]:
        with _without_edits(model):
            expected = _run_logits(model, ids)
        return _run_logits(model, ids), expected

    with _in_eval_mode(model):
        try:
            with torch.no_grad():
                return run_both()
        except RuntimeError:  # a hook that reads gradients needs a graph
            with torch.enable_grad():
                return run_both()


def _name_modules(model: Any) -> dict[nn.Module, str]:
    """A bridge keeps each of the model's modules inside one of its own."""
    named = [*getattr(model, "original_model", model).named_modules(), *model.named_modules()]
    return {module: name.replace("._original_component", "") or "the model" for name, module in named}


def _find_edits(model: Any) -> Iterator[_Edit]:
    for table in (nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks):
        yield from (("a global module hook", table, key) for key in table)
    for module, name in _name_modules(model).items():
        # TransformerLens wraps a user's hook in a function of its own, but only on a hook point.
        is_hook_point = hasattr(module, "fwd_hooks")
        for table in (module._forward_hooks, module._forward_pre_hooks):
            keys = [key for key, hook in table.items() if is_hook_point or not _is_of_a_library(hook)]
            yield from ((f"a hook on {name}", table, key) for key in keys)
        forward = vars(module).get("forward")
        if forward and not _is_of_a_library(forward) and not hasattr(forward, "_torchdynamo_orig_callable"):
            yield f"the replaced forward() of {name}", vars(module), "forward"


def _is_of_a_library(function: Callable[..., Any]) -> bool:
    """It goes by the function's globals, since functools.wraps copies `__module__`."""
    names = getattr(getattr(function, "func", function), "__globals__", {})
    package = str(names.get("__name__")).partition(".")[0]
    return package in ("transformers", "transformer_lens")
