//===- InsumGPU.h - The dialect of tiles with layouts ---------------------===//

#ifndef INSUM_DIALECT_INSUMGPU_IR_INSUMGPU_H
#define INSUM_DIALECT_INSUMGPU_IR_INSUMGPU_H

#include "insum/Dialect/Insum/IR/Insum.h"
#include "insum/Dialect/InsumGPU/IR/LinearMap.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/IR/TensorEncoding.h"

namespace mlir::insum {

constexpr int64_t kWarpSize = 32, kWarpgroupSize = 128;

/// The step along an axis that one bit of a thread's number stands for. A step
/// of 0 has no axis.
struct ThreadBit {
  int64_t axis = -1, step = 0;

  bool operator==(const ThreadBit &other) const {
    return axis == other.axis && step == other.step;
  }
  friend llvm::hash_code hash_value(const ThreadBit &bit) {
    return llvm::hash_combine(bit.axis, bit.step);
  }
};

} // namespace mlir::insum

#include "insum/Dialect/InsumGPU/IR/InsumGPUDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "insum/Dialect/InsumGPU/IR/InsumGPUAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "insum/Dialect/InsumGPU/IR/InsumGPUTypes.h.inc"

#define GET_OP_CLASSES
#include "insum/Dialect/InsumGPU/IR/InsumGPUOps.h.inc"

namespace mlir::insum {

using Coordinates = SmallVector<int64_t>;

inline bool isTile(Value value) {
  return isa<RankedTensorType>(value.getType());
}
/// Of a tile in registers or in shared memory.
RankedTensorType getTileType(Value tile);
inline ArrayRef<int64_t> getTileShape(Value tile) {
  return getTileType(tile).getShape();
}
/// Null if the tile has none yet.
inline LinearLayoutAttr getLayout(Value tile) {
  return dyn_cast_if_present<LinearLayoutAttr>(getTileType(tile).getEncoding());
}

/// The registers in which each thread holds a tile with some shape and layout.
class Distribution {
public:
  Distribution(ArrayRef<int64_t> shape, LinearLayoutAttr layout);
  explicit Distribution(Value tile)
      : Distribution(getTileShape(tile), insum::getLayout(tile)) {}

  ArrayRef<int64_t> getShape() const { return shape; }
  LinearLayoutAttr getLayout() const { return layout; }
  /// The elements in each register.
  int64_t getWidth() const { return width; }
  LinearMap getThreadMap(int64_t axis) const {
    return layout.getThreadMap(axis, shape[axis]);
  }
  /// The bits of a thread's number that only tell copies apart.
  int64_t getCopyBits() const;
  /// Where the registers of thread 0 start along `axis`, in order.
  ArrayRef<int64_t> getStarts(int64_t axis) const { return starts[axis]; }
  int64_t getNumRegisters() const;
  /// Where each register of thread 0 starts, in row-major order.
  SmallVector<Coordinates> getRegisters() const;
  /// The register that has an element of thread 0, in any tile that this one
  /// broadcasts to.
  int64_t find(ArrayRef<int64_t> coordinates) const;
  /// Whether each thread holds the same elements in the same registers.
  bool isLike(const Distribution &other) const;

private:
  Coordinates shape;
  LinearLayoutAttr layout;
  int64_t width = 1;
  SmallVector<Coordinates, 0> starts;
};

} // namespace mlir::insum

#endif // INSUM_DIALECT_INSUMGPU_IR_INSUMGPU_H
