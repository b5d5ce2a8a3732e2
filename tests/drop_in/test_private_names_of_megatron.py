"""Megatron's half of tests/python/test_private_names.py."""

from private_names import lost_names, names_of


def test_megatron_has_every_name():
    assert names_of("megatron")
    assert lost_names(names_of("megatron")) == []


def test_the_check_notices_when_megatron_loses_a_name(monkeypatch):
    monkeypatch.setattr("megatron.core.parallel_state.create_group", lambda ranks: None)
    [message] = lost_names(names_of("megatron"))
    assert "has no megatron.core.parallel_state.create_group(group_desc);" in message
