//===- AllocateSharedMemory.cpp - Where a kernel's buffers lie ------------===//

#include "Dialect/InsumGPU/Utils/Tiles.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Dominance.h"

namespace mlir::insum {
#define GEN_PASS_DEF_ALLOCATESHAREDMEMORYPASS
#include "insum/Dialect/InsumGPU/Transforms/Passes.h.inc"

/// The shared memory that each thread block takes beside its own.
static constexpr int64_t kReservedBytes = 1024;

namespace {
struct SharedBuffer {
  Operation *op;
  int64_t bytes, alignment;
  /// Its place in the order of the kernel's buffers.
  size_t number;
  SmallVector<Operation *, 1> frees;
  int64_t offset = 0;
};
} // namespace

static FailureOr<SmallVector<SharedBuffer>> listBuffers(gpu::GPUFuncOp kernel) {
  SmallVector<SharedBuffer> buffers;
  WalkResult result = kernel.walk([&](Operation *op) -> WalkResult {
    if (auto barriers = dyn_cast<nvgpu::MBarrierCreateOp>(op))
      buffers.push_back(
          {op, 8 * barriers.getType().getNumBarriers(), 8, buffers.size()});
    if (auto free = dyn_cast<memref::DeallocOp>(op)) {
      auto *freed = llvm::find_if(buffers, [&](const SharedBuffer &buffer) {
        return buffer.op == free.getMemref().getDefiningOp();
      });
      if (freed == buffers.end())
        return op->emitError(
            "expected a kernel to free only what an alloc gave it");
      freed->frees.push_back(op);
    }
    auto alloc = dyn_cast<memref::AllocOp>(op);
    if (!alloc)
      return success();
    MemRefType type = alloc.getType();
    if (!gpu::GPUDialect::hasWorkgroupMemoryAddressSpace(type) ||
        !type.hasStaticShape() || !type.getLayout().isIdentity() ||
        !type.getElementType().isIntOrFloat() ||
        !llvm::isPowerOf2_64(type.getElementTypeBitWidth()) ||
        llvm::product_of(type.getShape(), 1.0) > 0x1p30)
      return op->emitError("expected a kernel to allocate only plain static "
                           "buffers of numbers, in workgroup memory");
    int64_t element = std::max<int64_t>(1, getBytes(type));
    buffers.push_back({op, type.getNumElements() * element,
                       int64_t(alloc.getAlignment().value_or(element)),
                       buffers.size()});
    return success();
  });
  if (result.wasInterrupted())
    return failure();
  return buffers;
}

/// Gives each the first place that is free all its life, from the largest, and
/// returns the total.
static int64_t place(MutableArrayRef<SharedBuffer> buffers) {
  llvm::sort(buffers, [](const auto &left, const auto &right) {
    return std::pair(right.bytes, left.number) <
           std::pair(left.bytes, right.number);
  });
  DominanceInfo dominance;
  // A dealloc in one branch ends nothing for the other.
  auto endsBefore = [&](const SharedBuffer &old, const SharedBuffer &fresh) {
    auto isBefore = [&](Operation *free) {
      return dominance.properlyDominates(free, fresh.op);
    };
    return llvm::any_of(old.frees, isBefore) ||
           (old.number < fresh.number && !old.frees.empty() &&
            !old.op->getBlock()->findAncestorOpInBlock(*fresh.op));
  };
  int64_t total = 0;
  for (auto [count, buffer] : llvm::enumerate(buffers)) {
    for (bool moved = true; std::exchange(moved, false);) {
      for (const SharedBuffer &other : buffers.take_front(count)) {
        if (!endsBefore(other, buffer) && !endsBefore(buffer, other) &&
            other.offset < buffer.offset + buffer.bytes &&
            buffer.offset < other.offset + other.bytes) {
          buffer.offset =
              llvm::alignTo(other.offset + other.bytes, buffer.alignment);
          moved = true;
        }
      }
    }
    total = std::max(total, buffer.offset + buffer.bytes);
  }
  return total;
}

static void replaceByView(const SharedBuffer &buffer) {
  Emit b(buffer.op->getLoc(), buffer.op);
  auto alloc = dyn_cast<memref::AllocOp>(buffer.op);
  if (!alloc)
    return buffer.op->setAttr(kOffsetAttrName,
                              b.getI64IntegerAttr(buffer.offset));
  for (Operation *user : llvm::make_early_inc_range(alloc->getUsers()))
    if (isa<memref::DeallocOp>(user))
      user->erase();
  Value bytes = gpu::DynamicSharedMemoryOp::create(
      b, MemRefType::get({ShapedType::kDynamic}, b.getI8Type(), AffineMap(),
                         alloc.getType().getMemorySpace()));
  alloc.replaceAllUsesWith(memref::ViewOp::create(b, alloc.getType(), bytes,
                                                  b.index(buffer.offset),
                                                  ValueRange())
                               .getResult());
  alloc.erase();
}

static LogicalResult allocate(gpu::GPUFuncOp kernel,
                              ArrayRef<gpu::LaunchFuncOp> launches,
                              const Target &target) {
  FailureOr<SmallVector<SharedBuffer>> buffers = listBuffers(kernel);
  if (failed(buffers) || buffers->empty())
    return success(succeeded(buffers));
  // Such a kernel has placed its buffers already.
  if (kernel
          .walk([](gpu::DynamicSharedMemoryOp) {
            return WalkResult::interrupt();
          })
          .wasInterrupted()) {
    for (const SharedBuffer &buffer : *buffers)
      if (isa<memref::AllocOp>(buffer.op))
        return buffer.op->emitError(
            "expected no alloc beside gpu.dynamic_shared_memory");
    return success();
  }
  int64_t total = place(*buffers);
  if (total > target.sharedBytes)
    return kernel.emitError("the schedule needs ")
           << total << " bytes of shared memory, and " << target.name << " has "
           << target.sharedBytes;
  llvm::for_each(*buffers, replaceByView);

  // Asking for more blocks than fit would only take registers from each.
  StringRef name = NVVM::NVVMDialect::getMinctasmAttrName();
  auto blocks = kernel->getAttrOfType<IntegerAttr>(name);
  if (blocks) {
    int64_t fit =
        (target.sharedBytes + kReservedBytes) / (total + kReservedBytes);
    blocks = IntegerAttr::get(blocks.getType(), std::min(blocks.getInt(), fit));
    kernel->setAttr(name, blocks);
  }
  for (gpu::LaunchFuncOp launch : launches) {
    Emit b(launch.getLoc(), launch);
    launch.getDynamicSharedMemorySizeMutable().assign(b.i32(total));
    if (blocks && launch->hasAttr(kResidentAttrName))
      launch->setAttr(kResidentAttrName, blocks);
  }
  return success();
}

namespace {
struct AllocateSharedMemoryPass
    : impl::AllocateSharedMemoryPassBase<AllocateSharedMemoryPass> {
  using Base::Base;
  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<Target> target =
        lookUpTarget(arch, module.getLoc(), /*mayBeCpu=*/false);
    if (failed(target))
      return signalPassFailure();
    for (auto kernels : module.getOps<gpu::GPUModuleOp>())
      for (auto kernel : kernels.getOps<gpu::GPUFuncOp>())
        if (failed(allocate(kernel, findLaunches(kernel), *target)))
          return signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
