"""Megatron's half of tests/python/test_private_names.py.

Importing Megatron starts CUDA, after which no test could fork ranks. So a child imports it.
"""

from unittest.mock import patch

from gpu_ranks import on_ranks
from private_names import lost_names, names_of


def test_megatron_has_every_name():
    assert names_of("megatron")
    assert on_ranks(1, lambda _: lost_names(names_of("megatron"))) == [[]]


def create_group(ranks): ...


def test_the_check_notices_when_megatron_loses_a_name():
    def lose_a_name(_rank):
        with patch("megatron.core.parallel_state.create_group", create_group):
            return lost_names(names_of("megatron"))

    [[message]] = on_ranks(1, lose_a_name)
    assert "has no megatron.core.parallel_state.create_group(group_desc);" in message
