//===- InsumGPUBase.td - The dialect of kernels, and layouts *- tablegen -*-===//

#ifndef INSUM_GPU_BASE
#define INSUM_GPU_BASE

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/TensorEncoding.td"

def InsumGPU_Dialect : Dialect {
  let name = "insum_gpu";
  let cppNamespace = "::mlir::insum";
  let summary = "The tiles of a kernel, in registers and in shared memory";
  let description = [{
    A kernel is the code of one thread. Its scalars are that thread's own. Its
    *tiles* are tensors with one axis for each index of the statement, which the
    threads of a team, a warp or a block hold together. A tile's type has a
    *layout*, which says who holds what. `arith` and `math` ops, `insum.gather`,
    `insum.scatter` and `scf` work on tiles too. A CPU's kernel is a team of one.

    Layouts are in types so that no upstream rewrite can lose one. `vector` types
    have no room for them.

    Both kinds of layout are linear over XOR: each bit of a thread's number stands
    for a step along an axis, and each bit of a coordinate for an offset in shared
    memory. Their composition gives every address, swizzled or not.
  }];
  let dependentDialects = ["::mlir::nvgpu::NVGPUDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def InsumGPU_LinearLayoutAttr : AttrDef<InsumGPU_Dialect, "LinearLayout",
    [DeclareAttrInterfaceMethods<VerifiableTensorEncoding>]> {
  let mnemonic = "layout";
  let summary = "Which thread and register hold each element of a tile";
  let description = [{
    A register holds `width` neighbours along one axis. Each entry of `threads`
    is the step that one bit of the thread's number stands for, from the lowest.
    The bits of a coordinate that are left over select a register. With

    ```mlir
    #insum_gpu.layout<vector = d1 * 2, threads = [d1 * 2, d0 * 1]>
    ```

    a 2x8 tile is held by the threads

        0 0 1 1 0 0 1 1
        2 2 3 3 2 2 3 3

    in two registers of two elements each. A step of `0`, or one that leaves the
    tile, gives those threads copies. So a tile and its broadcast have one layout.
    Threads that differ in a bit beyond the list have different tiles.

    Constraints:

    1. The width and the steps are powers of two, and no two are the same bit.
    2. Each size of the tile is a power of two, or a multiple of twice the largest
       step along its axis.
  }];
  let parameters = (ins "int64_t":$vector, "int64_t":$width,
                        ArrayRefParameter<"ThreadBit">:$threads);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// The layout that a schedule's `lanes` describe.
    static LinearLayoutAttr of(LayoutAttr lanes);
    int64_t getNumThreads() const { return int64_t(1) << getThreads().size(); }
    /// From a thread's number to its first coordinate along an axis of `size`.
    LinearMap getThreadMap(int64_t axis, int64_t size) const;
    /// The same layout for a tile that one warp holds alone.
    LinearLayoutAttr getWarpLayout() const;
    /// The bits that tell warps apart.
    ArrayRef<ThreadBit> getWarps() const {
      return getThreads().drop_front(getWarpLayout().getThreads().size());
    }
  }];
}

def InsumGPU_SharedTileType : TypeDef<InsumGPU_Dialect, "SharedTile"> {
  let mnemonic = "shared";
  let summary = "A tile in shared memory";
  let description = [{
    There is a list for each axis, with an offset for each bit of a coordinate.
    An element lies at the XOR of the offsets of its bits. This is a row-major
    4x4 tile, whose odd rows have their halves swapped:

    ```mlir
    !insum_gpu.shared<tensor<4x4xf32>, [[6, 8], [1, 2]]>
    ```
  }];
  let parameters = (ins "RankedTensorType":$tile,
                        ArrayRefParameter<"int64_t">:$offsets);
  let builders = [TypeBuilderWithInferredContext<
      (ins "ShapedType":$tile, "ArrayRef<LinearMap>":$axes)>];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    ArrayRef<int64_t> getShape() const { return getTile().getShape(); }
    Type getElementType() const { return getTile().getElementType(); }
    /// From a coordinate along `axis` to its offset.
    LinearMap getMap(int64_t axis) const;
    /// The elements of memory that it spans.
    int64_t getSize() const;
    /// The axis whose neighbours are neighbours in memory, or -1.
    int64_t getContiguousAxis() const;
    /// How many aligned neighbours along `axis` always lie together.
    int64_t getContiguity(int64_t axis) const;
  }];
}

#endif // INSUM_GPU_BASE
