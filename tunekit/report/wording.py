"""What a search has shown, in the words that the terminal, the report and MLflow all use."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from tunekit.contract import FINDINGS, is_own_code
from tunekit.ledger.events import EXACT_FIT, Confirmed, NextStep, Outcome
from tunekit.ledger.folder import SearchFolder
from tunekit.ledger.state import SearchState
from tunekit.ledger.trial import Trial
from tunekit.plurals import counted, plural
from tunekit.report.formatting import TrialSummary, count_states, format_score, format_scores
from tunekit.spec.durations import format_duration

_MAX_NAMED_TRIALS = 20
_EXPORTED_CHECKPOINTS = ("checkpoint", "checkpoint.pt")
_BUDGET_FACTOR, _RESTART_SECONDS = 1.25, 30
"""The margins in the budget that is suggested for the training that a winner lacks."""


def status(state: SearchState, running: bool) -> Outcome | Literal["running"]:
    """Return a search's status. One that neither runs nor was closed counts as interrupted."""
    if state.closed:
        return state.closed.outcome
    return "running" if running else "interrupted"


def read_findings(folder: SearchFolder, state: SearchState) -> dict[str, str]:
    """Return what the winner's export has to tell, by heading."""
    text = folder.read(folder.winner / FINDINGS) if state.delivery() else None
    return json.loads(text or "{}")


def describe_no_learning(state: SearchState) -> str | None:
    """Return a sentence if the best score is zero, or what guessing would give."""
    winner, goal, guesses = state.winner(), state.goal, state.opened.guesses
    if winner is None or winner.best is None or state.closed is None:
        return None
    if goal.mode == "max" and not any(trial.value for trial in state.trials):
        return f"Every trial's {goal.metric} is 0"
    scores = winner.best.metrics
    metric = next(
        (name for name in [goal.metric, *guesses] if name in guesses and name in scores), ""
    )
    if not metric or scores[metric] > guesses[metric][1]:
        return None
    score, guessed = scores[metric], guesses[metric][0]
    how = "no better" if round(score, 6) <= round(guessed, 6) else "not clearly better"
    return (
        f"The best {metric}, {format_score(score)}, is {how} than the {format_score(guessed)} of "
        "always giving one answer, such as the commonest class"
    )


def advise_on_no_learning(state: SearchState) -> str:
    """Return what to do about the finding of `describe_no_learning`."""
    if is_own_code(state.opened.spec["task"]):
        return "See whether the code computes the metric rightly; `tunekit check` runs one epoch."
    return (
        "The labels may have been misread: `tunekit check` with the same spec says what was read "
        "as what, and saves a contact sheet with the labels drawn on."
    )


def describe_confirmation(confirmed: Confirmed, metric: str) -> str:
    """Return the winner's mean on fresh seeds, with its interval and the trials that fell out."""
    low, high = map(format_score, confirmed.interval)
    mean = f"{metric} {format_score(confirmed.mean)}"
    count = len(confirmed.candidates)
    out = "".join(f"; trial {number} failed on one, and is out" for number in confirmed.failed)
    out += "".join(
        f"; trial {number} missed the constraints on most" for number in confirmed.missed
    )
    if confirmed.interval[0] == confirmed.interval[1]:
        return f"{mean} on each of {len(confirmed.seeds)} fresh seeds, so they changed nothing{out}"
    among = f", the best of {count} candidates" if count > 1 else ""
    return f"{mean} over {len(confirmed.seeds)} fresh seeds (95%: {low} to {high}){among}{out}"


def name_defaults(have_changed: bool) -> str:
    """Return what to call the baseline's configuration, which new defaults do not replace."""
    return "original defaults" if have_changed else "defaults"


def describe_gain(confirmed: Confirmed, metric: str, defaults: str) -> str:
    """Return how the winner compares on fresh seeds with the baseline, which has the `defaults`."""
    if confirmed.gain_interval is None:
        return "failed, so there is no gain to measure"
    if confirmed.number == 0:
        rivals = "no trial that ran on all of them" if confirmed.failed else "no trial"
        if confirmed.missed:
            rivals += " within the constraints"
        return f"on fresh seeds, {rivals} beat the {defaults}"
    mean = next(candidate.mean for candidate in confirmed.candidates if candidate.number == 0)
    low, high = map(format_score, confirmed.gain_interval)
    gain = format_score(confirmed.gain)
    comparison = f"is better by {gain}"
    if confirmed.gain is not None and confirmed.gain < 0:
        comparison = f"meets the constraints, unlike the {defaults}, for a gain of {gain}"
    text = f"{metric} {format_score(mean)}: the winner {comparison} (95%: {low} to {high})"
    return text + (", which is within the noise" if confirmed.within_noise else "")


def describe_baseline(trial: TrialSummary, metric: str, epochs: int) -> str:
    """Return the baseline's score on the search's own seed, with what limits a comparison."""
    if trial.value is None:
        return f"failed: {trial.error}" if trial.error else "has no score"
    text = f"{metric} {format_score(trial.value)}"
    if trial.state != "complete":
        text += f" after only {trial.epochs} of {epochs} epochs"
    if not trial.meets_constraints:
        text += ", but it misses the constraints"
    return text


def describe_unconfirmed(reason: str | None) -> str:
    """Return the warning for a winner that was not confirmed, with the reason if there is one."""
    if reason == EXACT_FIT:
        return reason
    text = "one seed each, so partly luck"
    return f"{text}: {reason}" if reason else text


def describe_test_uses(count: int) -> str:
    """Return how often the test split has been scored, with a warning if that is not once."""
    if count == 1:
        return "this search has used the test split once"
    return (
        f"the test split has been used at least {count} times, so it flatters any choice made by it"
    )


def describe_unfinished(state: SearchState) -> str | None:
    """Return what the winner of a finished search lacks, or None if its trial ran to its end."""
    winner, timings = state.winner(), state.timings
    is_over = state.closed is not None and state.closed.outcome == "finished"
    if winner is None or winner.state == "complete" or not is_over:
        return None
    if state.opened.is_class:
        steps = "folds" if state.opened.by_folds else "epochs"
        text = f"the winner had only {winner.epochs} of its {timings.length(winner)} {steps}"
    else:
        text = f"the winner was stopped after {counted(winner.epochs, 'report')}, before its end"
    if winner.timed_out:
        return f"{text}, since it used up search.trial_timeout"
    if needed := budget_to_finish(state, winner):
        return f"{text}; a search.time of about {format_duration(needed)} would finish it"
    return text


def budget_to_finish(state: SearchState, trial: Trial) -> int | None:
    """Return the seconds of `search.time` that would finish `trial`, if it lacks only time."""
    if not state.opened.spec["search"].get("time") or trial.state == "complete":
        return None
    if trial.timed_out or trial.pruned_by_scheduler:
        return None
    remaining = state.timings.remaining(trial)
    return math.ceil(state.latest.elapsed + remaining * _BUDGET_FACTOR + _RESTART_SECONDS)


def describe_untuned(trials: Sequence[TrialSummary], winner: int, metric: str) -> str | None:
    """Return the score of the winner's model before it was tuned, if a search has had stages.

    Their baseline is a quick stand-in, so a gain over it says little about the tuning.
    """

    def model_of(trial: TrialSummary) -> list[Any]:
        return [trial.params.get(key) for key in ("backbone", "image_size", "samples", "freeze")]

    first = next(each for each in trials if model_of(each) == model_of(trials[winner]))
    is_staged = trials[0].params.get("samples") != trials[winner].params.get("samples")
    if not is_staged or first.number == winner or first.state != "complete":
        return None
    score = f"{metric} {format_score(first.value)}"
    return f"{score} in trial {first.number}, the winner's model with its first settings"


def describe_last_score(
    metric: str, best: float, last: float | None, files: Sequence[str]
) -> str | None:
    """Return the winner's last score, if it has files of its own, which may be of any epoch."""
    if last is None or all(file.partition("/")[0] in _EXPORTED_CHECKPOINTS for file in files):
        return None
    if last == best:
        return f"{metric} {format_score(last)} at its end, which is also its best"
    return f"{metric} {format_score(last)} at its end, which may be what its own files hold"


def describe_next_step(step: NextStep) -> str:
    """Return what a search in stages would do with a larger budget."""
    return f"with search.time={step.budget / 60:.0f}m, the same command would {step.description}"


def best_by_backbone(state: SearchState) -> list[Trial]:
    """Return the best trial of each backbone, best first, if the search has compared several."""
    best: dict[str, Trial] = {}
    if not is_own_code(state.opened.spec["task"]):
        for trial in state.scored():
            if "backbone" in trial.point:
                best.setdefault(trial.params["backbone"], trial)
    return list(best.values()) if len(best) > 1 else []


def describe_training(params: Mapping[str, Any]) -> str:
    """Return how much of a backbone a trial trained, and on how many images if not on all."""
    cut = params.get("freeze")
    text = {"all": "frozen", "none": "trained whole"}.get(str(cut), f"frozen up to {cut}")
    return f"{text}, on {params['samples']:,} images" if params.get("samples") else text


def trial_cautions(by_trial: Mapping[int, str | None]) -> Iterator[str]:
    """Yield each of the trials' cautions once, with the trials that have it."""
    for text in filter(None, dict.fromkeys(by_trial.values())):
        yield f"{_list_trials([number for number in by_trial if by_trial[number] == text])}: {text}"


def describe_training_on_val(has_test: bool) -> str:
    """Return the warning for a model that was trained on the validation split too."""
    rest = (
        "go by the test split" if has_test else "with no test split, nothing tells how good it is"
    )
    return f"its validation scores are on data that it was trained on; {rest}"


def describe_constraints(texts: Sequence[str], met: int, trials: int) -> str:
    """Return the constraints, and how many of the trials meet them."""
    return f"{' and '.join(texts)}, met by {met:,} of {counted(trials, 'trial')}"


def describe_unmet_constraints(state: SearchState) -> str:
    """Return how near the trials came, in a search that has scores but no winner."""
    (nearest,) = state.scored(1)
    limits = state.goal.constraints
    assert nearest.best is not None
    has = format_scores({each.metric: nearest.best.metrics[each.metric] for each in limits})
    return f"no trial met {' and '.join(map(str, limits))}; {nearest} came nearest, with {has}"


def describe_overtaking(state: SearchState) -> str | None:
    """Return why the winner is not the trial with the best score, if its loss has decided."""
    winner = state.leader_by_loss()
    if winner is None or winner is not state.winner():
        return None
    _, top = state.scored(2)
    ahead = f"{top} has {state.goal.metric} {format_score(top.value)}"
    return f"for its lower validation loss; {ahead}, which is within one standard error"


def headline(state: SearchState) -> str:
    """Return the search's answer in one sentence, which claims no more than was shown."""
    winner, confirmed = state.winner(), state.confirmed
    if winner is None and state.scored(1):
        return "No trial met the constraints" if state.closed else "No trial meets the constraints"
    if winner is None:
        return "No trial gave a score" if state.closed else "No trial has a score yet"
    reached = f"{state.goal.metric} {format_score(confirmed.mean if confirmed else winner.value)}"
    if confirmed is None and (state.closed is None or state.closed.outcome == "interrupted"):
        return f"Trial {winner.number} leads so far, with {reached}"
    if state.opened.spec["data"].get("train_on_val"):
        on_test = _describe_test_score(state)
        return f"One configuration was trained on train and validation, and {on_test}"
    if len(state.trials) == 1:
        return f"One configuration was trained, and reached {reached}"
    defaults = name_defaults(state.has_new_defaults)
    if winner.number == 0 and confirmed and confirmed.failed:
        return f"The {defaults} win with {reached}, after other trials failed on fresh seeds"
    if describe_overtaking(state):
        return f"Trial {winner.number} wins by its validation loss, with {reached}"
    if winner.number == 0:
        return f"No trial beat the {defaults}, which reach {reached}"
    if state.trials[0].best and not state.trials[0].meets_constraints:
        misses = f"the {defaults} miss the constraints"
        return f"Trial {winner.number} wins with {reached}, and {misses}"
    if confirmed is None and state.unconfirmed == EXACT_FIT:
        return f"Trial {winner.number} scored best, with {reached}"
    if confirmed is None:
        return f"Trial {winner.number} scored best, with {reached}, but is not confirmed"
    if confirmed.gain is None:
        return f"Trial {winner.number} wins with {reached}, and the {defaults} failed"
    if confirmed.within_noise:
        return f"Trial {winner.number} wins with {reached}, but its gain is within the noise"
    gain = format_score(confirmed.gain)
    return f"Trial {winner.number} beats the {defaults} by {gain}, with {reached}"


def facts(state: SearchState) -> Iterator[tuple[str, str]]:
    """Yield the facts behind the `headline`, as pairs of a heading and a text."""
    metric, delivery = state.goal.metric, state.delivery()
    if finding := describe_no_learning(state):
        yield "Caution", finding
    if (winner := state.winner()) and winner.best:
        yield (
            "Best epoch",
            f"{metric} {format_score(winner.value)} at epoch {winner.best.epoch} of {winner}",
        )
        if not state.opened.is_class and winner.last_value != winner.value:
            yield "Last epoch", f"{metric} {format_score(winner.last_value)}"
        if reason := describe_overtaking(state):
            yield "Chosen", reason
        if state.confirmed:
            yield "Confirmed", describe_confirmation(state.confirmed, metric)
            defaults = name_defaults(state.has_new_defaults)
            yield "Baseline", describe_gain(state.confirmed, metric, defaults)
        elif len(state.trials) > 1:
            yield "Baseline", describe_baseline(state.trials[0], metric, state.opened.epochs)
            yield "Unconfirmed", describe_unconfirmed(state.unconfirmed)
        if lacking := describe_unfinished(state):
            yield "Caution", lacking
        if state.opened.spec["data"].get("train_on_val"):
            yield "Caution", describe_training_on_val(has_test=bool(delivery and delivery.test))
        yield from _objective_facts(state)
    for text in trial_cautions({trial.number: trial.caution for trial in state.trials}):
        yield "Caution", text
    if delivery and delivery.test:
        yield "Test", f"{format_scores(delivery.test)}; {describe_test_uses(state.test_uses)}"
    if state.ended_early:
        yield "Ended early", state.ended_early
    if state.next_step:
        yield "More time", describe_next_step(state.next_step)
    if state.closed and state.closed.error:
        yield "Error", state.closed.error.partition("\n")[0]
    yield "Cost", _describe_cost(state)


def _describe_test_score(state: SearchState) -> str:
    metric, delivery = state.goal.metric, state.delivery()
    if delivery and delivery.test and metric in delivery.test:
        return f"reached {metric} {format_score(delivery.test[metric])} on the test split"
    return "has no independent score"


def _objective_facts(state: SearchState) -> Iterator[tuple[str, str]]:
    if texts := list(map(str, state.goal.constraints)):
        yield "Constraints", describe_constraints(texts, len(state.leaders()), len(state.trials))
    if state.goal.others:
        names = ", ".join(each.metric for each in state.goal.objectives)
        yield (
            "Pareto front",
            f"{_list_trials([trial.number for trial in state.pareto()])}, over {names}",
        )


def _list_trials(numbers: Sequence[int]) -> str:
    noun = plural(len(numbers), "trial")
    if len(numbers) > 3 and list(numbers) == list(range(numbers[0], numbers[-1] + 1)):
        return f"{noun} {numbers[0]} to {numbers[-1]}"
    more = " and more" if len(numbers) > _MAX_NAMED_TRIALS else ""
    return f"{noun} {', '.join(map(str, numbers[:_MAX_NAMED_TRIALS]))}{more}"


def _describe_cost(state: SearchState) -> str:
    text = counted(len(state.trials), "trial")
    if state.trials:
        text += f" ({count_states(trial.state for trial in state.trials)})"
    if reruns := [rerun for rerun in state.reruns if rerun.spans]:
        text += f" and {counted(len(reruns), 'rerun')}"
    epochs = counted(sum(trial.epochs for trial in [*state.trials, *reruns]), "epoch")
    return f"{format_duration(state.latest.elapsed)} for {text}, {epochs} in all"
