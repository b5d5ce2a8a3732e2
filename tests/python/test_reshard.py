"""What Python adds to resharding, and what is refused. tests/contract has the moves themselves."""

import gc

import pytest
import torch
from torch import nn

import rankmesh
from rankmesh import Shard
from rankmesh.testing import Fault, run_ranks

WHOLE = torch.arange(24.0).view(6, 4)


def on(ranks, body, **options):
    return run_ranks({"world_size": ranks}, lambda pgs: body(pgs.world), **options)


def refusal(ranks, body):
    """The one message that all ranks get. The group must be usable afterwards."""

    def catch(group):
        with pytest.raises(rankmesh.MismatchError) as caught:
            body(group)
        return group.all_gather_object(str(caught.value))

    [message] = set(on(ranks, catch)[0])
    return message


def test_a_fused_weight_is_filled_from_three_through_strided_views():
    groups, heads, width = 2, 3, 4
    separate = {
        name: torch.randn(groups, rows, width) for name, rows in [("q", heads), ("k", 1), ("v", 1)]
    }

    def body(group):
        if group.rank() == 2:
            return group.plan_reshard(separate, {}).run()
        fused = nn.Parameter(torch.zeros(groups, heads + 2, 2, dtype=torch.bfloat16))
        parts = zip(separate, fused.split([heads, 1, 1], 1), strict=True)
        offset = (0, 0, 2 * group.rank())
        move = group.plan_reshard({}, {n: Shard(x, separate[n].shape, offset) for n, x in parts})
        move.run()
        assert (move.bytes_received, move.bytes_sent, move.bytes_copied) == (fused.nbytes, 0, 0)
        return fused

    expected = torch.cat(list(separate.values()), 1).bfloat16()
    assert torch.equal(torch.cat(on(3, body)[:2], 2), expected)


def test_replicas_on_the_receivers_node_share_the_sending():
    def body(group):
        given = {"w": WHOLE.clone()}
        move = group.plan_reshard(*((given, {}) if group.rank() else ({}, given)))
        move.run()
        assert group.stats().bytes == move.bytes_sent
        return move.bytes_sent

    assert on(5, body, hosts=["a", "b", "a", "b", "a"]) == [0, 0, 48, 0, 48]


def test_a_padded_target_may_be_longer_or_shorter():
    def body(group):
        rows = (4, 8)[group.rank()]
        target = torch.ones(rows, 4)
        move = group.plan_reshard({"w": WHOLE}, {"w": Shard(target, (rows, 4), (0, 0), True)})
        move.run()
        return target

    shorter, longer = on(2, body)
    assert torch.equal(shorter, WHOLE[:4])
    assert torch.equal(longer, torch.cat([WHOLE, torch.zeros(2, 4)]))


def test_tied_weights_inference_tensors_and_conjugates_are_filled():
    def body(group):
        source = torch.complex(WHOLE, WHOLE)
        with torch.inference_mode():
            tied, conjugate = torch.zeros(6, 4), torch.zeros(6, 4, dtype=torch.cfloat).conj()
        sources = {"in": WHOLE, "out": WHOLE, "c": source.conj()} if group.rank() else {}
        group.plan_reshard(sources, {"in": tied, "out": tied, "c": conjugate}).run_async().wait()
        return torch.equal(tied, WHOLE) and torch.equal(conjugate, source.conj())

    assert on(2, body) == [True, True]


def rows(first, last):
    return Shard(WHOLE[first:last].clone(), WHOLE.shape, (first, 0))


def swap_in_place(_rank):
    memory = torch.zeros(3, 4)
    return {"w": Shard(memory, (6, 4), (0, 0))}, {"w": Shard(memory, (6, 4), (3, 0))}


def one_memory_for_two(_rank):
    memory = torch.zeros(7, 4)
    return {"v": WHOLE, "w": WHOLE}, {"v": memory[1:], "w": memory[:-1]}


def freed():
    tensor = torch.zeros(6, 4)
    tensor.untyped_storage().resize_(0)
    return tensor


class Packed(nn.Module):
    def _save_to_state_dict(self, destination, prefix, keep_vars):
        destination[prefix + "weight"] = WHOLE.clone()


MISTAKES = [
    (
        lambda rank: ({"w": rows(rank, rank + 1)}, {"w": rows(0, 4)} if rank else {}),
        '"w" on ranks [1, 2]: the target needs [3:4, 0:4] of [6, 4], which is in none of its '
        "sources on ranks [0, 1, 2]",
    ),
    (
        lambda rank: ({"module.w": WHOLE}, {"w": rows(0, 6)} if rank == 1 else {}),
        '"w" on rank 1 (dp 1): no member has a source of that name; is it "module.w"?',
    ),
    (
        lambda rank: ({"w": WHOLE if rank else WHOLE.T}, {}),
        '"w": its sources disagree: it is float32[4, 6] on rank 0 (dp 0), but float32[6, 4] on '
        "ranks [1, 2]",
    ),
    (lambda rank: ({"w": WHOLE.half() if rank else WHOLE}, {}), "float16[6, 4] on ranks [1, 2]"),
    (lambda _: ({"w": WHOLE.cfloat()}, {"w": rows(0, 6)}), "that dtype does not convert"),
    (
        lambda _: ({"w": [WHOLE, WHOLE.T]}, {}),
        "one shard gives its global shape as [6, 4], and another as [4, 6]",
    ),
    (lambda _: ({}, {str(i): rows(0, 1) for i in range(999)}), "and there are more"),
    (swap_in_place, 'could overwrite the source "w"'),
    (one_memory_for_two, '"w" on ranks [0, 1, 2]: filling the target could overwrite the target'),
    (lambda _: ({"w": WHOLE}, {"w": torch.zeros(4).expand(6, 4)}), "whose elements overlap"),
    (lambda _: ({"w": WHOLE}, {"w": freed()}), "storage has been freed"),
    (lambda _: ({"w": WHOLE.to("meta")}, {}), "is on meta"),
    (lambda _: ({"w": WHOLE.to_sparse()}, {}), "sparse"),
    (lambda rank: ({"w": WHOLE.tolist() if rank == 2 else WHOLE}, {}), "2): the source is a float"),
    (lambda _: ({7: WHOLE}, {}), "a name must be a str"),
    (lambda _: ([WHOLE], {}), "the sources are a list, not a module or a dict"),
    (lambda _: ({}, {}), "the plan would move nothing"),
    (lambda _: (nn.Linear(1, 1), {}), "the plan would move nothing"),
    (lambda _: ({"w": WHOLE}, {"w": rows(0, 0)}), "the plan would move nothing"),
    (lambda _: ({}, nn.LazyLinear(1)), "has no values before the first forward"),
    (lambda _: (nn.Linear(4, 6), Packed()), "is a copy of the module's weight"),
    (lambda _: (nn.Linear(4, 6), Packed().state_dict), "is a copy of the module's weight"),
    (lambda _: ({"w": Shard(WHOLE, (6.0, 4), (0, 0))}, {}), "whole numbers"),
    (lambda _: ({"w": Shard(WHOLE, (1 << 70, 4), (0, 0))}, {}), "past 2^63"),
    (lambda _: ({"w": Shard(WHOLE, (1 << 62, 4), (0, 0))}, {}), "more than 2^56 elements"),
    (lambda _: ({"w": Shard(WHOLE, (6, 4), (-1, 0))}, {}), "does not fit"),
    (lambda _: ({"w": Shard(WHOLE, (6, 4), (0,))}, {}), "does not fit"),
    (lambda _: ({"w": Shard(WHOLE, (24,), (0,))}, {}), "does not fit"),
]


@pytest.mark.parametrize(("arguments", "phrase"), MISTAKES)
def test_a_mistake_is_named_alike_on_every_member(arguments, phrase):
    assert phrase in refusal(3, lambda group: group.plan_reshard(*arguments(group.rank())))


def test_too_small_a_buffer_is_refused():
    message = refusal(2, lambda group: group.plan_reshard({}, {}, buffer_bytes=512 - group.rank()))
    assert (
        message
        == "world plan_reshard: on rank 1 (dp 1): buffer_bytes must be 512 or more in this group"
    )


def test_members_that_run_different_plans_are_told():
    def body(group):
        plans = [group.plan_reshard({"w": WHOLE}, {"w": rows(0, 6)}) for _ in range(2)]
        plans[group.rank() == 1].run()

    assert "on rank 1 (dp 1): it is running a different plan" in refusal(3, body)


def test_unused_sources_are_listed_for_all_and_refused_if_any_member_is_strict():
    def plan(group, strict):
        sources = [{"w": WHOLE, "b": WHOLE}, {"a": WHOLE, "v": WHOLE}][group.rank()]
        return group.plan_reshard(sources, {"wv"[group.rank()]: rows(0, 6)}, strict=strict)

    assert on(2, lambda group: plan(group, False).unused_sources) == [["a", "b"]] * 2
    message = refusal(2, lambda group: plan(group, group.rank() == 1))
    assert '"a": no member has a target of that name' in message
    assert '"b": no member has a target of that name' in message


def test_sources_are_compared_where_they_overlap_until_a_run_has_found_them_equal():
    def body(group):
        source = rows(*[(0, 4), (2, 6), (3, 4)][group.rank()])
        target = torch.zeros(6, 4)
        sources = {"w": source, "unused": torch.tensor(group.rank())}
        move = group.plan_reshard(sources, {"w": target})
        source.tensor[0, 1] += int(group.rank() == 2)
        for run in move.run, lambda: move.run_async().wait():
            with pytest.raises(rankmesh.MismatchError) as caught:
                run()
        assert not target.any()
        source.tensor[0, 1] -= int(group.rank() == 2)
        move.run()
        assert torch.equal(target, WHOLE)
        return str(caught.value)

    [message] = set(on(3, body))
    assert "overlap in [3:4, 0:4] and differ there: it is unlike the others on rank 2" in message


def test_one_members_own_sources_are_compared_too():
    sources = {"w": [WHOLE, Shard(-WHOLE[5:], (6, 4), (5, 0))]}
    message = refusal(1, lambda group: group.plan_reshard(sources, {"w": rows(0, 6)}).run())
    assert "overlap in [5:6, 0:4]" in message


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_tied_target_needs_equal_sources_however_they_are_cut(dtype):
    def body(group, wrong_row):
        columns = WHOLE.to(dtype).chunk(2, 1)[group.rank()].clone()
        columns[wrong_row] += 1
        sources = {
            "in": rows(3 * group.rank(), 3 * group.rank() + 3),
            "out": Shard(columns, (6, 4), (0, 2 * group.rank())),
        }
        tied = Shard(torch.zeros(4, 4), (6, 4), (0, 0))
        move = group.plan_reshard(sources, {"in": tied, "out": tied}, strict=True)
        move.run()
        assert torch.equal(tied.tensor, WHOLE[:4])
        return move.bytes_received + move.bytes_copied

    assert on(2, lambda group: body(group, 5)) == [16 * dtype.itemsize] * 2
    message = refusal(2, lambda group: body(group, 3))
    assert '"in": the target is tied to the target "out", but their sources differ' in message


def test_a_tied_target_is_filled_under_the_one_name_that_has_a_source():
    def body(group):
        tied = torch.zeros(6, 4)
        group.plan_reshard({"b": WHOLE}, dict.fromkeys("abc", tied)).run()
        return torch.equal(tied, WHOLE)

    assert on(2, body) == [True, True]


def test_a_module_that_is_untied_or_tied_after_planning_is_followed_or_refused():
    def body(group):
        model = nn.Sequential(nn.Linear(4, 6, bias=False), nn.Linear(4, 6, bias=False))
        model[1].weight = model[0].weight
        sources = {"0.weight": WHOLE, "1.weight": WHOLE.clone()}
        move = group.plan_reshard(*((sources, {}), ({}, model))[group.rank()])
        move.run()
        model[1].weight = nn.Parameter(torch.zeros(6, 4))
        sources["1.weight"].neg_()
        move.run_async().wait()
        assert group.rank() == 0 or torch.equal(model[0].weight, -model[1].weight)
        assert group.rank() == 0 or torch.equal(model[0].weight, WHOLE)
        model[1].weight = model[0].weight
        move.run()

    assert "the target is tied" in refusal(2, body)


def test_sources_that_are_untied_after_the_first_run_are_compared_again():
    def body(group):
        sources, tied = dict.fromkeys("ab", WHOLE), torch.zeros(6, 4)
        move = group.plan_reshard(sources, dict.fromkeys("ab", tied))
        move.run()
        sources["a"] = -WHOLE
        move.run()

    assert "the target is tied" in refusal(1, body)


def test_a_module_moves_its_persistent_buffers_and_no_extra_state():
    class Model(nn.BatchNorm1d):
        def get_extra_state(self):
            return {"version": 1}

    def body(group):
        model = Model(2)
        model.register_buffer("cache", torch.tensor(group.rank()), persistent=False)
        model.running_mean += group.rank()
        group.plan_reshard(*(({}, [model]), (model, {}))[group.rank()], strict=True).run()
        return model.running_mean.tolist(), model.cache.item()

    assert on(2, body) == [([1, 1], 0), ([1, 1], 1)]


def test_a_model_under_autocast_does_not_keep_its_casts_of_the_old_weights():
    def body(group):
        model = nn.Linear(4, 6, bias=False)
        move = group.plan_reshard({"weight": WHOLE}, model)
        with torch.autocast("cpu"):
            model(torch.eye(4))
            move.run()
            return model(torch.eye(4)).T.tolist()

    assert on(1, body) == [WHOLE.tolist()]


def test_a_dicts_module_is_found_after_gc_freeze():
    def body(group):
        model = nn.Linear(4, 6, bias=False)
        gc.freeze()
        try:
            move = group.plan_reshard({"weight": WHOLE}, dict(model.named_parameters()))
        finally:
            gc.unfreeze()
        model.weight = nn.Parameter(torch.zeros(6, 4))
        move.run()

    assert 'it was taken from a module whose "weight" has since been replaced' in refusal(1, body)


def test_a_modules_tensor_that_is_put_into_the_dict_after_planning_is_watched():
    def body(group):
        model, targets = nn.Linear(4, 6, bias=False), {"weight": torch.zeros(6, 4)}
        move = group.plan_reshard({"weight": WHOLE}, targets)
        targets.update(model.state_dict())
        move.run()
        assert torch.equal(model.weight, WHOLE)
        model.double()
        move.run()

    assert "it was taken from a module" in refusal(1, body)


def test_a_parameter_that_leaves_a_shared_storage_is_followed_in_a_dict():
    def body(group):
        model = nn.ParameterList(part.data for part in torch.zeros(2, 6, 4))
        move = group.plan_reshard({"0": WHOLE, "1": -WHOLE}, dict(model.named_parameters()))
        model[0].data = torch.zeros(6, 4)
        move.run()
        return torch.equal(torch.stack(list(model)), torch.stack([WHOLE, -WHOLE]))

    assert on(1, body) == [True]


@pytest.mark.parametrize("take", [torch.detach, lambda tensor: tensor[:]])
def test_what_was_taken_from_a_tensor_that_has_moved_is_refused(take):
    def body(group):
        tensor = torch.zeros(6, 4)
        move = group.plan_reshard({"w": WHOLE}, {"w": take(tensor)})
        move.run()
        tensor.data = tensor.data.clone()
        move.run()

    assert "it was taken from a tensor that has been given other storage" in refusal(1, body)


def test_views_that_come_and_go_are_no_change_and_the_dict_is_read_anew():
    def body(group):
        source, target = WHOLE.clone(), torch.zeros(6, 4)
        passing = source[0], target.detach()
        sources = {"w": source}
        move = group.plan_reshard(sources, {"w": target})
        del passing
        move.run()
        sources["w"] = -WHOLE
        move.run()
        assert torch.equal(target, -WHOLE)
        del sources["w"]
        move.run()

    assert "the source has been removed since planning" in refusal(1, body)


def test_the_nan_check_covers_the_sources():
    def body(group):
        group.set_checks(nan=True)
        move = group.plan_reshard({"w": torch.tensor(torch.nan)}, {"w": torch.tensor(0.0)})
        with pytest.raises(rankmesh.NanError):
            move.run()

    on(1, body)


def test_a_member_that_dies_is_named():
    def body(group):
        move = group.plan_reshard(
            {"w": rows(2 * group.rank(), 2 * group.rank() + 2)}, {"w": rows(0, 6)}
        )
        with pytest.raises(rankmesh.PeerError) as caught:
            move.run()
        return caught.value.verdict.culprits

    assert on(3, body, faults=[Fault("die", 1, operation="reshard")]) == [[1], None, [1]]
