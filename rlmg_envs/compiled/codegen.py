"""Changes to how Numba drives LLVM."""

import secrets
from types import SimpleNamespace
from typing import Any

from numba.core.bytecode import FunctionIdentity
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from rlmg_envs.base.terminal import announce_compilation
from rlmg_envs.compiled.pipeline import avoid_repeated_work, create_pass_manager

# A symbol contains this id. Numba counts from 1 in each process, so two cached kernels could share one.
FunctionIdentity._unique_ids = iter(lambda: secrets.randbits(48), None)


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    """Aligns the stack. Else the vectors that spill there straddle cache lines, and at times pages."""

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            if not function.is_declaration:
                function.attributes.alignstack = 64
                function.attributes.add("nounwind")  # llvmlite drops a lone alignstack.
        super().add_ir_module(module)

    def _optimize_functions(self, module: Any) -> None:
        """Runs no passes, as those of the whole module repeat their work."""
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        # In LLVM 22, a vectorized `if flags[i]: value = a[i]; a[i] = 0` loads after it stores.
        manager, builder = self._codegen._module_pass_manager(loop_vectorize=False, opt=2)
        manager.run(self._final_module, builder)


class _HelperLibrary(_KernelLibrary):
    """Makes no machine code, as a helper runs only inside a kernel."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


def _with_library(library: type) -> type:
    class Pipeline(Compiler):  # type: ignore[misc]
        def define_pipelines(self) -> list[Any]:
            return [create_pass_manager()]

        def compile_extra(self, function: Any) -> Any:
            announce_compilation()
            self.state.library = library(self.state.targetctx.codegen(), function.__qualname__)
            self.state.library.enable_object_caching()
            with avoid_repeated_work():
                return super().compile_extra(function)

    return Pipeline


FOR_KERNELS, FOR_HELPERS = _with_library(_KernelLibrary), _with_library(_HelperLibrary)
