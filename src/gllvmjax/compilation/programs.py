"""Compile a function and its pullback once for each model structure.

Everything runs in float64 inside a context, so JAX's global settings are never touched.
"""

from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache, partial
from itertools import count
from math import prod
from typing import Any

import jax
import numpy as np

from gllvmjax.compilation.cache import kept_on_disk

# XLA renames its options often, so only those that it knows are passed.
_OPTIONS: dict[str, Any] = {
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_parallel_codegen_split_count": 2,
    # Or XLA writes out a broadcast in order to sum it.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    # The rest are for light programs: they halve the wait for compilation, and spare threads' hand-overs.
    "xla_cpu_use_fusion_emitters": False,
    "xla_backend_optimization_level": 1,
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",  # it makes three or four kernels of each long sum
}
_ONLY_IF_LIGHT = list(_OPTIONS)[3:]
_HEAVY = 1_000_000  # numbers in the data of a program whose running time outweighs its compilation
_PROGRAMS_KEPT = 64
_traces = count(1)


class Program:
    """`function(structure, varied, fixed)`, differentiated in `varied`. Data are arguments, not constants."""

    def __init__(self, function: Callable[..., Any], structure: Hashable, varied: Any, fixed: Any) -> None:
        with jax.enable_x64(True):
            self._forward, self._backward = _kept(_compile_pair, function, structure, *_signature(varied, fixed))

    def __call__(self, varied: Any, fixed: Any) -> tuple[Any, Callable[[Any], Any]]:
        """The outputs, and the map from a gradient in them to the gradient in `varied`. All are NumPy's."""
        with jax.enable_x64(True):
            outputs, saved = self._forward(varied, fixed)

        def pull_back(gradient: Any) -> Any:
            with jax.enable_x64(True):
                return jax.tree.map(np.asarray, self._backward(saved, gradient, fixed))

        return jax.tree.map(np.asarray, outputs), pull_back


def compiled(function: Callable[..., Any], structure: Any, *example: Any, keep: bool = True) -> Callable[..., Any]:
    """`function(structure, ...)` for arguments shaped like the example. Its results stay on the device.

    Unless `keep`, the structure need not be hashable, and the program lives only as long as its caller holds it.
    """
    with jax.enable_x64(True):
        program = (partial(_kept, _compile_whole) if keep else _compile_whole)(
            function, structure, *_signature(*example)
        )[0]

    def run(*arguments: Any) -> Any:
        with jax.enable_x64(True):
            return program(*arguments)

    return run


def call(function: Callable[..., Any], structure: Hashable, *arguments: Any) -> Any:
    """`function(structure, ...)`, as NumPy's arrays."""
    return jax.tree.map(np.array, compiled(function, structure, *arguments)(*arguments))


def _signature(*arguments: Any) -> tuple[Any, tuple[Any, ...]]:
    leaves, tree = jax.tree.flatten(arguments)
    return tree, tuple((leaf.shape, leaf.dtype) for leaf in leaves)


def _to_trace(tree: Any, shapes: tuple[Any, ...]) -> Any:
    """Abstract arguments. JAX keeps its own functions' traces for every shape, so now and then they are dropped."""
    if not next(_traces) % _PROGRAMS_KEPT:
        jax.clear_caches()
    return jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(*shape) for shape in shapes])


def _options_for(shapes: tuple[Any, ...]) -> dict[str, Any]:
    heavy = sum(prod(shape) for shape, _ in shapes) > _HEAVY
    return {name: value for name, value in _known_options().items() if not (heavy and name in _ONLY_IF_LIGHT)}


def _compile_whole(function: Callable[..., Any], structure: Hashable, tree: Any, shapes: tuple[Any, ...]) -> Any:
    return [jax.jit(partial(function, structure)).lower(*_to_trace(tree, shapes)).compile(_options_for(shapes))]


@lru_cache(maxsize=_PROGRAMS_KEPT)
def _kept(compile: Callable[..., Any], *specification: Any) -> Any:
    return kept_on_disk((compile, specification), partial(compile, *specification))


def on_device(arrays: Any) -> Any:
    with jax.enable_x64(True):
        return jax.device_put(arrays)


def _compile_pair(function: Callable[..., Any], structure: Hashable, tree: Any, shapes: tuple[Any, ...]) -> Any:
    varied, fixed = _to_trace(tree, shapes)
    rebuild: list[Callable[..., Any]] = []

    def forward(varied: Any, fixed: Any) -> Any:
        outputs, pull_back = jax.vjp(partial(function, structure, fixed=fixed), varied)
        # What the pullback needs of the data it reads again, which saves copying them on every call.
        leaves, closure = jax.tree.flatten(pull_back)
        known = {id(leaf): k for k, leaf in enumerate(jax.tree.leaves(fixed))}
        sources = [known.get(id(leaf)) for leaf in leaves]
        rebuild.append(
            lambda saved, data: jax.tree.unflatten(closure, [next(saved) if k is None else data[k] for k in sources])
        )
        return outputs, [leaf for leaf, k in zip(leaves, sources, strict=True) if k is None]

    def backward(saved: Any, gradient: Any, fixed: Any) -> Any:
        return rebuild[0](iter(saved), jax.tree.leaves(fixed))(gradient)[0]

    with ThreadPoolExecutor(1) as pool:
        chosen = pool.submit(_options_for, shapes)
        lowered = jax.jit(forward).lower(varied, fixed)
        options = chosen.result()
        first = pool.submit(lowered.compile, options)
        outputs, saved = lowered.out_info
        second = jax.jit(backward).lower(saved, outputs, fixed).compile(options)
        return first.result(), second


@cache
def _known_options() -> dict[str, Any]:
    def accepted(options: dict[str, Any]) -> bool:
        try:
            jax.jit(lambda: None).lower().compile(options)
        except jax.errors.JaxRuntimeError:
            return False
        return True

    return (
        _OPTIONS if accepted(_OPTIONS) else {name: value for name, value in _OPTIONS.items() if accepted({name: value})}
    )
