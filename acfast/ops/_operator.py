"""Makes a kernel and its derivative rules into a torch operator. It needs torch's internals.

`torch.library.register_autograd` would be the public way, but under it `torch.func.jvp` silently returns
zeros. So each operator gets the kind of autograd kernel that torch's own have: one that records a single
level of differentiation, and redispatches for the levels below.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from acfast._arrays import per_member
from acfast._tracing import is_intercepted
from acfast.backend import GRADIENT, NOTHING, device_kernels
from acfast.grid import decode

_C: Any = torch._C
_library = torch.library.Library("acfast", "DEF")
_PARAMETERS = {"alpha", "dt", "kappa", "weight"}


def _same_shape(field: Tensor, *_: Any) -> Sequence[int]:
    return field.shape


def grid_shape(*arguments: Any) -> list[int]:
    """The shape of the grid whose code is the first list among an operator's arguments."""
    return [axis.size for axis in decode(next(a for a in arguments if isinstance(a, list | tuple)))]


@dataclass
class Operator:
    """A registered operator `torch.ops.acfast.<name>`, run by the kernel of that name in `csrc/bindings.cpp`.

    Its arguments are fields, then parameters, then plain values. The fields share a shape and dtype. A
    parameter is a tensor of their batch shape or a scalar tensor, and may be a float in a call to this object.

    Attributes:
        schema: The signature, in torch's notation.
        core: The shape of one member of the fields, from the arguments.
        result_shape: The shape of the result, from the arguments, unless it is that of the fields.
        plain: Computes the result in plain torch, from the arguments.
        vjp: The cotangents of the tensors, from `(which are needed, cotangent, result, *arguments)`.
        jvp: The tangent of the result, from `(tangents of the tensors, result, *arguments)`.
        linear: Whether `vjp` reads neither fields nor result, as long as no parameter needs a gradient.
        reads_result: Whether the rules read the result. They get None otherwise.
        in_place: Whether the kernel may write over the last of the fields.
        record: Records a call that needs gradients as several nodes, from `(record one node, *arguments)`.
    """

    schema: str
    plain: Callable[..., Any]
    vjp: Callable[..., Sequence[Tensor | None]]
    jvp: Callable[..., Any]
    core: Callable[..., Sequence[int]] = grid_shape
    result_shape: Callable[..., Sequence[int]] = _same_shape
    linear: bool = False
    reads_result: bool = False
    in_place: bool = False
    record: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        self.name = _library.define(self.schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.op = getattr(torch.ops.acfast, self.name).default
        names = [a.name for a in self.op._schema.arguments if isinstance(a.type, torch.TensorType)]
        self.tensors, self.fields = len(names), len(set(names) - _PARAMETERS)
        self._node = _autograd_node(self)
        _library.impl(self.name, self._kernel, "CompositeExplicitAutograd")
        _library.impl(self.name, self._autograd, "Autograd", with_keyset=True)
        torch.library.register_fake(self.op, self._fake, lib=_library)
        torch.library.register_vmap(self.op, self._vmap, lib=_library)

    def __call__(self, *arguments: Any) -> Any:
        return self.apply(arguments)

    def apply(self, arguments: tuple[Any, ...]) -> Any:
        """Apply the operator to checked arguments.

        The dispatcher costs several times a small kernel. When nothing is watching, it is left out.
        """
        if not is_intercepted() and (kernels := device_kernels(arguments[0])) is not None:
            if (need := kernels.need(*arguments)) == NOTHING:
                return getattr(kernels, self.name)(*arguments)
            if need == GRADIENT:
                node = self._record_directly
                return self.record(node, *arguments) if self.record else node(*arguments)
        if any(isinstance(a, Tensor) and a.layout != torch.strided for a in arguments[: self.tensors]):
            raise TypeError("acfast takes dense tensors; call to_dense() first")
        return self.op(*map(_as_tensor, arguments[: self.tensors]), *arguments[self.tensors :])

    def fill(self, result: Any, *arguments: Any) -> None:
        """Compute `result` from tensors that are ordinary memory: by the kernel, or without one in plain torch."""
        if (kernels := device_kernels(arguments[0])) is not None:
            getattr(kernels, self.name)(result, *arguments)
        elif arguments[0].numel():
            # Sums over packed tensors keep one order.
            packed = [_as_tensor(a).contiguous() for a in arguments[: self.tensors]]
            values = self.plain(*packed, *arguments[self.tensors :])
            for slot, value in zip(_each(result), _each(values), strict=True):
                slot.copy_(value)

    def allocate(self, field: Tensor, *rest: Any) -> Any:
        return field.new_empty(self.result_shape(field, *rest))

    def _record_directly(self, *arguments: Any) -> Any:
        return self._node.apply(self.__call__, arguments[self.tensors :], *arguments[: self.tensors])

    def _verify(self, *arguments: Any) -> None:
        """Anyone can call the registered operator, so it trusts nothing."""
        first, core = arguments[0], tuple(self.core(*arguments))
        batch = first.shape[: first.ndim - len(core)]
        if first.dtype not in (torch.float32, torch.float64) or first.shape != (*batch, *core):
            raise ValueError(
                f"acfast::{self.name} takes float32 or float64 fields whose shape ends in {core}"
            )
        for field in arguments[1 : self.fields]:
            if (field.shape, field.dtype, field.device) != (first.shape, first.dtype, first.device):
                raise ValueError(f"acfast::{self.name} takes fields of one shape, dtype and device")
        for parameter in arguments[self.fields : self.tensors]:
            if parameter.dtype not in (torch.float32, torch.float64):
                raise ValueError(f"acfast::{self.name} takes float32 or float64 parameters")
            if parameter.ndim and (parameter.shape != batch or parameter.device != first.device):
                raise ValueError(f"acfast::{self.name} takes parameters of shape () or {tuple(batch)}")

    def _fake(self, *arguments: Any) -> Any:
        self._verify(*arguments)
        return self.allocate(*arguments)

    def _kernel(self, *arguments: Any) -> Any:
        result = self._fake(*arguments)
        if any(t.numel() and not t.untyped_storage().nbytes() for t in arguments[: self.tensors]):
            raise ValueError(f"acfast::{self.name} was given a tensor whose storage has been freed")
        self.fill(result, *arguments)
        return result

    def _autograd(self, keys: Any, *arguments: Any) -> Any:
        modes = torch.is_grad_enabled(), _C._is_fwd_grad_enabled()

        def below(*arguments: Any) -> Any:
            with (
                torch.set_grad_enabled(modes[0]),
                forward_ad._set_fwd_grad_enabled(modes[1]),
                _C._AutoDispatchBelowAutograd(),
            ):
                return self.op.redispatch(keys & _C._after_autograd_keyset, *arguments)

        def node(*arguments: Any) -> Any:
            with enable_single_level_autograd_function():
                return self._node.apply(below, arguments[self.tensors :], *arguments[: self.tensors])

        needs_gradients = modes[0] and any(t.requires_grad for t in arguments[: self.tensors])
        return self.record(node, *arguments) if self.record and needs_gradients else node(*arguments)

    def _vmap(self, info: Any, dims: Sequence[int | None], *arguments: Any) -> Any:
        """The mapped axis becomes the first batch axis."""
        tensors = [
            t.expand(info.batch_size, *t.shape) if dim is None else t.movedim(dim, 0)
            for t, dim in zip(arguments[: self.tensors], dims, strict=False)
        ]
        batch = tensors[0].shape[: -len(self.core(*tensors, *arguments[self.tensors :]))]
        for i in range(self.fields, self.tensors):
            tensors[i] = per_member(tensors[i], len(batch)).to(tensors[0].device).expand(batch)
        result = self.op(*tensors, *arguments[self.tensors :])
        return result, (0,) * len(result) if isinstance(result, tuple) else 0


def _as_tensor(value: float | Tensor) -> Tensor:
    return (
        value if isinstance(value, Tensor) else torch.scalar_tensor(value, dtype=torch.float64, device="cpu")
    )


def _each(result: Any) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def _autograd_node(operator: Operator) -> Any:
    """The node takes the function that computes the result, the plain values, and then the tensors."""
    fields = operator.fields

    def forward(ctx: Any, compute: Callable[..., Any], plain: tuple[Any, ...], *tensors: Any) -> Any:
        result = compute(*tensors, *plain)
        saved: list[Any] = [result if operator.reads_result else None, *tensors]
        rest = plain
        while type(saved[-1]) is float:
            rest = (saved.pop(), *rest)
        ctx.rest = rest
        if len(saved) > fields + 2:
            saved[1:] = map(_as_tensor, saved[1:])
        ctx.save_for_forward(*saved)
        if operator.linear and not any(ctx.needs_input_grad[2 + fields :]):
            saved[: 1 + fields] = [None] * (1 + fields)
        ctx.save_for_backward(*saved)
        return result

    def backward(ctx: Any, cotangent: Any, *more: Tensor) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad[2:]
        gradients = operator.vjp(
            needs, (cotangent, *more) if more else cotangent, *ctx.saved_tensors, *ctx.rest
        )
        return None, None, *[g if need else None for g, need in zip(gradients, needs, strict=True)]

    def jvp(ctx: Any, _compute: None, _plain: None, *tangents: Tensor) -> Any:
        # Forward mode stays on for the outer levels, so this level's tangents have to be taken off.
        with forward_ad._set_fwd_grad_enabled(True):
            saved = [t if t is None else forward_ad.unpack_dual(t, level=0).primal for t in ctx.saved_tensors]
            return operator.jvp(tangents, *saved, *ctx.rest)

    rules = {"forward": staticmethod(forward), "backward": staticmethod(backward), "jvp": staticmethod(jvp)}
    return type(f"acfast_{operator.name}", (_SingleLevelFunction,), rules)
