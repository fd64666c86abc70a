"""The causal-swap benchmark for the Jacobian lens, as proposed for TransformerLens.

A trial takes a prompt about one country and, at one layer's last position, moves that country's lens
coordinate to another's. It succeeds if the other country's answer becomes the most likely token. The control
moves the same coordinate to a random token of about the same atom norm, and the full swap takes the whole
vector from the other country's prompt.

The paper's own intervention is the *clamped* swap: it exchanges the two countries' coordinates at every
position, and holds them so through a band of layers. It needs no decomposition, so no trial is skipped.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import permutations
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from transformer_lens.tools.analysis.jacobian_lens_decomposition import get_sparse_decomposition

from truepatch.base.errors import TruepatchError
from truepatch.base.progress import progress_bar
from truepatch.methods.parts.pursuit import pursuit
from truepatch.oracle.engine.hooks.residual import trace_hooked
from truepatch.oracle.engine.hooks.runs import Hook, block_hook, hooked_logits, recording
from truepatch.oracle.engine.model import Model
from truepatch.oracle.engine.residual_patcher import ResidualPatcher
from truepatch.oracle.engine.shared.prediction import Prediction
from truepatch.oracle.engine.traces import Prompt
from truepatch.records.tracks.residual import residual_sites
from truepatch.tasks.builtin.countries import Fact
from truepatch.tasks.pair import Pair, TokenizedPair

K, ALPHA, NORM_TOLERANCE = 25, 1.0, 0.1
_STANDING = ("success", "rank", "margin", "ties")

Trial = dict[str, Any]


@dataclass(frozen=True)
class _Swap:
    """`pair` has the source's prompt as corrupt, and the target's prompt and answer as clean."""

    source: Fact
    target: Fact
    pair: TokenizedPair


def screen(model: Model, facts: Sequence[Fact]) -> list[dict[str, Any]]:
    """Each fact, with the model's own answer and the reason, if any, for which it is `excluded`."""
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


def run_trials(model: Model, lens: Any, kept: Sequence[Fact], seed: int) -> list[Trial]:
    """Every ordered pair of facts with one function and different answers, at every layer of the lens."""
    swaps = _swaps(model, kept)
    before, full = _full_swaps(model, [swap.pair for swap in swaps])
    prompts = dict.fromkeys(swap.pair.corrupt_ids for swap in swaps)
    values = {prompt: trace_hooked(model.bridge, [prompt])[0].stream[-1] for prompt in prompts}
    rng, trials = np.random.default_rng(seed), []
    with progress_bar("Coordinate swaps", len(lens.source_layers) * len(swaps)) as bar:
        for layer in lens.source_layers:
            for index, (swap, arms) in enumerate(
                zip(swaps, _lens_swaps(model, lens, layer, swaps, values, rng), strict=True)
            ):
                trials.append(
                    {"layer": layer, **_where(swap), **arms}
                    | _named("before", before[:, index])
                    | _named("full", full[:, layer, index])
                )
                bar.update()
            lens.clear_device_cache()
    return trials


def clamped_layers(lens: Any) -> list[int]:
    """The later two thirds of those that the lens has."""
    return list(lens.source_layers[-(-len(lens.source_layers) // 3) :] or lens.source_layers)


def run_clamped(model: Model, lens: Any, kept: Sequence[Fact], seed: int) -> list[Trial]:
    """The same pairs of facts under TransformerLens's `swap_hooks`. The control is matched in norm."""
    bridge, layers, rng = model.bridge, clamped_layers(lens), np.random.default_rng(seed)
    swaps, norms, trials = _swaps(model, kept), [], []
    for layer in layers:
        norms.append(lens.lens_vector_dictionary(bridge, layer).norm(dim=1))
        lens.clear_device_cache()
    mean_norms = torch.stack(norms).mean(0)

    @cache
    def unpatched(prompt: Prompt) -> dict[str, Tensor]:
        seen: dict[str, Tensor] = {}
        hooked_logits(bridge, [prompt], recording([*map(block_hook, layers)], seen))
        return seen

    with progress_bar("Clamped swaps", len(swaps)) as bar, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about atoms that are nearly parallel
        for swap in swaps:
            prompt, (source, target) = swap.pair.corrupt_ids, _concepts(model, swap)
            barred = [source, swap.pair.answer_id]
            control = matched_control(mean_norms, target, barred, rng)
            trial = _where(swap) | {"control_token": control}
            held = {"alpha": ALPHA, "positions": range(1, len(prompt)), "clamp_to": unpatched(prompt)}
            for arm, token in (("real", target), ("control", control)):
                if token is None:
                    trial |= _named(arm, None)
                    continue
                hooks = lens.swap_hooks(bridge, source, token, layers, **held)
                trial |= _named(arm, _standing_under(bridge, swap, hooks))
            trials.append(trial)
            bar.update()
    return trials


def _swaps(model: Model, kept: Sequence[Fact]) -> list[_Swap]:
    swaps = [
        _Swap(source, target, _pair(model, source, target))
        for source, target in permutations(kept, 2)
        if source.function == target.function and source.answer != target.answer
    ]
    if not swaps:
        raise TruepatchError("The model answers too few prompts for any swap. Choose a larger model.")
    return swaps


def _standing_under(bridge: Any, swap: _Swap, hooks: Sequence[Hook]) -> Float[Tensor, "4"]:
    logits = hooked_logits(bridge, [swap.pair.corrupt_ids], hooks)
    return standing(Prediction(logits, None), [swap.pair])[:, 0]


def _where(swap: _Swap) -> Trial:
    return {"function": swap.source.function, "source": swap.source.country, "target": swap.target.country}


def _concepts(model: Model, swap: _Swap) -> list[int]:
    """The tokens of its source and its target."""
    return [model.tokenizer.encode(f"to {fact.country}")[-1] for fact in (swap.source, swap.target)]


def standing(prediction: Prediction, pairs: Sequence[TokenizedPair]) -> Float[Tensor, "4 *intervention pair"]:
    """Whether the answer is the argmax, its rank, its margin over the best other token, and its ties."""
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
    """A random token whose atom's norm is within 10% of the target's."""
    near = np.flatnonzero(((norms - norms[target]).abs() <= NORM_TOLERANCE * norms[target]).cpu())
    candidates = np.setdiff1d(near, [target, *barred])
    return int(rng.choice(candidates)) if len(candidates) else None


def _pair(model: Model, source: Fact, target: Fact) -> TokenizedPair:
    return model.tokenizer.tokenize(
        Pair(clean=target.prompt, corrupt=source.prompt, answer=target.answer, distractor=source.answer)
    )


def _full_swaps(model: Model, pairs: Sequence[TokenizedPair]) -> tuple[Tensor, Tensor]:
    """Standings unpatched [4, pair], and with each layer's last position swapped [4, layer, pair]."""
    patcher = ResidualPatcher(model, pairs, residual_sites(model.shape.n_layers, ["end"]))
    result = patcher.shift(patcher.values("clean") - patcher.values("corrupt"), standing)
    return result.unpatched, result.shifted


def _lens_swaps(
    model: Model,
    lens: Any,
    layer: int,
    swaps: Sequence[_Swap],
    values: Mapping[Prompt, Tensor],
    rng: np.random.Generator,
) -> Iterator[Trial]:
    bridge, atoms = model.bridge, lens.lens_vector_dictionary(model.bridge, layer)
    norms = atoms.norm(dim=1)
    decompositions = _decompositions({prompt: streams[layer] for prompt, streams in values.items()}, atoms)
    for swap in swaps:
        prompt = swap.pair.corrupt_ids
        source, target = _concepts(model, swap)
        control = matched_control(norms, target, [source, swap.pair.answer_id], rng)
        if source not in decompositions[prompt].support or control is None:
            skipped = "no atom has the target's norm" if control is None else "the source is not active"
            yield {"skipped": skipped, "control_token": None} | _named("real", None) | _named("control", None)
            continue
        trial: Trial = {"skipped": None, "control_token": control}
        shared = {(layer, 0, len(prompt) - 1): decompositions[prompt]}
        for arm, token in (("real", target), ("control", control)):
            with warnings.catch_warnings():
                # They are about the cost of a cache miss, and about atoms that are nearly parallel.
                warnings.simplefilter("ignore", UserWarning)
                hooks = lens.coordinate_patch_hooks(
                    bridge,
                    source,
                    token,
                    [layer],
                    positions=[-1],
                    decomposition_cache=shared,
                    k=K,
                    alpha=ALPHA,
                )
                trial |= _named(arm, _standing_under(bridge, swap, hooks))
        yield trial


def _decompositions(values: Mapping[Prompt, Tensor], atoms: Tensor) -> dict[Prompt, Any]:
    """TransformerLens's own, made among the atoms that it would pick from the whole dictionary."""
    found = {}
    shortlists = pursuit(torch.stack(list(values.values())).cpu(), atoms.cpu(), K)
    for (prompt, value), tokens in zip(values.items(), torch.tensor(shortlists), strict=True):
        parts = get_sparse_decomposition(value, atoms[tokens], K)
        found[prompt] = replace(
            parts, support=tokens[parts.support], selected_support=tokens[parts.selected_support]
        )
    return found


def _named(arm: str, values: Tensor | None) -> Trial:
    if values is None:
        return {f"{arm}_{key}": None for key in _STANDING}
    success, rank, margin, ties = values.tolist()
    plain = (bool(success), int(rank), round(margin, 4), int(ties))
    return {f"{arm}_{key}": value for key, value in zip(_STANDING, plain, strict=True)}
