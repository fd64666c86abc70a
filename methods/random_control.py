"""Control: scores drawn uniformly at random.

One random ranking's F has a standard deviation near 0.1, so the record is the mean of several draws. Where
sites are in the thousands, scores are whole numbers below 256, which take a quarter of the room.
"""

from truepatch import Claim, Subject, method, run_as_script


@method(
    name="random",
    family="control",
    tracks=("nodes", "edges", "residual", "neurons", "positions"),
    fidelity="original",
)
def random_control(subject: Subject, draws: int = 20) -> list[Claim]:
    noise = subject.rng.random((draws, len(subject.sites)))
    scores = noise.astype("float32") if len(subject.sites) < 1000 else (256 * noise).astype("uint8")
    return [Claim(scores=draw) for draw in scores]


if __name__ == "__main__":
    run_as_script(__file__)
