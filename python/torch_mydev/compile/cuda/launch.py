"""The source and the call of one launch. It has one kernel, or several that need nothing of each other."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sympy
from torch._inductor.utils import IndentedBuffer, get_fused_kernel_name, get_kernel_metadata
from torch._inductor.virtualized import V

from torch_mydev.compile.cuda.dtypes import TYPE_NAMES
from torch_mydev.compile.cuda.kernel import CudaKernel
from torch_mydev.compile.cuda.teams import BLOCK_THREADS

_MAX_NAME_LENGTH = 80


class _Parameter(NamedTuple):
    type: str
    name: str
    argument: str
    kind: str  # A letter of the launcher's signature: see torch_ext/compile/generated_kernel.h.


class _Part(NamedTuple):
    """A kernel, as a device function that takes the number of a block of its own."""

    body: str
    parameters: list[_Parameter]
    sinks: dict[str | None, str]
    blocks: str


def write_launch(kernels: Sequence[CudaKernel]) -> tuple[str, list[str]]:
    """Allocates the results and defines the launch's function. Returns its name, and the arguments of its call."""
    wrapper = V.graph.wrapper_code
    nodes = [node for kernel in kernels for node in kernel.features.scheduler_nodes()]
    parts = [_part_of(kernel) for kernel in kernels]
    messages = list(dict.fromkeys(message for part in parts for message in part.sinks))
    functions, statements, parameters = _dispatch(parts, messages)
    declarations = [f"{parameter.type} {parameter.name}" for parameter in parameters]
    declarations += [f"ErrorSink sink{number}" for number in range(len(messages))]
    # With no number in it, so that the kernel cache serves equal kernels of different graphs.
    function = get_fused_kernel_name(nodes, "original_aten")[:_MAX_NAME_LENGTH]
    headers = sorted({header for kernel in kernels for header in kernel.ops.headers})
    # Unless it is told that fewer blocks will do, ptxas saves registers by putting off a loop's loads.
    has_loop = any(kernel.has_rows and not kernel.program.persistent for kernel in kernels)
    bounds = f"{BLOCK_THREADS}, 1" if has_loop else BLOCK_THREADS
    lines = [
        *(f'#include "csrc/cuda/kernels/{header}"' for header in headers),
        "",
        "namespace mydev::device {",
        *functions,
        _function(
            f"__global__ void __launch_bounds__({bounds}) {function}",
            declarations,
            "".join(f"    {statement}\n" for statement in statements),
        ),
        "}",
    ]
    source = "\n".join(lines)
    signature = "".join(parameter.kind for parameter in parameters)
    if V.graph.cpp_wrapper:
        definition = wrapper.describe_kernel(function, signature, messages, source)
    else:
        definition = f"GeneratedKernel({function!r}, {signature!r}, {messages!r}, r'''\n{source}\n''')"
    if definition not in wrapper.src_to_kernel:
        name = wrapper.src_to_kernel[definition] = f"mydev_{function}_{wrapper.next_kernel_suffix()}"
        wrapper.define_kernel(name, definition, "\n".join(get_kernel_metadata(nodes, wrapper)))
    blocks = " + ".join(part.blocks if part.blocks.isdigit() else f"({part.blocks})" for part in parts)
    arguments = [str(nodes[0].get_device().index), blocks, *(parameter.argument for parameter in parameters)]
    return wrapper.src_to_kernel[definition], arguments


def _part_of(kernel: CudaKernel) -> _Part:
    body = IndentedBuffer(initial_indent=1)
    with V.set_kernel_handler(kernel):
        kernel.write_body(body)
        parameters = list(_parameters(kernel))
        for node in kernel.features.scheduler_nodes():
            node.mark_run()
    V.graph.removed_buffers |= kernel.removed_buffers
    V.graph.inplaced_to_remove |= kernel.inplaced_to_remove
    return _Part(body.getvalue(), parameters, kernel.ops.sinks, kernel.block_count())


def _dispatch(parts: Sequence[_Part], messages: list[Any]) -> tuple[list[str], list[str], list[_Parameter]]:
    """The parts' functions, the statements that give each its share of the blocks, and the parameters of those."""
    functions: dict[tuple[str, ...], str] = {}
    statements = ["uint32_t block = blockIdx.x;"]
    parameters: list[_Parameter] = []
    for number, part in enumerate(parts):
        declarations = ["uint32_t block", *(f"{each.type} {each.name}" for each in part.parameters)]
        declarations += [f"const ErrorSink& {name}" for name in part.sinks.values()]
        function = functions.setdefault((part.body, *declarations), f"part{len(functions)}")
        own = [each._replace(name=f"{each.name}_{number}") for each in part.parameters]
        parameters += own
        arguments = ["block", *(each.name for each in own), *(f"sink{messages.index(each)}" for each in part.sinks)]
        call = f"{function}<kAligned>({', '.join(arguments)});"
        if part is parts[-1]:
            statements.append(call)
            break
        blocks = part.blocks
        if not blocks.isdigit():
            parameters.append(_Parameter("int64_t", f"blocks_{number}", blocks, "i"))
            blocks = parameters[-1].name
        statements += [f"if (block < {blocks}) return {call}", f"block -= {blocks};"]
    sources = [_function(f"MYDEV_INLINE void {name}", rest, body) for (body, *rest), name in functions.items()]
    return sources, statements, parameters


def _function(head: str, declarations: Sequence[str], body: str) -> str:
    parameters = ",\n".join(f"        {declaration}" for declaration in declarations)
    return f"template <bool kAligned>\n{head}(\n{parameters}) {{\n{body}}}"


def _parameters(kernel: CudaKernel) -> Iterator[_Parameter]:
    definitions, arguments, _, dtypes = kernel.args.python_argdefs()
    for definition, argument, dtype in zip(definitions, arguments, dtypes, strict=True):
        name = definition.name
        if isinstance(argument, sympy.Expr):
            cpp_type, kind = ("int64_t", "i") if argument.is_integer else ("double", "d")
            yield _Parameter(cpp_type, name, V.graph.wrapper_code.codegen_sizevar(argument), kind)
        elif kernel.is_passed_by_value(argument):
            yield _Parameter(TYPE_NAMES[dtype], name, argument, "s")
        else:
            constness = "const " if kernel.args.input_buffers.get(argument) == name else ""
            restriction = "" if kernel.features.get_mutations() else " __restrict__"
            kind = "v" if name in kernel.ops.vector_pointers else "p"
            yield _Parameter(f"{constness}{TYPE_NAMES[dtype]}*{restriction}", name, argument, kind)
    if team_size := kernel.dynamic_team_size():
        yield _Parameter("int64_t", "team_size", team_size, "i")
