"""Sizes, durations and misspelt names in keyword options."""

import re

import pytest

import forebay


def test_a_size_may_have_a_unit():
    with (
        forebay.serve(memory_limit="1.5 KiB", tables={"t": {"capacity": 1000}}) as client,
        pytest.raises(forebay.ResourceExhausted, match="memory_limit allows 1536 more"),
    ):
        client.table("t").add({"x": 0})


def test_a_duration_may_have_a_unit(client):
    def create(**durations):
        client.create_collector("c", num_workers=1, frames_per_batch=1, **durations)

    create(stall_timeout="1h30m", preemption_grace="50 ms")
    # Creating it again succeeds only with the same options.
    create(stall_timeout=5400, preemption_grace=0.05)
    with pytest.raises(forebay.AlreadyExists, match="stall_timeout 5400"):
        create(stall_timeout="1h", preemption_grace=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory_limit": "2 G"}, 'write "2 GB" or "2 GiB"'),
        ({"memory_limit": "1,5 GB"}, 'memory_limit is "1,5 GB": a comma could'),
        ({"memory_limit": "30s"}, "that is a duration"),
        ({"memory_limit": "\ud800"}, "memory_limit must be valid Unicode"),
        ({"collectors": {"c": {"stall_timeout": "2 GiB"}}}, "that is a size"),
        ({"io_threads": "2"}, "io_threads must be a 32-bit whole number, not '2'"),
        ({"memory_limt": 1}, 'no option "memory_limt"; did you mean "memory_limit"?'),
        ({"tables": {"t": {"capasity": 1}}}, 'did you mean "capacity"?'),
        ({"tables": {"t": {"listen": ""}}}, '"listen" is an option of the daemon'),
        ({"device": "cpu"}, '"device" is an option of a table or a collector'),
    ],
)
def test_a_wrong_option_gets_its_fix(options, message):
    with pytest.raises(forebay.InvalidArgument, match=re.escape(message)):
        forebay.serve(**options)
