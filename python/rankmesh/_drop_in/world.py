"""A job that takes the place of torch's default group, and makes the groups a program asks for."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist

from .. import _native, _private
from .._build import start_job
from .._members import members_of
from .agreement import backend_of, require_agreement
from .group_names import GroupNames, stem_of
from .init_call import InitCall, backends_in
from .layout import Layout
from .options import options_for, pass_on_other_options


class World:
    """The job behind one call of `init_process_group`."""

    def __init__(self, spec: _native.Spec, call: InitCall, *, device_is_chosen: bool) -> None:
        backend = _choose_backend(spec, call.main_backend())
        options = options_for(spec, "world", call.timeout, backend, call.pg_options)
        self._written = spec
        self.spec = _native.with_world(spec, options, backend)
        device = call.device_for(backend, is_chosen=device_is_chosen)
        self.job = start_job(self.spec, call.find_store(), device, for_framework=True)
        self.layout = Layout(spec, self.job.native)
        # While a framework's initialiser runs, this returns the framework's name for a group.
        self.name_by_framework: Callable[[str | None, Sequence[int]], str | None] | None = None
        self._names = GroupNames()
        self._groups_by_shadow: dict[dist.ProcessGroup, _native.Group] = {}
        self._backend = backend or ("gloo" if self.job.native.device().type == "cpu" else "nccl")
        # Programs branch on what get_backend() returns, so that must be what it is on stock torch.
        self._backend_name = str(call.backend or call.main_backend() or "undefined")
        if call.backend is None and backend != call.main_backend():
            self._backend_name = self._backend
        self._default = self._register(self.job.native.get("world"), None, "default_pg")
        pass_on_other_options(call.pg_options, self._default)
        self.job.tables.on_program_mesh = self.layout.note_mesh

    def is_default(self) -> bool:
        return dist.group.WORLD is self._default

    def supports(self, backend: str | None) -> bool:
        return set(backends_in(backend).values()) <= {self._backend, "gloo"}

    def keeps_timeout(self, group: _native.Group) -> bool:
        """Returns whether the spec gives the group a timeout, which the program may not change.

        torchtitan changes all timeouts in every run. Megatron does so only if the user has asked.
        """
        in_spec = group.name().removesuffix(".cpu").partition("-")[0]
        is_written = _native.written_options(self._written, in_spec).timeout is not None
        return is_written and not self.layout.is_frameworks

    def new_group(
        self,
        ranks: Iterable[int] | None = None,
        timeout: timedelta | None = None,
        backend: str | None = None,
        backend_options: object = None,
        pg_tag: str | None = None,
        use_local_synchronization: bool = False,
        group_desc: str | None = None,
        sort_ranks: bool = True,
        **_connecting: object,
    ) -> object:
        """Works as torch's `new_group`, except that no rank waits for another."""
        native = self.job.native
        members = members_of(ranks, native.world_size(), sort=sort_ranks)
        known = self.name_by_framework and self.name_by_framework(group_desc, members)
        if known:
            name = self._names.take_for_framework(known)
        elif use_local_synchronization or pg_tag:
            name = self._names.take_among_members(stem_of(group_desc or pg_tag or ""), members)
        elif group_desc:
            self.layout.require_planned(stem_of(group_desc), members)
            name = self._names.take(stem_of(group_desc), members)
        else:
            name = self._names.take_without_description(self._planned_name(members), members)
        if native.rank() not in members:
            return dist.GroupMember.NON_GROUP_MEMBER
        wants_gloo = set(backends_in(backend).values()) == {"gloo"}
        if wants_gloo and name in native.names():  # It is a framework's Gloo copy of that group.
            return self._register(native.get(name).cpu(), backend, group_desc)

        own_backend = "gloo" if wants_gloo else self._backend
        in_spec = known or name.partition("-")[0]
        options = options_for(self._written, in_spec, timeout, own_backend, backend_options)
        group = _native.add_group(native, name, members, options, bool(known))
        if known and known != name:
            native.set(known, group)
        is_shadow = own_backend != self._backend
        made = self._register(group.cpu() if is_shadow else group, backend, group_desc, pg_tag)
        pass_on_other_options(backend_options, made)
        if is_shadow:
            self._groups_by_shadow[made] = group
        return made

    def record_torch_group(self, group_desc: str | None, ranks: Iterable[int] | None) -> None:
        """Records a group that torch makes, such as a ucc pipeline, since it shows the layout."""
        if self.name_by_framework:
            members = members_of(ranks, self.job.native.world_size(), sort=True)
            self.name_by_framework(group_desc, members)

    def close_if_shadow(self, process_group: dist.ProcessGroup) -> None:
        """Closes a group that exists only for its shadow, once that has been destroyed."""
        if group := self._groups_by_shadow.pop(process_group, None):
            group.close()

    def _register(
        self, group: _native.Group, backend: str | None, desc: str | None, tag: str | None = None
    ) -> dist.ProcessGroup:
        process_group = self.job.tables.register(group)
        self.job.tables.describe(process_group, str(backend or self._backend_name), tag)
        _private.SET_GROUP_DESC.of(process_group)(desc or "undefined")
        if process_group.name() == "gloo" and torch.version.cuda:
            _native.accept_cuda_tensors(process_group)
        return process_group

    def _planned_name(self, members: list[int]) -> str | None:
        """Returns the name of a group in the spec that has these members."""
        planned = list(self.layout.names_for(members))
        unused = (name for name in planned if not self._names.is_used(name, members[0]))
        return next(unused, planned[0] if planned else None)


def _choose_backend(spec: _native.Spec, asked: str | None) -> str | None:
    path, written = backend_of(spec)
    if written and asked:
        require_agreement(spec, path, written, "init_process_group's backend", asked)
    return written or asked
