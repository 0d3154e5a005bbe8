"""What a search has shown, in the words that the terminal, the report and MLflow all use."""

from collections.abc import Mapping

from tunekit.ledger.confirmed import Confirmed


def score(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.4f}" if 0.01 <= abs(value) < 1000 or not value else f"{value:.4g}"


def scores(metrics: Mapping[str, float]) -> str:
    """Without those of single classes, which MLflow and `--json` have."""
    shown = (name for name in metrics if not name.startswith(("ap/", "iou/")))
    return ", ".join(f"{name} {score(metrics[name])}" for name in shown)


def confirmation(verdict: Confirmed, metric: str) -> str:
    low, high = map(score, verdict.interval)
    mean, count = f"{metric} {score(verdict.mean)}", len(verdict.candidates)
    among = f", the best of {count} candidates" * (count > 1)
    return f"{mean} over {len(verdict.seeds)} fresh seeds (95%: {low} to {high}){among}"


def gain(verdict: Confirmed, metric: str) -> str:
    """Of the baseline, against the winner."""
    if verdict.gain_interval is None:
        return "failed, so there is no gain to measure"
    if verdict.number == 0:
        return "no trial beat the defaults on fresh seeds"
    mean = next(candidate.mean for candidate in verdict.candidates if candidate.number == 0)
    low, high = map(score, verdict.gain_interval)
    text = f"{metric} {score(mean)}: the winner is better by {score(verdict.gain)}"
    text += f" (95%: {low} to {high})"
    return text + (", which is within the noise" if verdict.within_noise else "")


def uses_of_test(count: int) -> str:
    if count == 1:
        return "the test split has been used once"
    return f"the test split has been used {count} times, so it flatters any choice made by it"
