"""Batches as JAX arrays: where they are placed, and 64-bit values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import forebay
from support import PATIENCE, run_script


def test_a_host_batch_follows_the_default_device_and_a_steps_parameters():
    code = """
        import jax, forebay, numpy as np
        jax.config.update("jax_num_cpu_devices", 2)
        other = jax.devices()[1]
        batch = forebay.Batch({"x": np.ones(4, np.float32), "wide": np.ones(4, np.int64)})
        weight = jax.device_put(np.float32(2), other)
        for array in batch.jax().values():
            assert not array.committed
            assert jax.jit(lambda w, x: w * x)(weight, array).devices() == {other}
        with jax.default_device(other):
            assert all(array.devices() == {other} for array in batch.jax().values())
    """
    run_script(code)


@pytest.mark.parametrize(
    "value", [np.int64(2**32 + 5), np.int64(-(2**31) - 1), np.uint64(2**32), np.float64(1e39)]
)
def test_a_value_that_needs_64_bits_is_an_error_unless_jax_has_them(value):
    batch = forebay.Batch({"x": np.array([0, value], value.dtype)})
    with pytest.raises(forebay.InvalidArgument, match=r'"x" .* cannot hold .*jax_enable_x64'):
        batch.jax()
    with jax.enable_x64(True):
        assert batch.jax()["x"][1] == value


def test_arrays_of_an_out_batch_keep_their_values_when_it_is_refilled(client):
    table = client.create_table("t", 8, sampler="fifo", max_times_sampled=1)
    keys = table.extend({"x": np.arange(8, dtype=np.float32)})
    out = table.empty_batch(4)
    first = table.sample(4, out=out).jax()
    table.sample(4, out=out)
    assert first["x"].tolist() == [0, 1, 2, 3]
    assert (first["sample/key"] == keys[:4]).all()


def test_64_bit_columns_whose_values_fit_are_narrowed():
    arrays = forebay.Batch({"whole": [2**31 - 1, -(2**31)], "real": [0.5, -np.inf]}).jax()
    assert arrays["whole"].tolist() == [2**31 - 1, -(2**31)]
    assert arrays["real"].tolist() == [0.5, -np.inf]


def test_step_counts_on_a_device_are_not_copied_to_the_host(monkeypatch):
    copied = []

    class OnDevice(forebay._batch.DeviceArray):
        """Host memory that stands in for a GPU's."""

        def __init__(self, batch, name):
            self.name, self.dtype, self.values = name, "int64", np.arange(2)
            self.__dlpack__ = self.values.__dlpack__
            self.__dlpack_device__ = self.values.__dlpack_device__

        def __array__(self, dtype=None, copy=None):
            copied.append(self.name)
            return self.values

    batch = forebay.Batch(dict.fromkeys(["collector/step", "next/steps", "x"], np.arange(2)))
    monkeypatch.setattr(forebay.Batch, "__getitem__", lambda self, name: OnDevice(self, name))
    assert [array.tolist() for array in batch.jax().values()] == [[0, 1]] * 3
    assert copied == ["x"]


def test_the_built_in_policy_takes_a_dict_of_jax_arrays(client):
    collector = client.create_collector("c", num_workers=1, frames_per_batch=5)
    collector.publish({"0.weight": jnp.zeros((2, 4)), "0.bias": jnp.array([0.0, 1.0])})
    with collector.spawn_workers(1, "native:CartPole-v1", "mlp", max_restarts=0):
        assert collector.next(PATIENCE)["action"].tolist() == [[1] * 5]
