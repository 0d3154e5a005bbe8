import pytest
from mlflow import MlflowClient
from support import own_spec
from support.clusters import free_port
from support.commands import wait_for
from support.runs import all_agree
from support.tracking_server import Proxy, mlflow_server

import tunekit
from tunekit.engine.ray.cluster import local_ray
from tunekit.ledger.events import SearchClosed, TrialProposed

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("server"), port := free_port()), local_ray(2, 0):
        yield port


@pytest.fixture
def proxy(port):
    with Proxy(port) as proxy:
        yield proxy
        proxy.shutdown()


def spec_on(proxy, name):
    return own_spec("Tested", {"sleep": 0.1}, {"uri": proxy.uri}) | {"name": name}


@pytest.mark.parametrize("fault", ["down", "slow", "429", "500"])
def test_a_search_ends_without_its_server_which_then_catches_up(proxy, fault):
    def watch(state, event):
        if isinstance(event, SearchClosed):
            wait_for(lambda: proxy.faults)
            proxy.fault = None

    proxy.fault = fault
    all_agree(tunekit.search(spec_on(proxy, fault), watch=watch).to_dict())


def test_answers_that_are_lost_double_no_run(proxy):
    proxy.fault, proxy.share = "lost", 0.5
    tunekit.search(spec := spec_on(proxy, "lost"))
    proxy.fault = None
    assert proxy.faults
    client, [experiment] = MlflowClient(proxy.uri), _experiment(proxy, "lost")
    tags = client.search_runs([experiment], "tags.`tunekit.trial` = '0'")[0].data.tags
    client.create_run(experiment, tags=tags)
    all_agree(tunekit.search(spec).to_dict())


def test_what_was_deleted_is_made_again(proxy):
    client, spec = MlflowClient(proxy.uri), spec_on(proxy, "deleted")

    def delete_the_parent(state, event):
        if isinstance(event, TrialProposed) and event.trial == 4:
            run_id = wait_for(lambda: tunekit.show("runs/deleted").run_id)
            wait_for(lambda: len(client.search_runs(_experiment(proxy, "deleted"))) > 2)
            client.delete_run(run_id)

    all_agree(tunekit.search(spec, watch=delete_the_parent).to_dict())
    child = client.search_runs(_experiment(proxy, "deleted"), "tags.`tunekit.trial` = '2'")[0]
    client.delete_run(child.info.run_id)
    all_agree(tunekit.search(spec).to_dict())
    client.delete_experiment(child.info.experiment_id)
    all_agree(tunekit.search(spec).to_dict())


def test_names_and_counts_past_mlflows_limits_arrive(proxy):
    space = {f"p{n}": n for n in range(150)} | {"long": "x" * 7000, "ä?" * 200: 1}
    spec = own_spec("Wordy", space, {"uri": proxy.uri}, trials=2) | {"name": "limits"}
    all_agree(tunekit.search(spec).to_dict())
    run = MlflowClient(proxy.uri).search_runs(_experiment(proxy, "limits"), "metrics.m1199 > 0")[0]
    assert len(run.data.params) == 153 and "step/far" in run.data.metrics


def _experiment(proxy, name):
    return [MlflowClient(proxy.uri).get_experiment_by_name(name).experiment_id]
