//===- Warpgroups.cpp - Warpgroups, mbarriers and tensor maps in NVVM -----===//
//
// Upstream lowers these nvgpu ops for one layout of a matrix, and for barriers
// in static shared memory, which would put 1 KiB of padding before a ring.
//
//===----------------------------------------------------------------------===//

#include "Instructions.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Dialect/InsumGPU/IR/InsumGPU.h"
#include "insum/Dialect/InsumGPU/Transforms/Passes.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Conversion/NVGPUToNVVM/NVGPUToNVVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::insum {

/// The M of every instruction, and the bytes of its K.
static constexpr int64_t kHeight = 64, kDepthBytes = 32;
/// The unit of the offsets in a descriptor.
static constexpr int64_t kUnitBytes = 16;

static int64_t getElementBytes(MemRefType matrix) {
  return matrix.getElementType().isTF32() ? 4 : getBytes(matrix);
}

static MemRefType getMatrix(Value descriptor) {
  return cast<nvgpu::WarpgroupMatrixDescriptorType>(descriptor.getType())
      .getTensor();
}

static NVVM::WGMMATypes getOperandType(Type type) {
  using NVVM::WGMMATypes;
  return type.isF16()                  ? WGMMATypes::f16
         : type.isBF16()               ? WGMMATypes::bf16
         : type.isTF32()               ? WGMMATypes::tf32
         : isa<Float8E4M3FNType>(type) ? WGMMATypes::e4m3
         : isa<Float8E5M2Type>(type)   ? WGMMATypes::e5m2
                                       : WGMMATypes::s8;
}

namespace {
struct Builder64 : ImplicitLocOpBuilder {
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Value constant(unsigned bits, int64_t value) {
    return LLVM::ConstantOp::create(*this, getIntegerType(bits), value);
  }
  /// A descriptor, from its halves. Only the low one has an address.
  Value join(Value high, Value low) {
    return LLVM::OrOp::create(*this, high,
                              LLVM::ZExtOp::create(*this, getI64Type(), low));
  }
  Value narrow(Value value) {
    return LLVM::TruncOp::create(*this, getI32Type(), value);
  }
};

struct LowerDescriptor : ConvertOpToLLVMPattern<DescriptorOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(DescriptorOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Builder64 b(op.getLoc(), rewriter);
    MemRefType matrix = op.getType().getTensor();
    int64_t unit = kUnitBytes / getElementBytes(matrix),
            slab = op.getSlabWidth();
    int64_t toNextSlab = DescriptorOp::locate(matrix, 0, 1) == 1
                             ? DescriptorOp::locate(matrix, 0, slab)
                             : DescriptorOp::locate(matrix, slab, 0);
    int64_t toEighthRow = 8 * slab;
    uint64_t swizzle = slab / unit == 8 ? 1 : slab / unit == 4 ? 2 : 3;
    Value base = LLVM::PtrToIntOp::create(
        b, b.getI32Type(),
        MemRefDescriptor(adaptor.getBuffer()).alignedPtr(b, b.getLoc()));
    base = LLVM::UDivOp::create(
        b, LLVM::AndOp::create(b, base, b.constant(32, (1 << 18) - 1)),
        b.constant(32, kUnitBytes));
    Value low = LLVM::AddOp::create(
        b,
        LLVM::AddOp::create(b, base, b.constant(32, toNextSlab / unit << 16)),
        b.narrow(
            LLVM::UDivOp::create(b, adaptor.getFirst(), b.constant(64, unit))));
    rewriter.replaceOp(op, b.join(b.constant(64, int64_t(swizzle << 62) |
                                                     toEighthRow / unit << 32),
                                  low));
    return success();
  }
};

/// Either op is one group of instructions, for each depth and each 64 rows.
template <typename Op>
struct LowerWarpgroupMma : ConvertOpToLLVMPattern<Op> {
  using ConvertOpToLLVMPattern<Op>::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(Op op, typename Op::Adaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ValueRange left, metadata;
    Value given = op->getOperand(0);
    if constexpr (std::is_same_v<Op, WarpgroupMmaOp>) {
      left = adaptor.getMatrixA();
      metadata = adaptor.getMetadata();
    } else {
      left = adaptor.getOperands().take_front();
    }
    bool held = isa<VectorType>(given.getType()), sparse = !metadata.empty();
    MemRefType right = getMatrix(op.getDescriptorB());
    auto hasSlabs = [](MemRefType matrix) {
      AffineMap map = matrix.getLayout().getAffineMap();
      return map.getNumInputs() == 2 && map.getNumResults() == 1;
    };
    if (!hasSlabs(right) || (!held && !hasSlabs(getMatrix(given))))
      return rewriter.notifyMatchFailure(op, "descriptors of upstream's");

    Builder64 b(op.getLoc(), rewriter);
    int64_t bytes = getElementBytes(right),
            step = kDepthBytes / bytes << sparse;
    auto advance = [&](Value descriptor, MemRefType matrix, int64_t row,
                       int64_t column) {
      int64_t offset = DescriptorOp::locate(matrix, row, column) * bytes;
      return b.join(LLVM::AndOp::create(b, descriptor,
                                        b.constant(64, -(int64_t(1) << 32))),
                    LLVM::AddOp::create(b, b.narrow(descriptor),
                                        b.constant(32, offset / kUnitBytes)));
    };
    // Sums that have just been zeroed need not be.
    Value start = op.getMatrixC(), result = adaptor.getMatrixC();
    bool overwrites =
        !held && start.getParentBlock() == op->getBlock() &&
        start.getDefiningOp<nvgpu::WarpgroupMmaInitAccumulatorOp>();
    if (overwrites)
      result = LLVM::UndefOp::create(b, result.getType());
    VectorType shape = op.getType().getFragmented();
    int64_t ms = shape.getDimSize(0) / kHeight;
    SmallVector<Value> sums;
    for (int64_t m = 0; m < ms; ++m)
      sums.push_back(LLVM::ExtractValueOp::create(b, result, m));

    using NVVM::MMALayout;
    // Neither is transposed if it is contiguous along K.
    bool transposeA =
        !held && DescriptorOp::locate(getMatrix(given), 0, 1) != 1;
    bool transposeB = DescriptorOp::locate(right, 1, 0) != 1;
    NVVM::WGMMATypes type = getOperandType(right.getElementType());
    NVVM::WgmmaFenceAlignedOp::create(b);
    for (int64_t number = 0; number < right.getDimSize(0) / step; ++number) {
      Value second = advance(adaptor.getDescriptorB(), right, number * step, 0);
      bool ignores = overwrites && number == 0;
      for (auto [m, sum] : llvm::enumerate(sums)) {
        if (held) {
          sum = HeldWgmmaOp::create(b, sum.getType(),
                                    op->getOperand(number * ms + m), second,
                                    sum, transposeB);
          continue;
        }
        Value first = advance(left[0], getMatrix(given), m * kHeight,
                              number * step >> sparse);
        if (sparse)
          sum = SparseWgmmaOp::create(
              b, sum.getType(), right.getElementType(), first, second,
              metadata[number / 2 * ms + m], sum, b.constant(32, number % 2),
              transposeB, ignores);
        else
          sum = NVVM::WgmmaMmaAsyncOp::create(
              b, sum.getType(), sum, first, second,
              b.getAttr<NVVM::MMAShapeAttr>(kHeight, shape.getDimSize(1), step),
              type, type,
              shape.getElementType().isF32() ? NVVM::WGMMATypes::f32
                                             : NVVM::WGMMATypes::s32,
              ignores ? NVVM::WGMMAScaleOut::zero : NVVM::WGMMAScaleOut::one,
              NVVM::WGMMAScaleIn::one, NVVM::WGMMAScaleIn::one,
              transposeA ? MMALayout::col : MMALayout::row,
              transposeB ? MMALayout::row : MMALayout::col, nullptr);
      }
    }
    NVVM::WgmmaGroupSyncAlignedOp::create(b);
    if (op.getWaitGroup() < MatmulOp::kAnyPending)
      NVVM::WgmmaWaitGroupSyncOp::create(b, op.getWaitGroup());
    for (auto [m, sum] : llvm::enumerate(sums))
      result = LLVM::InsertValueOp::create(b, result, sum, m);
    rewriter.replaceOp(op, result);
    return success();
  }
};

/// The place of an element in the struct of structs that an accumulator is.
SmallVector<int64_t> getPosition(nvgpu::WarpgroupAccumulatorType type,
                                 int64_t number) {
  int64_t count = type.getFragmented().getDimSize(1) / 2;
  return {number / count, number % count};
}

struct LowerPack : ConvertOpToLLVMPattern<AccumulatorPackOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(AccumulatorPackOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    Value result =
        LLVM::UndefOp::create(b, typeConverter->convertType(op.getType()));
    for (auto [number, element] : llvm::enumerate(adaptor.getElements()))
      result = LLVM::InsertValueOp::create(b, result, element,
                                           getPosition(op.getType(), number));
    rewriter.replaceOp(op, result);
    return success();
  }
};

struct LowerUnpack : ConvertOpToLLVMPattern<AccumulatorUnpackOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(AccumulatorUnpackOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    SmallVector<Value> elements;
    for (unsigned number : llvm::seq(op.getNumResults()))
      elements.push_back(LLVM::ExtractValueOp::create(
          rewriter, op.getLoc(), adaptor.getAccumulator(),
          getPosition(op.getAccumulator().getType(), number)));
    rewriter.replaceOp(op, elements);
    return success();
  }
};

/// Upstream sets each element apart, which takes longer than the rest of a
/// kernel.
struct LowerZeros
    : ConvertOpToLLVMPattern<nvgpu::WarpgroupMmaInitAccumulatorOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(nvgpu::WarpgroupMmaInitAccumulatorOp op, OpAdaptor,
                  ConversionPatternRewriter &rewriter) const override {
    rewriter.replaceOpWithNewOp<LLVM::ZeroOp>(
        op, typeConverter->convertType(op.getType()));
    return success();
  }
};

struct LowerPlacedBarriers : ConvertOpToLLVMPattern<nvgpu::MBarrierCreateOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(nvgpu::MBarrierCreateOp op, OpAdaptor,
                  ConversionPatternRewriter &rewriter) const override {
    auto offset = op->getAttrOfType<IntegerAttr>(kOffsetAttrName);
    if (!offset)
      return rewriter.notifyMatchFailure(op, "in static shared memory");
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    auto space = b.getAttr<gpu::AddressSpaceAttr>(gpu::AddressSpace::Workgroup);
    Value bytes = gpu::DynamicSharedMemoryOp::create(
        b, MemRefType::get({ShapedType::kDynamic}, b.getI8Type(), AffineMap(),
                           space));
    rewriter.replaceOpWithNewOp<memref::ViewOp>(
        op,
        MemRefType::get({op.getType().getNumBarriers()}, b.getI64Type(),
                        AffineMap(), space),
        bytes, arith::ConstantIndexOp::create(b, offset.getInt()),
        ValueRange());
    return success();
  }
};
} // namespace

void populateWarpgroupPatterns(LLVMTypeConverter &converter,
                               RewritePatternSet &patterns) {
  using namespace nvgpu;
  MLIRContext *context = &converter.getContext();
  converter.addConversion([=](WarpgroupAccumulatorType type) -> Type {
    VectorType sums = type.getFragmented();
    if (sums.getRank() != 2)
      return nullptr;
    Type part = LLVM::LLVMStructType::getLiteral(
        context,
        SmallVector<Type>(sums.getDimSize(1) / 2, sums.getElementType()));
    return LLVM::LLVMStructType::getLiteral(
        context, SmallVector<Type>(sums.getDimSize(0) / kHeight, part));
  });
  converter.addConversion([=](WarpgroupMatrixDescriptorType) -> Type {
    return IntegerType::get(context, 64);
  });
  converter.addConversion(
      [=](MBarrierTokenType) -> Type { return IntegerType::get(context, 64); });
  converter.addConversion([=, &converter](MBarrierGroupType type) -> Type {
    return converter.convertType(getMBarrierMemrefType(context, type));
  });
  converter.addConversion([=](TensorMapDescriptorType) -> Type {
    return LLVM::LLVMPointerType::get(context);
  });
  patterns.add<LowerDescriptor, LowerWarpgroupMma<insum::WarpgroupMmaOp>,
               LowerWarpgroupMma<nvgpu::WarpgroupMmaOp>, LowerPack, LowerUnpack,
               LowerZeros, LowerPlacedBarriers>(converter, /*benefit=*/2);
}

} // namespace mlir::insum
