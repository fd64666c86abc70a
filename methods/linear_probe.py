"""Linear probe: logistic regression on the class, beside the same probe on a control task.

    score(site) = max(0, accuracy − control accuracy)        direction(site) = the probe's weights

Both are fitted on the corrupt prompts of `train` and tested on those of `explain`. `penalty` is the L2
weight, by default CausalGym's for Pythia-70m.

Hewitt and Liang's control task gives each word type a fixed random class, which a probe can only memorise.
A site sees more than its own word, so a type is here the prompt up to the site's token. Where the class is
one of just two such types, the control is as easy as the task and the selectivity is 0. A negative
selectivity counts as 0, because scores are ranked by magnitude. Tables compare the probe with other
directions by its swaps alone, which are as in CausalGym.
"""

from collections import defaultdict

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression

from truepatch import Claim, Subject, method, run_as_script
from truepatch.methods.parts.classes import Classes, Examples, corrupt_classes, site_examples
from truepatch.tasks.alignment import last_tokens


@method(
    family="direction",
    citation="Alain and Bengio 2016, arXiv 1610.01644; Hewitt and Liang 2019, arXiv 1909.03368",
    tracks=("residual",),
    fidelity="adapted",
)
def linear_probe(subject: Subject, penalty: float = 1000.0) -> Claim:
    if penalty <= 0:
        raise ValueError("penalty must be positive")
    train, tests = subject.train, subject.values("corrupt").double().numpy()
    task = corrupt_classes(train), corrupt_classes(subject)
    class_of_type = defaultdict[tuple[int, ...], bool](lambda: subject.rng.random() < task[0].mean())

    def control(source: Subject, region: str) -> Classes:
        ends = [last_tokens(pair, "corrupt").get(region, 0) for pair in source.pairs]
        return np.array(
            [class_of_type[p.corrupt_ids[: end + 1]] for p, end in zip(source.pairs, ends, strict=True)]
        )

    directions = np.zeros(tests.shape[1:])
    accuracy, control_accuracy = np.full((2, len(subject.sites)), np.nan)
    for index, is_live, examples in site_examples(train):
        if not (is_tested := tests[:, index].any(-1)).any():
            continue
        region, test = str(subject.sites[index].region), tests[is_tested, index]
        probe = _fit(examples, task[0][is_live], penalty)
        directions[index], accuracy[index] = getattr(probe, "coef_", 0), probe.score(test, task[1][is_tested])
        probe = _fit(examples, control(train, region)[is_live], penalty)
        control_accuracy[index] = probe.score(test, control(subject, region)[is_tested])
    return Claim(
        scores=np.fmax(accuracy - control_accuracy, 0),
        directions=directions,
        site_diagnostics={"probe_accuracy": accuracy, "control_accuracy": control_accuracy},
    )


def _fit(examples: Examples, classes: Classes, penalty: float) -> LogisticRegression | DummyClassifier:
    is_constant = len(set(classes)) == 1
    probe = DummyClassifier() if is_constant else LogisticRegression(C=1 / penalty, max_iter=1000)
    return probe.fit(examples, classes)


if __name__ == "__main__":
    run_as_script(__file__)
