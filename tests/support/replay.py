"""Drive the scheduler with simulated workers, and no Ray."""

from tunekit.ledger.events import SearchClosed, SearchOpened
from tunekit.ledger.state import SearchState
from tunekit.strategy.simulation import Simulation, Workload


def opening(spec, pausable=True):
    return SearchOpened(
        format=1,
        search_id="id",
        spec=spec.resolved(),
        epochs=spec.search.epochs,
        fingerprint=None,
        pausable=pausable,
    )


def replay(spec, curve, slots=1, seconds=lambda params: 1.0, state=None, pausable=True, earlier=()):
    """The final state, and each job as (trial, start, stop). `curve(params, epoch)` scores."""
    state = state or SearchState(opening(spec, pausable))
    for event in (opening(spec, pausable), *earlier):
        state.apply(event)
    simulation = Simulation(spec, Workload(curve, seconds, slots=slots), state)
    simulation.run()
    state.apply(SearchClosed(outcome="finished", elapsed=simulation.now))
    return state, [(job.trial, job.start, job.stop) for job in simulation.jobs]
