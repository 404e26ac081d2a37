"""Workers that are spawned while earlier ones are still running."""

import pytest

import forebay
from support import PATIENCE, recorded_warnings, wait_until

CARTPOLE = "native:CartPole-v1"


def test_spawning_again_tells_of_the_earlier_workers_which_can_be_listed_and_closed(client):
    collector = client.create_collector("c", "async", frames_per_batch=4)
    pids = collector.spawn_workers(1, CARTPOLE).pids
    # As in a notebook, where the cell may connect again too.
    with forebay.connect(client.address) as second:
        again = second.collector("c")
        with pytest.warns(forebay.WorkerWarning, match=r"earlier spawn_workers.* replace=True"):
            workers = again.spawn_workers(1, CARTPOLE)
        assert [group.pids for group in again.workers] == [pids, workers.pids]
        again.close_workers()
    assert collector.workers == []
    wait_until(lambda: {worker["state"] for worker in collector.status()["workers"]} <= {"left"})


def test_replace_says_whether_the_earlier_workers_stay(client):
    collector = client.create_collector("c", "async", frames_per_batch=4)
    with recorded_warnings() as warned:
        first = collector.spawn_workers(1, CARTPOLE)
        second = collector.spawn_workers(1, CARTPOLE, replace=False)
        assert collector.workers == [first, second]
        with pytest.raises(forebay.InvalidArgument):
            collector.spawn_workers(0, CARTPOLE, replace=True)
        assert collector.workers == [first, second]
        third = collector.spawn_workers(1, CARTPOLE, replace=True)
        assert collector.workers == [third]
        assert not warned()


def test_a_sync_collector_is_filled_in_parts_and_then_says_how_to_make_room(client):
    collector = client.create_collector("c", "sync", 2, 4)
    for _ in range(2):
        collector.spawn_workers(1, CARTPOLE)
    collector.next(PATIENCE)
    with pytest.raises(forebay.FailedPrecondition, match="replace=True"):
        collector.spawn_workers(2, CARTPOLE)
    collector.spawn_workers(2, CARTPOLE, replace=True)
    wait_until(lambda: [w["state"] for w in collector.status()["workers"]] == ["idle"] * 2)
    assert collector.next(PATIENCE)["collector/mask"].all()
