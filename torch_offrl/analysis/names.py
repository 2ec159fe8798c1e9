"""What a paper calls the learners and the problems."""

import re
from collections.abc import Mapping

FVI = "FVI is fitted value iteration."
DISPLAY_NAMES = {
    "default": "Pessimistic FVI (default)",
    "elliptical_auto": "Pessimistic FVI (elliptical)",
    "ensemble_auto": "Pessimistic FVI (ensemble)",
    "naive": "Naive FVI",
    "tabular": "Tabular FVI",
    "linear": "Linear FVI",
    "neural": "Neural FVI",
    "bcq": "BCQ",
    "cloning": "Behavior cloning",
    "cql": "CQL",
    "dqn": "DQN",
    "estimator": "Estimator",
    "external": "External",
    "iql": "IQL",
    "lspi": "LSPI",
    "model_based": "Model-based",
    "one_step": "One-step RL",
    "rebrac": "ReBRAC",
    "sac_n": "SAC-N",
    "shrunk_linear": "Shrunk linear",
    "spibb": "SPIBB",
    "td3_bc": "TD3+BC",
}
_GROUP = re.compile(r"\b(?:learner|penalty|instance|behavior|data)\.(?=\w+=)")


def display_name(method: str, own: Mapping[str, str]) -> str:
    """Of a sweep's `cql learner.weight=3`, or of an entrant, which may be `learner=cql`.

    Args:
        own: The names that users' learners gave themselves.
    """
    names = DISPLAY_NAMES | dict(own)
    learner, _, rest = method.removeprefix("learner=").partition(" ")
    if "=" in learner:  # it names only keys, so each case brings its own learner
        learner, rest = "FVI", method
    if learner not in names and "=" not in method:
        return method
    rest = re.sub(r"^(\w+) beta=auto\b", r"penalty=\1", rest)
    details = re.sub(r" (?=[\w.]+=)", ", ", re.sub("[()]", "", rest))
    details = in_words(re.sub(r"\bpenalty=(\w+)", r"\1 penalty", details))
    return names.get(learner, learner) + (f" ({details})" if details else "")


def in_words(text: str) -> str:
    """Without the groups before keys, and with spaces in names."""
    return _GROUP.sub("", text).replace("_", " ")
