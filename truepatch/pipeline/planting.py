"""Making a planted model's folder: train, certify, and train on until the key holds."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import torch

from truepatch.base.errors import TruepatchError
from truepatch.base.storage import file_sha256, write_atomically
from truepatch.oracle.core.models import resolve_model
from truepatch.oracle.engine.loading import forget_model, load_model, quiet_transformers
from truepatch.oracle.planted.certificate import certify, find_flaw
from truepatch.oracle.planted.formula import Formula
from truepatch.oracle.planted.key import KEY_FILE, KEYS, WEIGHTS_FILE, Key
from truepatch.oracle.planted.training import Trainer
from truepatch.records.planted import SIZES, Size
from truepatch.tasks.builtin.planted import list_pairs
from truepatch.tasks.readers.pairs_file import as_row
from truepatch.tasks.splits import SPLITS

log = logging.getLogger(__name__)

ROUNDS = ((2200, 3e-3), (900, 1e-3), (1400, 1e-3), (2200, 1e-3))
"""The steps and the rate of each. A round is run only if the key does not yet hold."""
_HEADS = 8


def plant_model(folder: Path, seed: int, size: Size) -> Key:
    """Write the model, its pairs and its key into a folder that the caller clears up if this fails."""
    formula, done = Formula.draw(seed, SIZES[size], _HEADS), 0
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        trainer = Trainer(formula)
        for steps, rate in ROUNDS:
            trainer.train(steps, rate)
            done += steps
            with quiet_transformers():
                trainer.network.save(folder)
            certificate = certify(load_model(replace(resolve_model(folder), name="the new model")), formula)
            forget_model()
            if not (flaw := find_flaw(certificate)):
                break
            log.info("After %d steps, %s.", done, flaw)
        else:
            raise TruepatchError(f"No model was planted: after {done:,} steps, {flaw}. Try another --seed.")
    rows = (as_row(replace(pair, split=split)) for split in SPLITS for pair in list_pairs(split))
    write_atomically(folder / "pairs.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows).encode())
    fields = {name: getattr(formula, name) for name in ("sites", "decoys", "faint", "strengths")}
    fields |= {"seed": seed, "size": size, "steps": done, "certificate": certificate}
    return KEYS.write(fields | {"weights": file_sha256(folder / WEIGHTS_FILE)}, folder / KEY_FILE)
