"""VIPER: distil a policy into a decision tree. A language model's prompt has no policy, so it is skipped."""

from truepatch import Claim, Skip, Subject, method, run_as_script


@method(
    family="surrogate", citation="Bastani, Pu and Solar-Lezama 2018, arXiv 1805.08328", fidelity="published"
)
def viper(subject: Subject) -> Claim:
    raise Skip("it needs a policy, with Q-values and an environment to act in")


if __name__ == "__main__":
    run_as_script(__file__)
