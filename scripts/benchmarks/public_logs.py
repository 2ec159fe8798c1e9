"""`fit` and `evaluate` on public data. It is no part of this project; put it in `--folder`.

hillstrom    hillstrom.csv: Kevin Hillstrom's e-mail trial, as in W-Tran/uplift-modelling
warfarin     warfarin.csv: the IWPC's patients, by PharmGKB, as in junjiedong/warfarin-bandit
open_bandit  obd/: by ZOZO, Inc. (Saito, Aihara, Matsutani and Narita), in st-tech/zr-obp
digits       The UCI handwritten digits (Alpaydin and Kaynak), which scikit-learn holds

It needs scikit-learn. With `pip install --no-deps obp==0.4.1` and seaborn, `open_bandit` also sets
our estimators beside those of Open Bandit Pipeline. Each result is a line of the file `--out`, and
runs that are already there are skipped.
"""

import argparse
import json
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import torch_offrl as offrl

USER = [f"user_feature_{number}" for number in range(4)]
CLICKS = {"state": [*USER, "position"], "action": "item_id", "reward": "click"}
CLICKS["propensity"] = "propensity_score"


def hillstrom(folder, seed):
    """Learn on half of the trial, and value the policy on the other half by its matching rows."""
    table = pd.read_csv(folder / "hillstrom.csv").assign(propensity=1 / 3)
    is_logged = np.random.default_rng(seed).permutation(len(table)) % 2 == 0
    log, rest = table[is_logged], table[~is_logged]
    for outcome in ("visit", "spend"):
        columns = {"state": list(table)[:8], "action": "segment", "reward": outcome}
        policy = offrl.fit(log, columns=columns, seed=seed)
        matches = policy.predict(rest[columns["state"]])["action"].to_numpy() == rest["segment"]
        earned, today = rest[outcome][matches].mean(), rest[outcome].mean()
        best = rest[outcome][rest["segment"] == "Mens E-Mail"].mean()
        # The textbook's interval is that of the best e-mail's mean less the mean of all three.
        arms = log.groupby("segment")[outcome]
        contrast = (arms.size().index == "Mens E-Mail") - arms.size() / len(log)
        textbook = 2 * 1.96 * (contrast**2 * arms.sem() ** 2).sum() ** 0.5
        verdict = policy.verdict
        yield {
            "case": outcome,
            "policy": policy.description.settings.get("chosen"),
            "verdict": verdict.verdict,
            "better": verdict.verdict == "better",
            "gain": earned - today,
            "best e-mail's gain": best - today,
            "width / textbook": (verdict.gain_high - verdict.gain_low) / textbook,
        }


def warfarin(folder, seed):
    """A random one of three doses pays 1 if it is the patient's. A third of them are held out."""
    from sklearn.linear_model import RidgeCV

    table = pd.read_csv(folder / "warfarin.csv").dropna(subset="Therapeutic Dose of Warfarin")
    weekly = table["Therapeutic Dose of Warfarin"].to_numpy()
    right = (weekly >= 21).astype(int) + (weekly > 49)
    states = pd.DataFrame(
        {
            "decade": table["Age"].str[0].astype(float),
            "height": table["Height (cm)"],
            "weight": table["Weight (kg)"],
            "sex": table["Gender"],
            "race": table["Race"],
            "amiodarone": table["Amiodarone (Cordarone)"],
            "cyp2c9": table["Cyp2C9 genotypes"],
            "vkorc1": table["VKORC1 -1639 consensus"],
        }
    ).reset_index(drop=True)
    rng = np.random.default_rng(seed)
    is_logged, dose = rng.permutation(len(states)) % 3 > 0, rng.integers(3, size=len(states))
    log = states.assign(action=dose, reward=1.0 * (dose == right), propensity=1 / 3)
    policy = offrl.fit(log[is_logged], columns={"state": list(states)}, seed=seed)

    numbers = states.select_dtypes("number")
    x = states.assign(**((numbers - numbers.mean()) / numbers.std()).fillna(0))
    x, ridge = pd.get_dummies(x, dummy_na=True).to_numpy(float), RidgeCV(np.logspace(-1, 4, 11))
    tried = (is_logged & (dose == action) for action in range(3))
    q = [ridge.fit(x[rows], log["reward"][rows]).predict(x) for rows in tried]
    yield {
        "case": "warfarin",
        "policy": policy.description.settings.get("chosen"),
        "verdict": policy.verdict.verdict,
        "right": (policy.predict(states)["action"] == right)[~is_logged].mean(),
        "ridge": (np.argmax(q, 0) == right)[~is_logged].mean(),
        "one dose": (right == 1)[~is_logged].mean(),
    }


def digits(folder, seed):
    """A random guess at an image's digit pays 1 if it is right. No propensities are logged."""
    from sklearn.datasets import load_digits

    (images, labels), rng = load_digits(return_X_y=True), np.random.default_rng(seed)
    states = pd.DataFrame(images / 16).add_prefix("state_")

    def log(pool, rows):
        shown, guess = rng.choice(pool, rows), rng.integers(10, size=rows)
        return states.iloc[shown].assign(action=guess, reward=1.0 * (guess == labels[shown]))

    seen, unseen = np.array_split(rng.permutation(len(labels)), 2)
    policy = offrl.fit(log(seen, 5000).reset_index(drop=True), seed=seed)
    is_right, verdict = policy.predict(states)["action"].to_numpy() == labels, policy.verdict
    found = [offrl.evaluate(policy, log(unseen, 5000).reset_index(drop=True)) for _ in range(20)]
    yield {
        "case": "digits",
        "policy": policy.description.settings.get("chosen"),
        "right": (seen_right := is_right[seen].mean()),
        "fit holds it": verdict.policy_low <= seen_right <= verdict.policy_high,
        "right on new images": (truth := is_right[unseen].mean()),
        "evaluate holds it": np.mean([each.low <= truth <= each.high for each in found]),
    }


def open_bandit(folder, seed):
    """Thompson sampling's log judges the uniform policy, whose own log shows its click rate."""
    for path in sorted((folder / "obd/bts").glob("*/")):
        thompson, uniform = (
            pd.read_csv(folder / f"obd/{logger}/{path.name}/{path.name}.csv")[
                [*CLICKS["state"], "item_id", "click", "propensity_score"]
            ]
            for logger in ("bts", "random")
        )
        found = offrl.evaluate("uniform", thompson, columns=CLICKS)
        yield {
            "case": path.name,
            **{name: getattr(found, name) for name in ("estimate", "low", "high")},
            "click rate": uniform["click"].mean(),
            "a fitted policy": offrl.fit(thompson, columns=CLICKS, seed=seed).verdict.verdict,
        }
        if find_spec("obp"):
            beside_the_peer(thompson)


def beside_the_peer(log):
    """With the position as the state, both use the same Q: each pair's mean click."""
    from obp import ope

    items, action = np.unique(log["item_id"], return_inverse=True)
    position, reward = log["position"].to_numpy() - 1, log["click"].to_numpy()
    q = log.pivot_table("click", "item_id", "position")
    q = q.fillna(log.groupby("position")["click"].mean()).to_numpy()
    given = {
        "reward": reward,
        "action": action,
        "position": position,
        "pscore": log["propensity_score"].to_numpy(),
        "action_dist": np.full((len(log), *q.shape), 1 / len(items)),
        "estimated_rewards_by_reg_model": np.tile(q, (len(log), 1, 1)),
    }
    peers = {
        "importance_sampling": ope.SelfNormalizedInverseProbabilityWeighting,
        "fitted_q": ope.DirectMethod,
        "doubly_robust": ope.SelfNormalizedDoublyRobust,
        "marginalized": ope.SelfNormalizedDoublyRobust,
    }
    for name, peer in peers.items():
        ours = offrl.evaluate(
            "uniform", log, columns=CLICKS | {"state": "position"}, estimator=name
        )
        theirs = peer().estimate_policy_value(**given)
        print(f"  {name} {ours.estimate:.8f}, {peer.__name__} {theirs:.8f}")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (hillstrom, warfarin, open_bandit, digits)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", choices=checks)
    parser.add_argument("--folder", type=Path, default=Path())
    parser.add_argument("--seed", type=int, default=15000, help="the first")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("public_logs.jsonl"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    seeds = range(options.seed, options.seed + options.runs)
    options.out.touch()

    def stored():
        runs = map(json.loads, options.out.read_text().splitlines())
        return {run["seed"]: run["rows"] for run in runs if run["data"] == options.data}

    for seed in seeds:
        if seed not in stored():
            rows = list(checks[options.data](options.folder, seed))
            run = {"data": options.data, "seed": seed, "rows": rows}
            with options.out.open("a") as file:
                print(json.dumps(run, default=np.generic.item), file=file)
    results = pd.DataFrame({"seed": seed} | row for seed in seeds for row in stored()[seed])
    means = results.drop(columns="seed").groupby("case").mean(numeric_only=True)
    print(results.to_string(), means.to_string(), sep="\n")
