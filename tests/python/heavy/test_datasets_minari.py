import shutil

import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import forebay
from forebay._arrays import dtype_named
from forebay.datasets import _from_minari, _to_minari, from_minari, to_minari
from support import PATIENCE

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")

GRID = {"observation_space": spaces.Discrete(3), "action_space": spaces.Discrete(2)}


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


class Rooms(gym.Env):
    observation_space = spaces.Dict(
        pixels=spaces.Box(0, 255, (32, 32, 3), np.uint8),
        mission=spaces.Text(40, min_length=0, charset="abc é"),
        body=spaces.Tuple([spaces.Discrete(5, start=1), spaces.Box(-1, 1, (2,), np.float64)]),
    )
    action_space = spaces.Tuple([spaces.Discrete(4), spaces.Dict(keys=spaces.MultiBinary(3))])

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed % 2**32)
        self.steps, self.seed = 0, seed
        return self.observation_space.sample(), self.info()

    def step(self, action):
        self.steps += 1
        flags = self.steps == 4 and self.seed == 0, self.steps == 5
        return self.observation_space.sample(), 0.1 * self.steps, *flags, self.info()

    def info(self):
        return {"lives": 9 - self.steps, "at": {"xy": np.full(2, self.steps / 3)}, "room": "hall"}


def recorded(**options):
    env = minari.DataCollector(Rooms(), record_infos=True, **options)
    env.action_space.seed(0)
    for seed, steps, reset_options in (0, 4, None), (2**64 - 1, 5, {"level": 2}), (2, 1, None):
        env.reset(seed=seed, options=reset_options)
        for _ in range(steps):
            env.step(env.action_space.sample())
    return env.create_dataset("rooms/random-v0")


def walk(squares, end=None, **fields):
    steps = len(squares) - 1
    last = np.arange(steps) == steps - 1
    usual = {
        "observations": np.array(squares),
        "actions": np.ones(steps, np.int64),
        "rewards": np.ones(steps),
        "terminations": last & (end == "terminated"),
        "truncations": last & (end == "truncated"),
    }
    return EpisodeBuffer(**usual | fields)


def grid(*episodes, name="grid-v0", **options):
    return minari.create_dataset_from_buffers(name, list(episodes), **GRID | options)


def assert_equal(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        for key in expected:
            assert_equal(got[key], expected[key])
    elif isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_equal(*pair)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


def contents(dataset):
    return [vars(episode) | {"infos": episode.infos or {}} for episode in dataset]


def runs(table, column="observation"):
    return [episode[column].tolist() for episode in table.episodes(partial=True)]


@pytest.mark.parametrize(("jpeg", "cast"), [(False, False), (True, True)])
def test_what_minari_recorded_goes_in_and_out_and_is_equal(client, jpeg, cast):
    dataset = recorded(jpeg_encoding=jpeg)
    pixels = forebay.DTypeCast("observation/pixels", np.float32, np.uint8, 1 / 255)
    table = client.create_table("t", 10, transforms=[pixels] if cast else [])
    assert from_minari(table, dataset.id) == 10
    assert table.sample(2)["next/observation/pixels"].shape == (2, 32, 32, 3)

    to_minari(table, "a/b/copy-v1", env=dataset, metadata={"author": "Ada"})
    copy = minari.load_dataset("a/b/copy-v1")
    assert_equal(contents(copy), contents(dataset))
    assert_equal(*(list(it.storage.get_episode_metadata(range(3))) for it in (copy, dataset)))
    assert copy.observation_space == Rooms.observation_space
    assert copy.action_space == Rooms.action_space
    assert (copy.total_steps, copy.storage.metadata["author"]) == (10, {"Ada"})
    assert "a/b/copy-v1" in minari.list_local_datasets()

    with pytest.warns(UserWarning, match="does not know its env"):
        bare = to_minari(table, "bare-v0")
    assert_equal(contents(bare), contents(dataset))
    assert bare.observation_space["mission"].contains(dataset[1].observations["mission"][-1])
    assert bare.action_space.contains((np.array(3), {"keys": np.ones(3, np.int8)}))


def test_scaled_floats_come_back_as_they_were_stored(client):
    casts = [forebay.DTypeCast("action", "float16", "float32", 2)]
    table, again = (client.create_table(name, 1, transforms=casts) for name in "ab")
    table.add({"observation": 0, "action": 0.2, "next": {"observation": 1, "reward": 0, "done": 1}})
    with pytest.warns(UserWarning, match="does not know its env"):
        from_minari(again, to_minari(table, "scaled-v0"))
    assert next(again.scan(cast=False))["action"] == np.float32(0.1)


@pytest.mark.parametrize(("orig_dtype", "scale"), [("int16", 0.01), ("uint8", 0.5)])
def test_an_envs_floats_and_one_hot_actions_are_saved_as_its_spaces_have_them(
    client, orig_dtype, scale
):
    casts = [forebay.DTypeCast("observation", "float32", orig_dtype, scale)]
    table = client.create_table("t", 1, transforms=casts)
    after = {"observation": np.full(4, 1.5), "reward": 1, "done": True}
    table.add({"observation": np.full(4, 0.5), "action": [0, 1], "next": after})
    (episode,) = to_minari(table, "floats-v0", env="CartPole-v1")
    assert episode.observations.tolist() == [[0.5] * 4, [1.5] * 4]
    assert episode.actions.tolist() == [1]


def test_arrow_storage_and_a_subset_of_episodes(client):
    dataset = grid(
        walk([0, 1], "terminated", infos={"room": ["a", "né"]}),
        walk([1, 2, 0], "truncated", infos={"room": ["b", "c", "hall"]}, seed=7),
        data_format="arrow",
    )
    table = client.create_table("t", 10)
    assert from_minari(table, dataset.filter_episodes(lambda episode: len(episode) == 2)) == 2
    copy = to_minari(table, "copy-v0", env=dataset)
    assert copy[0].observations.tolist() == [1, 2, 0]
    assert copy[0].infos["room"].tolist() == [b"b", b"c", b"hall"]
    assert next(copy.storage.get_episode_metadata([0]))["seed"] == 7


def test_grid_world_episodes_are_linked_within_and_never_across(client, monkeypatch):
    for module in _from_minari, _to_minari:
        monkeypatch.setattr(module, "EPISODES_PER_OPENING", 2)
    dataset = grid(
        walk([0, 1, 0], rewards=np.array([1.0, 2])),
        walk([0, 1, 0, 0], "truncated", rewards=np.array([4.0, 8, 16])),
        walk([0, 0], rewards=np.array([32.0])),
        walk([0, 1, 0], "terminated", rewards=np.array([64.0, 128])),
        walk([0, 0], rewards=np.array([256.0]), seed=3),
    )
    table = client.create_table("t", 100, seed=0)
    from_minari(table, dataset)
    assert_equal(contents(to_minari(table, "copy-v0", env=dataset)), contents(dataset))
    assert len(to_minari(table, "whole-v0", env=dataset, partial=False)) == 2

    from_minari(table, dataset)
    batch = table.sample(500, n_step=9, gamma=1.0)
    returns = zip(batch["next/reward"].flat, batch["next/discount"].flat, strict=True)
    assert dict(returns) == {3: 1, 2: 1, 28: 1, 24: 1, 16: 1, 32: 1, 192: 0, 128: 0, 256: 1}
    slices = table.sample(200, slice_len=2)["minari/reward"]
    assert np.unique(slices, axis=0).tolist() == [[1, 2], [4, 8], [8, 16], [64, 128]]
    assert set(table.sample_episodes(50)["minari/reward"].sum(axis=1)) == {28, 192}


def test_an_import_leaves_the_callers_open_episode_alone(client):
    table = client.create_table("t", 10)
    step = {"action": 1, "next/reward": 0, "next/terminated": False, "next/truncated": False}
    table.add(step | {"observation": 5, "next/observation": 0})
    from_minari(table, grid(walk([0, 1, 2])), drop=["minari"])
    table.add(step | {"observation": 0, "next/observation": 7})
    assert sorted(runs(table)) == [[0, 1], [5, 0]]


def test_dtypes_are_widened_to_hold_every_episode(client):
    dataset = grid(
        walk([0, 1], rewards=[1], infos={"cost": [0, 0], "say": ["a", ""], "late": [3]}),
        walk([0, 1], rewards=[0.1], infos={"cost": [0, 0.5], "say": ["b" * 70, "c"], "late": [4]}),
    )
    table = client.create_table("t", 10)
    from_minari(table, dataset)
    assert runs(table, "next/info/cost") == [[0], [0.5]]
    assert_equal(contents(to_minari(table, "copy-v0", env=dataset))[1], contents(dataset)[1])


def test_a_reward_that_was_updated_is_the_one_exported(client):
    dataset = grid(walk([0, 1, 2], rewards=np.array([0.1, 0.2])))
    table = client.create_table("t", 10)
    from_minari(table, dataset)
    table.update(next(table.scan())["sample/key"][:1], {"next/reward": np.float32([[5]])})
    assert to_minari(table, "copy-v0", env=dataset)[0].rewards.tolist() == [5, 0.2]


def collected(client, capacity):
    table = client.create_table("collected", capacity, sampler="prioritized", seed=0)
    collector = client.create_collector("c", num_workers=1, frames_per_batch=200, tables=[table])
    with collector.spawn_workers(1, env="CartPole-v1", num_envs=2, seed=0):
        collector.next(PATIENCE)
    return table


def test_a_collectors_table_comes_back_with_its_cut_runs_and_priorities(client):
    table = collected(client, 150)
    keys = next(table.scan())["sample/key"]
    table.update_priorities(keys, np.arange(150) / 7)
    table.delete(keys[70:71])
    dataset = to_minari(table, "cartpole-v0", env="CartPole-v1")
    assert dataset.total_steps == 149
    assert dataset.recover_environment().spec.id == "CartPole-v1"
    assert len(dataset[0].infos["forebay"]["collector"]["step"]) == len(dataset[0]) + 1

    again = client.create_table("again", 150, sampler="prioritized")
    from_minari(again, dataset, drop=["minari"])
    before, after = (
        [{name: it[name] for name in it if "key" not in name} for it in t.episodes(partial=True)]
        for t in (table, again)
    )
    assert {bool(episode["sample/first"][0]) for episode in before} == {False, True}
    assert_equal(after, before)


def test_demonstrations_join_a_collectors_table(client):
    table = collected(client, 300)
    squares = np.zeros((3, 4), np.float32)
    box = spaces.Box(-1, 1, (4,))
    dataset = grid(walk(squares), walk(squares, "terminated"), observation_space=box)
    with pytest.raises(forebay.InvalidArgument, match=r"drop=\['minari/.*0 frames were written"):
        from_minari(table, dataset)
    assert from_minari(table, dataset, drop=["minari"]) == 4
    assert runs(table, "collector/traj_ids")[-2:] == [[-202, -202], [-204, -204]]


def test_a_run_that_lost_its_start_has_no_seed_and_stays_partial(client):
    dataset = grid(walk([0, 1, 2, 0], "terminated", seed=1), walk([0, 1], "terminated", seed=2))
    table = client.create_table("t", 3)
    with pytest.raises(forebay.ResourceExhausted, match=r"capacity=4.*0 frames were written"):
        from_minari(table, dataset)
    assert from_minari(table, dataset, must_fit=False) == 4
    copy = to_minari(table, "copy-v0", env=dataset)
    assert [it.get("seed") for it in copy.storage.get_episode_metadata([0, 1])] == [None, 2]
    again = client.create_table("again", 3)
    from_minari(again, copy)
    assert runs(again) == [[1, 2], [0]]
    assert [episode["observation"].tolist() for episode in again.episodes()] == [[0]]


@pytest.mark.parametrize(
    ("flags", "terminated"),
    [
        ({"next/done": [0, 1]}, True),
        ({"next/done": [0, 1], "next/truncated": [0, 1]}, False),
        ({"next/done": [0, 1], "next/terminated": [0, 0]}, False),
    ],
)
def test_a_missing_flag_is_read_as_the_table_reads_it(client, flags, terminated):
    table = client.create_table("t", 10)
    steps = {"observation": [0, 1], "next/observation": [1, 2], "action": [0, 0]}
    table.extend(steps | flags | {"next/reward": [1, 1]})
    (episode,) = to_minari(table, "copy-v0", **GRID)
    assert episode.terminations.tolist() == [False, terminated]
    assert episode.truncations.tolist() == [False, not terminated]
    assert table.sample(1, n_step=2, gamma=1.0)["next/discount"] == (not terminated)


def test_every_dtype_goes_out_and_comes_back(client):
    names = ["bool", "int8", "uint64", "float16", "bfloat16"]
    parts = {name: np.array([[1], [0], [1]]).astype(dtype_named(name)) for name in names}
    table = client.create_table("t", 10)
    now, later = ({name: it[rows] for name, it in parts.items()} for rows in ([0, 1], [1, 2]))
    following = {"observation": later, "reward": [0, 1], "done": [0, 1], "terminated": [0, 1]}
    table.extend({"observation": now, "action": now, "next": following | {"truncated": [0, 0]}})
    with pytest.warns(UserWarning, match="does not know its env"):
        dataset = to_minari(table, "copy-v0")
    from_minari(table, dataset, drop=["minari"])
    before, after = (
        {name: it[name] for name in it if "key" not in name} for it in table.episodes()
    )
    assert_equal(after, before)


def test_flags_within_an_episode_are_warned_of(client):
    dataset = grid(walk([0, 1, 2], terminations=np.array([True, False])))
    with pytest.warns(UserWarning, match="1 episodes go on after"):
        from_minari(client.create_table("t", 10), dataset)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ({"infos": {"cost": [0, 0]}}, '"info/cost" is numbers.* here and missing in the first'),
        ({"infos": {"cost": [0, 0, 0]}}, "wrong number of rows.*'info/cost', 'next/info/cost'"),
    ],
)
def test_infos_that_no_column_can_hold_are_refused_until_dropped(client, second, cause):
    dataset = grid(walk([0, 1]), walk([0, 1], **second))
    table = client.create_table("t", 10)
    with pytest.raises(forebay.InvalidArgument, match=f"episode 1: .*{cause}.*0 frames were"):
        from_minari(table, dataset)
    assert from_minari(table, dataset, drop=["info", "next/info"]) == len(table) == 2


@pytest.mark.parametrize("damage", ["cut", "episode", "arrow", "metadata"])
def test_a_damaged_data_set_writes_nothing(client, root, damage):
    grid(walk([0, 1]), walk([0, 1]), data_format="arrow" if damage == "arrow" else "hdf5")
    data = root / "grid-v0/data"
    if damage == "arrow":
        shutil.rmtree(data / "1")
    elif damage == "episode":
        with h5py.File(data / "main_data.hdf5", "a") as file:
            del file["episode_1"]
    else:
        file = data / ("main_data.hdf5" if damage == "cut" else "metadata.json")
        file.write_bytes(file.read_bytes()[:-100])
    table = client.create_table("t", 10)
    with pytest.raises(forebay.DataLoss, match=r"grid-v0.*cut short or damaged.*0 frames were"):
        from_minari(table, "grid-v0")
    assert len(table) == 0
    with pytest.raises(FileNotFoundError, match="download_dataset"):
        from_minari(table, "other-v0")


def test_an_export_that_fails_leaves_nothing_and_keeps_the_earlier_one(client, root):
    dataset = grid(walk([0, 1], infos={"x": [0, 0]}), walk([0, 1, 2], infos={"x": [0, 0, 0]}))
    table = client.create_table("t", 10)
    with pytest.raises(forebay.FailedPrecondition, match="no frames"):
        to_minari(table, "new/copy-v0", env=dataset)
    from_minari(table, dataset)
    table.update(next(table.scan())["sample/key"][2:], {"info/x": [1], "next/info/x": [1]})
    for name, options, cause in [
        ("grid-v0", {}, "already"),
        ("new/copy", {}, "with a version"),
        ("new/copy-v0", {}, '"info/x" is not the "next/info/x" of the step before'),
        ("new/copy-v0", {"drop": ["action"]}, 'needs a column "action"'),
        ("new/copy-v0", {"drop": ["next/observation"]}, "needs the last observation"),
        ("new/copy-v0", {"action_space": spaces.Box(0, 1, (2,))}, "does not suit the space"),
        ("new/copy-v0", {"action_space": spaces.Dict(a=GRID["action_space"])}, '"action/a"'),
    ]:
        with pytest.raises(forebay.InvalidArgument, match=cause):
            to_minari(table, name, env=dataset, **options)
    assert [path.name for path in root.iterdir()] == ["grid-v0"]
    assert minari.load_dataset("grid-v0")[1].observations.tolist() == [0, 1, 2]
