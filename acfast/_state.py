"""What a Python function can reach and change, so that one with a memory is never taken for a formula."""

import functools
import random
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

_MOST_OBJECTS, _MOST_BYTES = 2000, 2**16
_HIDDEN = Iterator, random.Random, np.random.Generator, np.random.RandomState, torch.Generator
_VALUES = bool, int, float, complex, str, bytes, np.generic, types.NoneType
_LIBRARIES = "acfast", "builtins", "numpy", "scipy", "torch"


def state_of(function: Any) -> list[Any] | None:
    """Two of these are equal if nothing that `function` reaches has changed between them, or None if that cannot be
    told. It follows closures, the globals that the code names, attributes and containers."""
    state: list[Any] = []
    seen: dict[int, Any] = {}
    waiting, names = [function], set[str]()
    while waiting:
        x = waiting.pop()
        if isinstance(x, _VALUES):
            state.append(repr(x))
        elif isinstance(x, _HIDDEN) or len(state) > _MOST_OBJECTS:
            return None
        elif id(x) not in seen:
            seen[id(x)] = x
            state.append((id(x), _contents(x)))
            waiting += _parts(x, names)
    return state


def _contents(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        return None if x.is_inference() else x._version
    return x.flat[: _MOST_BYTES // x.itemsize].tobytes() if isinstance(x, np.ndarray) and x.itemsize else None


def _parts(x: Any, names: set[str]) -> Iterable[Any]:
    """Of a module or a class, those by the `names` in the code so far."""
    if isinstance(x, dict | list | tuple | set | deque):
        return [len(x), *(x.values() if isinstance(x, dict) else x)]
    if isinstance(x, functools.partial):
        return x.func, x.args, x.keywords
    if isinstance(x, types.MethodType | types.BuiltinMethodType):
        return x.__self__, getattr(x, "__func__", None)
    if isinstance(x, types.FunctionType | types.ModuleType | type):
        module = x.__name__ if isinstance(x, types.ModuleType) else x.__module__ or ""
        if module.partition(".")[0] in _LIBRARIES and not isinstance(x, types.FunctionType):
            return ()
        if not isinstance(x, types.FunctionType):
            is_own = isinstance(x, type)
            return [
                each
                for name, each in vars(x).items()
                if name in names or (is_own and name[0] != "_") or name == "__call__"
            ]
        names |= (own := _names_in(x.__code__))
        named = (
            ()
            if module.partition(".")[0] in _LIBRARIES
            else (x.__globals__.get(name) for name in sorted(own))
        )
        return [*named, *(x.__closure__ or ()), x.__defaults__, x.__kwdefaults__, vars(x)]
    if isinstance(x, types.CellType):
        return [x.cell_contents] if x != types.CellType() else []
    if isinstance(x, torch.Tensor | np.ndarray):
        return ()
    slots = (getattr(x, name, None) for name in getattr(type(x), "__slots__", ()))
    return [*getattr(x, "__dict__", {}).values(), *slots, type(x)]


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)
