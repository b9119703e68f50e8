"""The tensors that a user's function closes over, such as a network's weights, as inputs of a checkpoint.

They are found by watching torch's functions. The backward pass calls the function again, with others in their place.
"""

import contextlib
import copy
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from acfast._tracing import as_numpy, is_intercepted

_CUTS = (Tensor.detach, torch.detach, Tensor.data.__get__)  # type: ignore[attr-defined]


def generator_states(device: torch.device) -> list[bytes]:
    """Those of torch and NumPy, which a random function advances."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return [
        *(as_numpy(state).tobytes() for state in states),
        pickle.dumps(np.random.get_state(legacy=False)),
    ]


def leaves_of(values: Tensor) -> list[Tensor]:
    """The tensors that would get a gradient from `values`."""
    waiting: list[Any] = [values.grad_fn] if values.grad_fn else []
    seen = set(waiting)
    while waiting:
        nodes = {node for node, _ in waiting.pop().next_functions if node is not None} - seen
        seen |= nodes
        waiting += nodes
    return [node.variable for node in seen if hasattr(node, "variable")]


def are_alike(a: Tensor, b: Tensor) -> bool:
    """But for round-off, which may differ with the count of threads."""
    if a.shape != b.shape or not a.numel():
        return a.shape == b.shape
    a, b = (x.detach().nan_to_num(0, 0, 0) for x in (a, b))
    return bool((a - b).abs().max() <= 64 * torch.finfo(a.dtype).eps * a.abs().max())


def _tensors_in(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from _tensors_in(value)


class _Watching(TorchFunctionMode):
    """Notes by their `id` the tensors that are `made`, and those `found` outside that need gradients."""

    def __init__(self, args: Sequence[Tensor], found: dict[int, Tensor]) -> None:
        super().__init__()
        self.made, self._found = {id(arg): arg for arg in args}, found

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        results = list(_tensors_in([result]))
        if (results or func is Tensor.__setitem__) and func not in _CUTS:
            for x in _tensors_in((*args, *(kwargs or {}).values())):
                if x.requires_grad and id(x) not in self.made:
                    self._found[id(x)] = x
        self.made.update((id(x), x) for x in results if id(x) not in self._found)
        return result


class _Replacing(TorchFunctionMode):
    def __init__(self, stand_ins: Mapping[int, Tensor]) -> None:
        super().__init__()
        self._stand_ins = stand_ins

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*self._replaced(args), **{k: self._replaced(x) for k, x in (kwargs or {}).items()})

    def _replaced(self, x: Any) -> Any:
        return type(x)(map(self._replaced, x)) if type(x) in (tuple, list) else self._stand_ins.get(id(x), x)


class Reading(NamedTuple):
    """What a function has read.

    Attributes:
        tensors: Those that need gradients.
        replay: From values like those, gives what makes any function read them instead. It raises if the function
            has changed.
        is_complete: Not if it holds others where they cannot be replaced, as TorchScript does.
    """

    tensors: Sequence[Tensor] = ()
    replay: Callable[..., Callable[[Any], Any]] = lambda: lambda function: function
    is_complete: bool = True


class Closure:
    """Calls a `function` of tensors, which messages call `what`, and refuses it if it is random.

    Attributes:
        fields: The size of all that it made in its last `reading`, in units of its first argument.
    """

    def __init__(self, what: str, function: Callable[..., Tensor]) -> None:
        self._what, self._function, self.fields = what, function, 0.0
        self._watches = torch.is_grad_enabled() and not is_intercepted()
        self._found: dict[int, Tensor] = {}
        self._args: Sequence[Tensor] = ()
        self._is_opaque: bool | None = None

    def __call__(self, *args: Tensor) -> Tensor:
        before = generator_states(args[0].device)
        with _Watching(args, self._found) if self._watches else contextlib.nullcontext():
            result = self._function(*args)
        is_suspect = not self._args or generator_states(args[0].device) != before
        if is_suspect and not are_alike(result, self._function(*args)):
            raise ValueError(
                f"{self._what} gives two results for the same arguments, but a step evaluates it many times; "
                "draw any random numbers before the run, and put a network in eval() mode"
            )
        self._args = args if self._watches else self._args or [arg.detach() for arg in args]
        return result

    @property
    def needs_gradients(self) -> bool:
        if self._is_opaque is None:
            self._is_opaque = not self.reading().is_complete
        return torch.is_grad_enabled() and (self._is_opaque or bool(self._found))

    def reading(self) -> Reading:
        """In all calls so far. Its value at the last arguments shows later whether it is still the same function."""
        if not (self._watches and self._args):
            return Reading()
        args = [arg.detach() for arg in self._args]
        with torch.no_grad(), _Watching(args, self._found) as watching:
            expected = self._function(*args)
        self.fields = sum(x.numel() for x in watching.made.values()) / max(args[0].numel(), 1)
        found = dict(self._found)
        cut = {key: x.detach() for key, x in found.items()}
        with torch.enable_grad(), _Watching(args, {}) as watching, _Replacing(cut):
            result = self._function(*args).clone()
        is_complete = all(id(leaf) in watching.made for leaf in leaves_of(result))

        def replay(*values: Tensor) -> Callable[[Any], Any]:
            with torch.no_grad(), _Watching(args, now := dict[int, Tensor]()):
                is_same = are_alike(expected, self._function(*args))
            if not (is_same and now.keys() <= found.keys()):
                raise RuntimeError(
                    f"{self._what} has changed since the forward pass, so its gradients would be wrong; "
                    "call backward before you change it, or rebind a variable that it reads"
                )
            stand_ins = dict(zip(found, values, strict=True))

            def reading_them(function: Callable[..., Any]) -> Callable[..., Any]:
                def call(*args: Any, **kwargs: Any) -> Any:
                    with _Replacing(stand_ins):
                        return function(*args, **kwargs)

                return call if stand_ins else function

            return reading_them

        return Reading(tuple(found.values()), replay, is_complete)

    def replayed(self, reading: Reading, values: Sequence[Tensor]) -> "Closure":
        """The same function, with those `values` for the tensors of a `reading`."""
        other = copy.copy(self)
        other._function, other._watches = reading.replay(*values)(self._function), False
        other._found, other._is_opaque = {id(x): x for x in values}, not reading.is_complete
        return other
