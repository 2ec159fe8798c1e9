"""From a log to a policy, with the benchmark's own learners."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch_offrl.algorithms.base import Learner
from torch_offrl.algorithms.fits import Estimate
from torch_offrl.applied import encoding
from torch_offrl.applied.assembly import assemble
from torch_offrl.applied.candidates import ABOUT_A_SINGLE_ACTION, Candidate, Choice, Trained, choose
from torch_offrl.applied.evidence import as_evidence, balanced
from torch_offrl.applied.fit_options import FitOptions, method_for, option
from torch_offrl.applied.judge import Judge, NoVerdict, Watch
from torch_offrl.applied.policy import Policy
from torch_offrl.applied.policy_module import Recording, SingleAction
from torch_offrl.applied.privacy import without_lone_rows
from torch_offrl.applied.step_effects import step_notes
from torch_offrl.applied.verdict import Verdict
from torch_offrl.benchmark.runner import Device, choose_device
from torch_offrl.determinism import deterministic
from torch_offrl.errors import Caution, InputError
from torch_offrl.logs.columns import Columns
from torch_offrl.logs.formats import TableSource
from torch_offrl.logs.reading import Log, read_log
from torch_offrl.penalties.base import Penalty
from torch_offrl.tensors import moved


def fit(
    log: TableSource,
    *,
    learner: Learner | str | None = None,
    penalty: Penalty | str | None = None,
    horizon: int | None = None,
    discount: float | None = None,
    reward_range: tuple[float, float] | None = None,
    action_range: tuple[float, float] | tuple[list[float], list[float]] | None = None,
    columns: Mapping[str, Any] | None = None,
    terminal_states: Sequence[Any] | None = None,
    seed: int = 0,
    device: Device = "cpu",
    verdict: bool = True,
) -> Policy:
    """Learn a pessimistic policy from a file, a Minari dataset, a DataFrame or a dict of arrays.

    Args:
        learner, penalty: The settings, or a name that the command takes, such as "cloning".
        action_range: The bounds of continuous actions, as two numbers or two lists. By default
            the log's.
    """
    settings = FitOptions(
        learner=option("learner", learner),
        penalty=option("penalty", penalty),
        horizon=horizon,
        discount=discount,
        reward_range=reward_range,
        action_range=action_range,
        seed=seed,
        verdict=verdict,
    )
    named = Columns.of(columns, terminal_states)
    wants_labels = settings.learner and settings.learner.wants_labels()
    read = read_log(log, named, vectors=False if wants_labels else None)
    fitting = Fitting(read, named, settings, device)
    policy = fitting.run().policy
    for caution in fitting.cautions:
        warnings.warn(str(caution), stacklevel=2)
    return policy


@dataclass(frozen=True)
class Fitted:
    policy: Policy
    trained: Trained
    choice: Choice


class Fitting:
    """Making one settles and checks the settings; `run` does the work.

    Attributes:
        notes: What was understood and assumed, as lines for people.
        cautions: Those of them that the user should act on.
        later_notes: Those of them that `run` added.
    """

    def __init__(self, log: Log, columns: Columns, settings: FitOptions, device: Device) -> None:
        self.log, self.columns, self.settings = log, columns, settings
        low, high = _reward_range(log, settings.reward_range)
        problem, assumed = encoding.log_problem(
            log, settings.horizon, settings.discount, (low, high), settings.action_range
        )
        self.problem = problem
        self.learner, self.penalty = learner, penalty = method_for(settings, log, problem)
        self.pooled = learner.pools(problem)
        kept_steps = 0 if log.has_vectors else problem.horizon or 1
        self.device, fits = choose_device(device), learner.fit_count(problem, penalty)
        encoding.require_room(problem, learner, fits, kept_steps, self.device)
        self.sample, on_weights = as_evidence(log)
        learned_from, is_network = balanced(self.sample), learner.uses_networks(problem)
        has_covariance = not is_network or penalty.reads_width or penalty.is_users
        if log.has_vectors and learner.takes_penalty and has_covariance:
            learned_from, on_privacy = without_lone_rows(learned_from)
            assumed += on_privacy
        data = encoding.log_data(learned_from, problem, settings.seed, self.pooled)
        self.data = moved(data, self.device)

        if not settings.reward_range:
            assumed.append(
                f"the lower bound assumes that no reward can be below {low:g}; "
                "if one can, set reward_range"
            )
        assumed += [*on_weights, *step_notes(log, problem.horizon, self.pooled)]
        horizon = problem.horizon
        timing = f"horizon: {horizon}" if horizon else f"discount: {problem.discount:g}"
        self.notes = [
            *log.describe(),
            f"{timing}; reward range: {low:g} to {high:g}",
            f"learner: {learner.name}" + f"; penalty: {penalty.name}" * learner.takes_penalty,
            *["note: with no learner named, simpler policies are tried too"] * settings.chooses,
            *(f"note: {note}" for note in assumed),
        ]
        self.cautions = [note for note in (*log.notes, *assumed) if isinstance(note, Caution)]
        self.later_notes: list[str] = []

    def run(self, watch: Watch = lambda estimates, _: estimates) -> Fitted:
        """Train, choose, judge, bound and pack."""
        with deterministic(self.device):
            return self._run(watch)

    def _run(self, watch: Watch) -> Fitted:
        trained, choice = self._train(self.learner, self.penalty, watch), Choice()
        verdict, bound = None, self.problem.possible_values()[0]
        try:
            if self.settings.verdict or self.settings.chooses:
                judge, taken, choice = self._judged(trained, watch)
                trained = taken.trained
            if self.settings.verdict:
                verdict = judge.verdict(taken.value, taken.among)
                if isinstance(trained.rule, SingleAction):
                    verdict = verdict.model_copy(update={"about": ABOUT_A_SINGLE_ACTION})
                bound = judge.lower_bound(taken.value, taken.among)
                del judge  # its models of a long log are large, and packing needs room too
        except NoVerdict as reason:
            verdict = Verdict(reasons=[str(reason)]) if self.settings.verdict else None
        self._note(trained, choice)
        estimates = trained.history["estimate"]
        policy = assemble(
            trained.rule,
            self.log,
            self.columns,
            self.data,
            trained.learner,
            trained.penalty,
            beta=trained.beta,
            estimate=estimates[-1] if estimates else None,
            lower_bound=bound,
            verdict=verdict,
            notes=self.notes,
            chosen=choice.name,
        )
        return Fitted(policy, trained, choice)

    def _judged(self, usual: Trained, watch: Watch) -> tuple[Judge, Candidate, Choice]:
        is_vouched_for = bool(getattr(self.learner, "pool_steps", None))
        seed = self.settings.seed
        judge = Judge.of_halves(self.sample, self.problem, self.pooled, seed, is_vouched_for)

        def judged(name: str, trained: Trained) -> Candidate:
            learner, penalty, rule, beta, _ = trained
            value = judge.learned(rule, learner, penalty, beta, self.data, watch)
            return Candidate(name, trained, value)

        def learn(name: str, learner: Learner) -> Candidate:
            return judged(name, self._train(learner, learner.penalty_for(None), watch))

        taken = judged("a table of cases" if self.learner.is_table else "a neural network", usual)
        return judge, *(choose(judge, taken, learn) if self.settings.chooses else (taken, Choice()))

    def _note(self, trained: Trained, choice: Choice) -> None:
        if trained.learner.takes_penalty:
            chosen = ", chosen from the log" * ("auto" in trained.penalty.betas)
            self.later_notes.append(f"beta: {trained.beta:.4g}{chosen}")
        if choice.keeps_today:
            caution = Caution(
                "the best policy that was learned is worse than the logger, so the saved one "
                f"copies the logger; learner={self.learner.name} saves a learned one"
            )
            self.cautions.append(caution)
            self.later_notes.append(f"warning: {caution}")
        elif len(choice.values) > 1:
            tried = ", ".join(f"{name} {value:.4g}" for name, value in choice.values.items())
            self.later_notes += [
                f"held-out values: {tried}",
                f"policy: {choice.name}, the simplest that does about as well as the best",
            ]
        self.notes += self.later_notes

    def _train(self, learner: Learner, penalty: Penalty, watch: Watch) -> Trained:
        # A copy, so that the matrices which a fit makes of the rows are freed with it.
        problem, fit = self.data.problem, learner.begin_fit(replace(self.data), penalty)
        starts = self.data.starts()[0][0]
        recording = Recording(problem, f"learner={learner.name}")
        history: dict[str, list[float]] = {"estimate": [], "loss": []}

        def note(estimate: Estimate) -> None:
            if estimate.has_values:
                believed = estimate.values[0, 0][starts > 0] @ starts[starts > 0]
                history["estimate"].append(float(believed))
            if (loss := fit.columns().get("loss")) is not None:
                history["loss"].append(float(loss))

        for draft in () if problem.horizon else fit.drafts():
            note(draft.estimate(0))
        converged = True
        for estimate in watch(fit, fit.length):
            note(estimate)
            if problem.horizon:  # a fit's rule holds for its latest step only
                recording.add(fit.rule(), estimate.step)
                converged &= bool(estimate.converged)
        if not (converged and estimate.converged):
            raise InputError(
                "the fit did not converge, so there is no policy; try a lower discount, "
                "a higher learner.ridge or learner.max_iterations, or learner.clip=true"
            )
        if not problem.horizon:
            recording.add(fit.rule(), 0)
        beta = float(fit.betas.nan_to_num(0))
        return Trained(learner, penalty, recording.rule().cpu(), beta, history)


def _reward_range(log: Log, given: tuple[float, float] | None) -> tuple[float, float]:
    low, high = given or (float(log.reward.min()), float(log.reward.max()))
    slack = 1e-6 * max(abs(low), abs(high))
    if (outside := (log.reward < low - slack) | (log.reward > high + slack)).any():
        row = int(outside.argmax())
        log.places.fail(row, f"reward {log.reward[row]:g} is outside reward_range")
    return low, high
