"""Runs small hand-written kernels, in the simulator or on a GPU."""

import math
import re

import numpy as np

import insum

TYPES = {
    "int32": "i32",
    "int64": "i64",
    "float16": "f16",
    "float32": "f32",
    "float64": "f64",
}
SHARED = "#gpu.address_space<workgroup>"

# On one line, so that an error's line number counts from the body's start.
TEMPLATE = (
    "module attributes {{gpu.container_module}} {{ gpu.module @kernels {{ "
    "gpu.func @probe({parameters}) kernel {{ {constants} "
    "%thread = gpu.thread_id x  %block = gpu.block_id x "
    "%lane = arith.index_cast %thread : index to i32 "
    "%bytes = gpu.dynamic_shared_memory : memref<?xi8, {space}> "
    "%shared = memref.view %bytes[%c0][] : memref<?xi8, {space}> to {shared} {body}"
    """
    gpu.return }} }}
    func.func @main({parameters}, %stream: !llvm.ptr) {{
      %one = arith.constant 1 : index
      %blocks = arith.constant {blocks} : index
      %threads = arith.constant {threads} : index
      %size = arith.constant {size} : i32
      gpu.launch_func <%stream : !llvm.ptr> @kernels::@probe
          blocks in (%blocks, %one, %one) threads in (%threads, %one, %one)
          dynamic_shared_memory_size %size args({parameters})
      return
    }} }}"""
)


def get_bytes(shape):
    *sizes, element = shape.split("x")
    return math.prod(map(int, sizes)) * int(element[1:]) // 8


def run(target, body, threads=32, blocks=1, seed=0, shared="256xi32", **arrays):
    """Runs `body` on `arrays`, which it updates.

    The body has each array as %name, of type !name; %thread, %block and, as an i32,
    %lane; %shared, of type !shared; and %cN and %iN for any index or i32 N.
    """
    types = {
        name: "memref<"
        + "".join(f"{n}x" for n in each.shape)
        + TYPES[each.dtype.name]
        + ">"
        for name, each in arrays.items()
    }
    parameters = ", ".join(f"%{name} : {type}" for name, type in types.items())
    types["shared"] = f"memref<{shared}, {SHARED}>"
    constants = " ".join(
        f"%{kind}{value} = arith.constant {value} : {'index' if kind == 'c' else 'i32'}"
        for kind, value in sorted({("c", "0"), *re.findall(r"%([ci])(\d+)\b", body)})
    )
    program = TEMPLATE.format(
        parameters=parameters,
        constants=constants + " %all = arith.constant -1 : i32",
        space=SHARED,
        shared=types["shared"],
        body=re.sub(r"!(\w+)\b(?!\.)", lambda name: types[name[1]], body),
        size=get_bytes(shared),
        blocks=blocks,
        threads=threads,
    )
    options = {"target": target, "seed": str(seed)}
    insum._core.run_program(program, options, list(arrays.values()))


def words(*shape):
    return np.zeros(shape, np.int32)
