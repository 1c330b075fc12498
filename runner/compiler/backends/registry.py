"""How a back end says which function writes which primitive."""

from collections.abc import Callable
from typing import TypeVar

from runner.compiler.ir import Primitive

Kernel = TypeVar("Kernel")


class Kernels(dict[Primitive, Kernel]):
    def on(self, *prims: Primitive) -> Callable[[Kernel], Kernel]:
        def register(kernel: Kernel) -> Kernel:
            self.update(dict.fromkeys(prims, kernel))
            return kernel

        return register
