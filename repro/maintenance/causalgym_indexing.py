"""DAS under the indexing of CausalGym's code, which reads the source prompt at the base prompt's token index.

We read each region's own last token in either prompt. The two agree only if the prompts are equally long.
Run as a module, it prints the log odds-ratio both ways on `gss_subord`.
"""

from dataclasses import replace
from tempfile import TemporaryDirectory

from truepatch.methods.harness.discovery import find_method
from truepatch.pipeline.workspace import Workspace
from truepatch.records.tracks import RESIDUAL
from truepatch.tasks.catalog import Catalog
from truepatch.tasks.pair import TokenizedPair
from truepatch.tasks.splits import Splits

_PADDING = 0


def read_at_base_index(pair: TokenizedPair) -> TokenizedPair:
    """A source that is too short is padded on the right, as theirs is. With no labels there is no control."""
    return replace(
        pair,
        clean_ids=pair.clean_ids + (_PADDING,) * (len(pair.corrupt_ids) - len(pair.clean_ids)),
        token_regions=tuple(
            replace(region, clean=region.corrupt) if region.clean[1] > region.clean[0] else region
            for region in pair.token_regions
        ),
        labels=None,
    )


def log_odds_of_das(workspace: Workspace, splits: Splits) -> float:
    from truepatch.methods.harness.execution import execute_and_swap

    das, model = find_method("das"), workspace.model
    swaps = execute_and_swap(das, das.method.defaults, lambda: model, splits, 0, RESIDUAL).swaps
    assert swaps is not None
    return float(swaps.log_odds.mean(1).reshape(model.shape.n_layers, -1).max(1).mean())


if __name__ == "__main__":
    with TemporaryDirectory() as empty:
        pythia = Workspace("pythia-70m", None, empty)
        ours = pythia.stored_oracle(Catalog().find("gss_subord")[0], RESIDUAL).splits
        explain, heldout, train = (
            tuple(map(read_at_base_index, split)) for split in (ours.explain, ours.heldout, ours.train)
        )
        theirs = Splits(explain, heldout, train)
        print(f"at the base's index: {log_odds_of_das(pythia, theirs):.2f}", flush=True)
        print(f"by region: {log_odds_of_das(pythia, ours):.2f}")
