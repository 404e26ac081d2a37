"""torch's tensors as a GPU's: real ones, but for their device and address, and torch's stream."""

from support import ON_A_STREAM, SIMULATED, run_script

TENSORS = """
        import torch, types
        stream = c.c_void_p(sim.sim_new_stream())
        torch.cuda.is_initialized = lambda: True
        torch.cuda.current_stream = lambda index: types.SimpleNamespace(cuda_stream=stream.value)

        class OnGpu(torch.Tensor):
            is_cuda = True
            device = torch.device("cuda:0")

            # Its values arrive in the stream's order, as a kernel's results do.
            def data_ptr(self):
                assert self.is_contiguous()
                self.bytes = torch.Tensor.as_subclass(self, torch.Tensor).view(torch.uint8).clone()
                self.room = forebay.Batch({"x": 0 * self.bytes.numpy()}, device="cuda")
                lent.append(self)
                self.fill(self.bytes)
                return self.room._batch.address_for("x", stream.value)

            def fill(self, values):
                target = c.c_void_p(self.room._batch.address_for("x", stream.value))
                source = c.c_void_p(values.data_ptr())
                sim.sim_copy(target, source, c.c_size_t(values.numel()), stream)

        lent = []
        def on_gpu(values):
            return values.as_subclass(OnGpu)
        def overwrite_all():
            for tensor in lent:
                tensor.junk = torch.full_like(tensor.bytes, 1)
                tensor.fill(tensor.junk)
"""


def test_tensors_of_every_dtype_and_layout_are_written_in_torchs_stream_order():
    code = """
        names = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 half bfloat16 float double"
        values = torch.arange(24).reshape(2, 3, 4) % 5
        columns = {name: values[0].to(getattr(torch, name)) for name in names.split()}
        columns["strided"] = values.permute(1, 2, 0)
        columns["expanded"] = torch.ones(1, 2).expand(3, 2)
        columns["with a gradient"] = torch.ones(3, requires_grad=True) * 2
        with forebay.serve() as client:
            table = client.create_table("t", 9, "cuda", "fifo", max_times_sampled=1)
            for _ in range(3):
                table.extend({name: on_gpu(v) for name, v in columns.items()}, wait=False)
                overwrite_all()
            for _ in range(3):
                found = table.sample(3).torch()
                assert all(torch.equal(found[name], columns[name]) for name in columns)
            print(client.status()["sharing"]["cuda_ipc_writes"])
    """
    assert run_script(SIMULATED + ON_A_STREAM + TENSORS + code).strip() == "3"


def test_priorities_are_copied_in_torchs_stream_order_and_a_bad_one_is_raised_later():
    code = """
        with forebay.serve() as client:
            table = client.create_table("t", 3, sampler="prioritized", alpha=1, eps=0)
            keys = torch.from_numpy(table.extend({"x": range(3)}))
            for given, values in (keys, [0, 2, 0]), (on_gpu(keys), [[0], [0], [2]]):
                errors = on_gpu(torch.tensor(values, dtype=torch.bfloat16))
                table.update_priorities(given, errors, wait=False)
                overwrite_all()
                print(set(table.sample(50)["x"].tolist()))
            table.update_priorities(keys, on_gpu(torch.full((3,), torch.nan)), wait=False)
            try:
                table.flush()
            except forebay.InvalidArgument as error:
                print("sent without waiting" in str(error), set(table.sample(50)["x"].tolist()))
    """
    assert run_script(SIMULATED + ON_A_STREAM + TENSORS + code).split() == [
        "{1}",
        "{2}",
        "True",
        "{2}",
    ]


def test_tensors_on_a_gpu_that_forebay_cannot_use_go_through_the_host():
    code = """
        OnGpu.device = torch.device("cuda:7")
        with forebay.serve() as client:
            table = client.create_table("t", 3, sampler="prioritized", alpha=1, eps=0)
            keys = table.extend({"x": on_gpu(torch.arange(3))})
            table.update_priorities(keys, on_gpu(torch.tensor([0.0, 1.0, 0.0])), wait=False)
            print(set(table.sample(50)["x"].tolist()), lent)
    """
    assert run_script(SIMULATED + ON_A_STREAM + TENSORS + code).split() == ["{1}", "[]"]
