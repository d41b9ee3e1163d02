"""Spares Triton's interpreter costs that are many times that of the kernels' own operations.

It patches the whole language again at each call of a jitted function, computes integers twice for
overflow assertions that are switched off, and builds the same types anew for every operation.
"""

import contextlib
import dataclasses
from functools import cache
from types import SimpleNamespace
from unittest import mock


@contextlib.contextmanager
def quick_interpreter():
    import triton.language as tl
    from triton.runtime import interpreter

    builder = interpreter.interpreter_builder
    options = dataclasses.replace(builder.options, sanitize_overflow=False)
    scope = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))

    def patch_nothing(function):  # a mock would record every call
        return type(scope)()

    with contextlib.ExitStack() as stack:
        stack.callback(scope.restore)
        stack.enter_context(mock.patch.object(builder, "options", options))
        stack.enter_context(mock.patch.object(interpreter, "_patch_lang", patch_nothing))
        for owner, name, function in _shortcuts():
            stack.enter_context(mock.patch.object(owner, name, function))
        yield


@cache
def _shortcuts():
    from triton.language import block_type
    from triton.language.semantic import TritonSemantic
    from triton.runtime import interpreter

    broadcast = TritonSemantic.broadcast_impl_value

    def broadcast_if_needed(semantic, lhs, rhs):
        same = lhs.type.is_block() == rhs.type.is_block()
        if same and lhs.handle.data.shape == rhs.handle.data.shape:
            return lhs, rhs
        return broadcast(semantic, lhs, rhs)

    return [
        (TritonSemantic, "broadcast_impl_value", broadcast_if_needed),
        (interpreter, "_get_np_dtype", _by_names(interpreter._get_np_dtype)),
        (block_type, "with_element_ty", _by_names(block_type.with_element_ty)),
        (block_type, "to_ir", _by_names(block_type.to_ir)),
    ]


def _by_names(function):
    """Caches a function of types. Comparing the types themselves would take as long as it does."""
    known = {}

    def cached(*arguments):
        key = tuple([getattr(each, "name", None) for each in arguments])
        if key not in known:
            known[key] = function(*arguments)
        return known[key]

    return cached
