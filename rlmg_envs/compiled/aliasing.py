"""The equivalent of C's ``restrict`` for the parameters of a `subroutine`."""

from typing import Any

from numba.core import cgutils

from rlmg_envs.compiled.lanes import intrinsic


@intrinsic
def restrict(typing: Any, arrays: Any) -> Any:
    """Return ``arrays``, the calling function's only parameter that holds arrays, declared disjoint.

    The results have no reference counts. An `inline` function would lose the declaration.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        for parameter in builder.function.args:
            if parameter.type.is_pointer:
                parameter.add_attribute("noalias")
        results = [
            builder.insert_value(array, array.type.elements[0](None), 0)  # Member 0 is meminfo.
            for array in cgutils.unpack_tuple(builder, arguments[0])
        ]
        return context.make_tuple(builder, arrays, results)

    return arrays(arrays), build
