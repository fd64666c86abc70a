"""The causal-swap benchmark for the Jacobian lens, as proposed for TransformerLens.

A trial takes a prompt about one country and, at one layer's last position, moves that country's lens
coordinate to another's. It succeeds if the other country's answer becomes the most likely token. The control
moves the same coordinate to a random token of about the same atom norm, and the full swap takes the whole
vector from the other country's prompt.

The paper's own intervention is the *clamped* swap: it exchanges the two countries' coordinates at every
position, and holds them so through a band of layers. It needs no decomposition, so no trial is skipped.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from itertools import permutations
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from transformer_lens.tools.analysis.jacobian_lens_decomposition import get_sparse_decomposition

from truepatch.base.errors import TruepatchError
from truepatch.base.progress import with_progress
from truepatch.methods.parts.pursuit import pursuit
from truepatch.oracle.engine.hooks.runs import Hook, block_hook, hooked_logits, recording, trace_hooked
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.residual_patcher import ResidualPatcher
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.oracle.engine.traces import Prompt
from truepatch.records.tracks.residual import residual_sites
from truepatch.tasks.builtin.countries import Fact
from truepatch.tasks.pair import Pair, TokenizedPair

K, ALPHA, NORM_TOLERANCE = 25, 1.0, 0.1
SETTINGS = {"k": K, "alpha": ALPHA, "norm_tolerance": NORM_TOLERANCE}
_STANDING = ("success", "rank", "margin", "ties")

Trial = dict[str, Any]
Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class _Swap:
    names: Trial
    pair: TokenizedPair
    """It has the source's prompt as corrupt, and the target's prompt and answer as clean."""
    source: int
    target: int
    """The tokens of the two countries."""

    def draw_control(self, norms: Float[Tensor, "vocab"], rng: np.random.Generator) -> int | None:
        return matched_control(norms, self.target, [self.source, self.pair.answer_id], rng)


def screen(model: Model, facts: Sequence[Fact]) -> list[dict[str, Any]]:
    """Return each fact, with the model's own answer and the reason, if any, for which it is `excluded`."""
    screened = []
    for fact in facts:
        top = int(hooked_logits(model.bridge, [model.tokenizer.encode(fact.prompt)], []).argmax())
        answer, concept = (model.tokenizer.token_of(text) for text in (fact.answer, f" {fact.country}"))
        excluded = None
        if answer is None or concept is None:
            excluded = "the answer or the country is not one token"
        elif top != answer:
            excluded = "its own answer is not the argmax"
        screened.append(
            {**asdict(fact), "argmax": model.tokenizer.backend.decode([top]), "excluded": excluded}
        )
    return screened


def run_trials(model: Model, lens: Any, kept: Sequence[Fact], seed: int) -> Columns:
    """Swap every ordered pair of facts with one function and different answers, at each layer of the lens."""
    swaps = _list_swaps(model, kept)
    pairs = [swap.pair for swap in swaps]
    patcher = ResidualPatcher(model, pairs, residual_sites(model.shape.n_layers, ["end"]))
    full = patcher.shift(patcher.values("clean") - patcher.values("corrupt"), standing)
    prompts = dict.fromkeys(pair.corrupt_ids for pair in pairs)
    streams = {prompt: trace_hooked(model.bridge, [prompt])[0].stream[-1] for prompt in prompts}
    rng, trials = np.random.default_rng(seed), []
    for layer in with_progress(lens.source_layers, "Coordinate swaps", "layers"):
        atoms = lens.lens_vector_dictionary(model.bridge, layer)
        norms = atoms.norm(dim=1)
        decompositions = _decompose({prompt: stream[layer] for prompt, stream in streams.items()}, atoms)
        for index, swap in enumerate(swaps):
            control, parts = swap.draw_control(norms, rng), decompositions[swap.pair.corrupt_ids]
            trials.append(
                {"layer": layer, **swap.names, **_patch_layer(model, lens, layer, swap, control, parts)}
                | _name_standing("before", full.unpatched[:, index])
                | _name_standing("full", full.shifted[:, layer, index])
            )
        lens.clear_device_cache()
    return _as_columns(trials)


def clamped_layers(lens: Any) -> list[int]:
    """Return the later two thirds of the lens's layers."""
    return list(lens.source_layers[-(-len(lens.source_layers) // 3) :] or lens.source_layers)


def run_clamped(model: Model, lens: Any, kept: Sequence[Fact], seed: int) -> Columns:
    """Swap the same pairs of facts by TransformerLens's `swap_hooks`. The control is matched in norm."""
    bridge, layers, rng = model.bridge, clamped_layers(lens), np.random.default_rng(seed)
    norms, trials = [], []
    for layer in layers:
        norms.append(lens.lens_vector_dictionary(bridge, layer).norm(dim=1))
        lens.clear_device_cache()
    mean_norms = torch.stack(norms).mean(0)

    @cache
    def unpatched(prompt: Prompt) -> dict[str, Tensor]:
        seen: dict[str, Tensor] = {}
        hooked_logits(bridge, [prompt], recording([*map(block_hook, layers)], seen))
        return seen

    for swap in with_progress(_list_swaps(model, kept), "Clamped swaps", "swaps"):
        prompt = swap.pair.corrupt_ids
        held = {"alpha": ALPHA, "positions": range(1, len(prompt)), "clamp_to": unpatched(prompt)}
        hooks = partial(lens.swap_hooks, bridge, swap.source, layers=layers, **held)
        control = swap.draw_control(mean_norms, rng)
        trials.append(swap.names | _run_arms(model, swap, swap.target, control, hooks))
    return _as_columns(trials)


def standing(prediction: Prediction, pairs: Sequence[TokenizedPair]) -> Float[Tensor, "4 *intervention pair"]:
    """Return whether the answer is the argmax, its rank, its margin over the best other, and its ties."""
    logits = prediction.logits()
    answers = torch.tensor([pair.answer_id for pair in pairs], device=logits.device).expand(logits.shape[:-1])
    answer_logit = logits.gather(-1, answers[..., None])
    margin = answer_logit[..., 0] - logits.scatter(-1, answers[..., None], -torch.inf).amax(-1)
    return torch.stack(
        [
            logits.argmax(-1) == answers,
            (logits > answer_logit).sum(-1) + 1,
            margin,
            (logits == answer_logit).sum(-1) - 1,
        ]
    )


def matched_control(
    norms: Float[Tensor, "vocab"], target: int, barred: list[int], rng: np.random.Generator
) -> int | None:
    """Draw a token whose atom's norm is within 10% of the target's."""
    near = np.flatnonzero(((norms - norms[target]).abs() <= NORM_TOLERANCE * norms[target]).cpu())
    candidates = np.setdiff1d(near, [target, *barred])
    return int(rng.choice(candidates)) if len(candidates) else None


def _list_swaps(model: Model, kept: Sequence[Fact]) -> list[_Swap]:
    swaps = []
    for source, target in permutations(kept, 2):
        if source.function == target.function and source.answer != target.answer:
            names = {"function": source.function, "source": source.country, "target": target.country}
            pair = Pair(
                clean=target.prompt, corrupt=source.prompt, answer=target.answer, distractor=source.answer
            )
            tokens = (model.tokenizer.encode(f"to {fact.country}")[-1] for fact in (source, target))
            swaps.append(_Swap(names, model.tokenizer.tokenize(pair), *tokens))
    if not swaps:
        raise TruepatchError("The model answers too few prompts for any swap. Choose a larger model.")
    return swaps


def _patch_layer(model: Model, lens: Any, layer: int, swap: _Swap, control: int | None, parts: Any) -> Trial:
    """Run both arms at one layer's last position, from the one decomposition `parts`."""
    known = {(layer, 0, len(swap.pair.corrupt_ids) - 1): parts}
    settings = {"layers": [layer], "positions": [-1], "decomposition_cache": known, "k": K, "alpha": ALPHA}
    hooks = partial(lens.coordinate_patch_hooks, model.bridge, swap.source, **settings)
    if control is None or swap.source not in parts.support:
        skipped = "no atom has the target's norm" if control is None else "the source is not active"
        return {"skipped": skipped} | _run_arms(model, swap, None, None, hooks)
    return {"skipped": None} | _run_arms(model, swap, swap.target, control, hooks)


def _run_arms(
    model: Model, swap: _Swap, target: int | None, control: int | None, hooks: Callable[[int], Sequence[Hook]]
) -> Trial:
    """Run the source's prompt under the hooks for each of the two tokens. None leaves that arm empty."""
    trial: Trial = {"control_token": control}
    for arm, token in (("real", target), ("control", control)):
        if token is None:
            trial |= dict.fromkeys(f"{arm}_{key}" for key in _STANDING)
            continue
        # The warnings are about the cost of a cache miss, and about atoms that are nearly parallel.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            logits = hooked_logits(model.bridge, [swap.pair.corrupt_ids], hooks(token))
        trial |= _name_standing(arm, standing(Prediction(logits, None), [swap.pair])[:, 0])
    return trial


def _decompose(values: Mapping[Prompt, Tensor], atoms: Tensor) -> dict[Prompt, Any]:
    """Make TransformerLens's own decompositions, among the atoms that it would pick from all."""
    found = {}
    shortlists = pursuit(torch.stack(list(values.values())).cpu(), atoms.cpu(), K)
    for (prompt, value), tokens in zip(values.items(), torch.tensor(shortlists), strict=True):
        parts = get_sparse_decomposition(value, atoms[tokens], K)
        found[prompt] = replace(
            parts, support=tokens[parts.support], selected_support=tokens[parts.selected_support]
        )
    return found


def _name_standing(arm: str, values: Float[Tensor, "4"]) -> Trial:
    success, rank, margin, ties = values.tolist()
    plain = (bool(success), int(rank), round(margin, 4), int(ties))
    return {f"{arm}_{key}": value for key, value in zip(_STANDING, plain, strict=True)}


def _as_columns(trials: Sequence[Trial]) -> Columns:
    return {key: [trial[key] for trial in trials] for key in trials[0]}
