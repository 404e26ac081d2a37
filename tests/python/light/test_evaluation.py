"""Evaluation beside an async collector."""

import functools
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest

import forebay
from support import PATIENCE, recorded_warnings, wait_until
from toys import Counter, Troubled


class Paying(Counter):
    """Pays the action."""

    def step(self, action):
        count, _, *rest = super().step(action)
        return count, float(action), *rest


class Chosen:
    """Takes the published action, or 0 while it explores."""

    def __call__(self, observations, params, explore):
        return np.full(len(observations), 0 if explore else int(params["action"]))


def feeding(client, **options):
    table = client.create_table("t", 10_000, samples_per_insert=1, tolerance=60)
    return table, client.create_collector("c", "async", tables=[table], **options)


def outcomes(episodes):
    return [(it["return"], it["length"], it["policy_version"]) for it in episodes]


def test_borrowed_workers_play_whole_episodes_that_are_stored_nowhere(client):
    table, collector = feeding(client)
    collector.publish(params={"action": 1})
    with collector.spawn_workers(2, Paying, Chosen, num_envs=2):
        table.sample(10, timeout=PATIENCE)
        version = collector.publish(params={"action": 2})
        assert outcomes(collector.evaluate(7, PATIENCE)) == [(6, 3, version)] * 7
        assert outcomes(collector.evaluate(1, PATIENCE, explore=True)) == [(0, 3, version)]
        before = len(table)
        for _ in range(20):
            table.sample(20, timeout=PATIENCE)
        assert len(table) > before
    assert not any(batch["action"].any() for batch in table.scan())
    assert {(it["return"], it["length"]) for it in collector.episodes()} == {(0, 3)}
    for run in table.episodes(partial=True):
        assert run["observation"].ravel().tolist() == list(range(run.shape[0]))


def test_a_worker_for_evaluation_leaves_the_others_alone_and_outlasts_them(client):
    table, collector = feeding(client, total_frames=300)
    version = collector.publish(params={"action": 3})
    collectors = collector.spawn_workers(1, functools.partial(Paying, length=300), Chosen)
    collector.spawn_workers(1, Paying, Chosen, num_envs=4, for_evaluation=True)
    assert outcomes(collector.evaluate(5, PATIENCE)) == [(9, 3, version)] * 5
    for _ in table.samples(10, timeout=PATIENCE):
        pass
    collectors.wait(PATIENCE)
    assert [episode.shape for episode in table.episodes()] == [(300,)]
    version = collector.publish(params={"action": 1})
    assert outcomes(collector.evaluate(1, PATIENCE)) == [(3, 3, version)]
    workers = collector.status()["workers"]
    assert [(it["for_evaluation"], it["frames"]) for it in workers] == [(False, 300), (True, 0)]


def test_an_episode_is_cut_where_its_worker_was_borrowed(client):
    collector = client.create_collector("c", "async", frames_per_batch=4)
    with collector.spawn_workers(1, functools.partial(Counter, length=7)):
        wait_until(lambda: [it["frames"] for it in collector.status()["workers"]] == [4])
        assert outcomes(collector.evaluate(1, PATIENCE)) == [(7, 7, -1)]
        before, after = collector.next(PATIENCE), collector.next(PATIENCE)
    assert before["collector/cut"].tolist() == [False, False, False, True]
    assert after["observation"].ravel().tolist() == after["collector/step"].tolist() == [0, 1, 2, 3]
    assert after["collector/traj_ids"][0] != before["collector/traj_ids"][0]


def test_an_evaluation_takes_an_evaluator_that_comes_later(client):
    _, collector = feeding(client)
    with pytest.raises(forebay.Timeout, match="an evaluation waits for a worker"):
        collector.evaluate(1, 0)
    with ThreadPoolExecutor() as pool:
        episodes = pool.submit(collector.evaluate, 1, PATIENCE)
        collector.spawn_workers(1, Counter, for_evaluation=True)
        assert outcomes(episodes.result()) == [(3, 3, -1)]


@pytest.mark.parametrize("kind", ["next_step", "no_final"])
def test_envs_whose_steps_are_not_all_frames_give_true_lengths(client, kind):
    def next_step():
        envs = gym.vector.SyncVectorEnv([Counter] * 2)
        return gym.wrappers.vector.NormalizeObservation(envs)

    _, collector = feeding(client)
    if kind == "next_step":
        collector.spawn_workers(1, next_step)
    else:
        env = functools.partial(Counter, terminates=False, truncates=True)
        collector.spawn_workers(1, env, final_observation=None)
    assert outcomes(collector.evaluate(6, PATIENCE)) == [(3, 3, -1)] * 6


@pytest.mark.parametrize(
    ("head", "env", "bias", "action"),
    [
        ("greedy", "CartPole-v1", [0, 0.1], 1),
        ("categorical", "CartPole-v1", [0.1, 0], 0),
        ("gaussian", "Pendulum-v1", [0.5, 0], 0.5),
        ("tanh-gaussian", "Pendulum-v1", [0.5, 0], 2 * np.tanh(0.5)),
    ],
)
def test_the_built_in_policy_takes_its_best_action(client, head, env, bias, action):
    class Showing(gym.Wrapper):
        def step(self, taken):
            observation, _, *rest = super().step(taken)
            return observation, float(np.squeeze(taken)), *rest

    _, collector = feeding(client)
    inputs = gym.make(env).observation_space.shape[0]
    params = {"epsilon": 1} if head == "greedy" else {}
    collector.publish({"0.weight": np.zeros((2, inputs)), "0.bias": bias}, params)
    collector.spawn_workers(1, lambda: Showing(gym.make(env)), forebay.Mlp(head))
    for episode in collector.evaluate(3, PATIENCE):
        assert episode["return"] == pytest.approx(action * episode["length"])


def test_workers_that_were_borrowed_stay_for_a_last_evaluation(client):
    table, collector = feeding(client, total_frames=300)
    collector.spawn_workers(1, Counter)
    collector.evaluate(1, PATIENCE)
    for _ in table.samples(10, timeout=PATIENCE):
        pass
    assert outcomes(collector.evaluate(2, PATIENCE)) == [(3, 3, -1)] * 2
    assert len(table) == 300
    collector.close_workers()
    wait_until(lambda: collector.status()["workers"][0]["state"] == "left")
    with pytest.raises(forebay.FailedPrecondition, match="for_evaluation"):
        collector.evaluate(1, PATIENCE)


@pytest.mark.parametrize("first", [False, True])
def test_neither_kind_of_worker_takes_the_place_of_the_other(client, first):
    _, collector = feeding(client, num_workers=1)
    collector.spawn_workers(1, Counter, for_evaluation=first)
    with pytest.raises(forebay.FailedPrecondition, match="no room"):
        collector.spawn_workers(1, Counter, for_evaluation=not first)


def test_a_finished_collector_says_how_to_evaluate(client):
    _, collector = feeding(client, total_frames=10)
    # It borrows nobody, so it keeps nobody.
    with pytest.raises(forebay.Timeout):
        collector.evaluate(1, 0)
    collector.spawn_workers(1, Counter).wait(PATIENCE)
    with pytest.raises(forebay.FailedPrecondition, match="for_evaluation"):
        collector.evaluate(1, PATIENCE)
    collector.spawn_workers(1, Counter, for_evaluation=True)
    assert len(collector.evaluate(1, PATIENCE)) == 1


def test_a_failed_evaluator_fails_the_evaluation_and_no_sample(client):
    table, collector = feeding(client)
    collector.spawn_workers(1, Counter)
    with recorded_warnings() as heard:
        troubled = functools.partial(Troubled, "raise")
        collector.spawn_workers(1, troubled, max_restarts=0, for_evaluation=True)
        for _ in range(2):
            with pytest.raises(forebay.WorkerError, match=r"(?s)evaluation.*step 5.*arm fell off"):
                collector.evaluate(1, PATIENCE)
        wait_until(lambda: table.sample(1, timeout=PATIENCE) and "arm fell off" in heard())


def test_an_evaluator_does_not_hide_that_no_worker_collects(client):
    table, collector = feeding(client)
    collector.spawn_workers(1, Counter, for_evaluation=True)
    with recorded_warnings():
        collector.spawn_workers(1, functools.partial(Troubled, "raise", at=1), max_restarts=0)
        with pytest.raises(forebay.WorkerError, match="no worker is left"):
            table.sample(1, timeout=PATIENCE)
        client.close()


def test_a_sync_collector_takes_no_worker_for_evaluation(client):
    collector = client.create_collector("c", num_workers=1, frames_per_batch=4)
    with pytest.raises(forebay.InvalidArgument, match="leave for_evaluation out"):
        collector.spawn_workers(1, Counter, for_evaluation=True)
