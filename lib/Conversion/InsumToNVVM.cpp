//===- InsumToNVVM.cpp - Kernels in the llvm and nvvm dialects ------------===//

#include "Lowering.h"
#include "insum/Conversion/NVVMToSimulator.h"
#include "insum/Conversion/Passes.h"
#include "insum/Dialect/Insum/IR/Insum.h"
#include "insum/Target/Target.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Conversion/NVGPUToNVVM/NVGPUToNVVM.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

namespace mlir::insum {
#define GEN_PASS_DEF_CONVERTINSUMTONVVMPASS
#define GEN_PASS_DEF_CONVERTNVVMTOSIMULATORPASS
#include "insum/Conversion/Passes.h.inc"

namespace {
/// The one place with inline PTX: LLVM turns an atomic add of a vector into a
/// compare-and-swap loop.
struct LowerAtomicAdd : ConvertOpToLLVMPattern<AtomicAddOp> {
  LowerAtomicAdd(const LLVMTypeConverter &converter, const Target &target)
      : ConvertOpToLLVMPattern(converter), wide(target.hasVectorAtomics()) {}

  LogicalResult
  matchAndRewrite(AtomicAddOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    VectorType type = op.getValue().getType();
    Value first =
        getStridedElementPtr(rewriter, op.getLoc(), op.getBuffer().getType(),
                             adaptor.getBuffer(), adaptor.getIndices());
    auto global = LLVM::LLVMPointerType::get(getContext(), 1);
    if (first.getType() != global)
      first = LLVM::AddrSpaceCastOp::create(b, global, first);
    SmallVector<Value> operands = {first};
    for (int64_t element = 0; element < type.getNumElements(); ++element)
      operands.push_back(LLVM::ExtractElementOp::create(
          b, adaptor.getValue(),
          LLVM::ConstantOp::create(b, b.getI32Type(), element)));

    if (wide && type.getElementType().isF32() && type.getNumElements() > 1) {
      bool four = type.getNumElements() == 4;
      LLVM::InlineAsmOp::create(
          b, TypeRange(), operands,
          four ? "red.global.add.v4.f32 [$0], {$1, $2, $3, $4};"
               : "red.global.add.v2.f32 [$0], {$1, $2};",
          four ? "l,f,f,f,f" : "l,f,f", /*has_side_effects=*/true,
          /*is_align_stack=*/false, LLVM::TailCallKind::None, nullptr, nullptr);
    } else {
      for (auto [element, value] : llvm::enumerate(llvm::drop_begin(operands)))
        LLVM::AtomicRMWOp::create(
            b, LLVM::AtomicBinOp::fadd,
            LLVM::GEPOp::create(b, global, type.getElementType(), first,
                                ArrayRef<LLVM::GEPArg>(int32_t(element))),
            value, LLVM::AtomicOrdering::monotonic, "device");
    }
    rewriter.eraseOp(op);
    return success();
  }

  bool wide;
};

/// A GPU has no atomic maximum of floats. Those without a sign are ordered as
/// signed integers are, and those with one as unsigned integers in reverse.
struct LowerAtomicExtreme : ConvertOpToLLVMPattern<memref::AtomicRMWOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(memref::AtomicRMWOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    bool max = op.getKind() == arith::AtomicRMWKind::maximumf;
    unsigned width = op.getType().getIntOrFloatBitWidth();
    if ((!max && op.getKind() != arith::AtomicRMWKind::minimumf) ||
        !op.use_empty() || width < 32)
      return rewriter.notifyMatchFailure(op,
                                         "not an unread f32 or f64 extreme");
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    Type type = b.getIntegerType(width);
    auto constant = [&](const APInt &value) -> Value {
      return LLVM::ConstantOp::create(b, type, value);
    };
    Value highest = constant(APInt::getSignedMaxValue(width));
    Value lowest = constant(APInt::getSignedMinValue(width));
    Value ones = constant(APInt::getAllOnes(width));
    Value zero = constant(APInt::getZero(width));
    // A NaN becomes the one that wins under the integers' order.
    Value value = adaptor.getValue();
    Value isNaN =
        LLVM::FCmpOp::create(b, LLVM::FCmpPredicate::uno, value, value);
    Value bits =
        LLVM::SelectOp::create(b, isNaN, max ? highest : ones,
                               LLVM::BitcastOp::create(b, type, value));
    Value negative =
        LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::slt, bits, zero);
    Value address =
        getStridedElementPtr(rewriter, op.getLoc(), op.getMemRefType(),
                             adaptor.getMemref(), adaptor.getIndices());
    auto update = [&](LLVM::AtomicBinOp kind, Value ifNegative,
                      Value otherwise) {
      LLVM::AtomicRMWOp::create(
          b, kind, address,
          LLVM::SelectOp::create(b, negative, ifNegative, otherwise),
          LLVM::AtomicOrdering::monotonic, "device");
    };
    using LLVM::AtomicBinOp;
    update(max ? AtomicBinOp::max : AtomicBinOp::min, max ? lowest : highest,
           bits);
    update(max ? AtomicBinOp::umin : AtomicBinOp::umax, bits,
           max ? ones : zero);
    rewriter.eraseOp(op);
    return success();
  }
};

/// Upstream verifies this op for bf16, but does not lower it.
struct LowerBF16Mma : ConvertOpToLLVMPattern<nvgpu::MmaSyncOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(nvgpu::MmaSyncOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    if (!op.getMatrixA().getType().getElementType().isBF16() ||
        !op.getType().getElementType().isF32())
      return rewriter.notifyMatchFailure(op, "not bf16 with f32 sums");
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    auto getRows = [&](Value matrix) {
      SmallVector<Value> rows;
      for (int64_t row : llvm::seq<int64_t>(
               cast<LLVM::LLVMArrayType>(matrix.getType()).getNumElements()))
        rows.push_back(LLVM::ExtractValueOp::create(b, matrix, row));
      return rows;
    };
    auto pack = [&](Value matrix) {
      SmallVector<Value> rows = getRows(matrix);
      for (Value &row : rows)
        row = LLVM::BitcastOp::create(b, b.getI32Type(), row);
      return rows;
    };
    Value columns[] = {LLVM::ConstantOp::create(b, b.getI32Type(), 0),
                       LLVM::ConstantOp::create(b, b.getI32Type(), 1)};
    SmallVector<Value> left = pack(adaptor.getMatrixA());
    SmallVector<Value> right = pack(adaptor.getMatrixB());
    Value result = adaptor.getMatrixC();
    SmallVector<Value> rows = getRows(result), sums;
    for (Value row : rows)
      for (Value column : columns)
        sums.push_back(LLVM::ExtractElementOp::create(b, row, column));
    Value product = NVVM::MmaOp::create(
        b,
        LLVM::LLVMStructType::getLiteral(
            getContext(), SmallVector<Type>(sums.size(), b.getF32Type())),
        left, right, sums, op.getMmaShapeAsArray(), std::nullopt, std::nullopt,
        std::array{NVVM::MMATypes::bf16, NVVM::MMATypes::bf16},
        std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
    int64_t next = 0;
    for (auto [number, row] : llvm::enumerate(rows)) {
      for (Value column : columns)
        row = LLVM::InsertElementOp::create(
            b, row, LLVM::ExtractValueOp::create(b, product, next++), column);
      result = LLVM::InsertValueOp::create(b, result, row, number);
    }
    rewriter.replaceOp(op, result);
    return success();
  }
};
} // namespace

static void passTensorMapsByValue(LLVM::LLVMFuncOp kernel) {
  auto maps =
      cast_if_present<IntegerAttr>(kernel->removeAttr(kTensorMapsAttrName));
  Builder b(kernel);
  for (int64_t map = 0; maps && map < maps.getInt(); ++map)
    kernel.setArgAttrs(
        kernel.getNumArguments() - 1 - map,
        b.getDictionaryAttr(
            {{LLVM::LLVMDialect::getByValAttrName(),
              TypeAttr::get(
                  LLVM::LLVMArrayType::get(b.getI8Type(), kTensorMapBytes))},
             {LLVM::LLVMDialect::getAlignAttrName(),
              b.getI64IntegerAttr(kTensorMapAlignment)},
             {NVVM::NVVMDialect::getGridConstantAttrName(), b.getUnitAttr()}}));
}

static LogicalResult lowerKernels(gpu::GPUModuleOp module, const Target &gpu) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter converter(context);
  configureGpuToNVVMTypeConverter(converter);
  converter.addConversion([&](nvgpu::DeviceAsyncTokenType) -> Type {
    return IntegerType::get(context, 32);
  });
  RewritePatternSet patterns(context);
  // These include calls of libdevice, which is not linked, so they come last.
  populateGpuToNVVMConversionPatterns(converter, patterns, /*benefit=*/0);
  populateNVGPUToNVVMConversionPatterns(converter, patterns);
  patterns.add<LowerAtomicAdd>(converter, gpu);
  patterns.add<LowerAtomicExtreme, LowerBF16Mma>(converter, /*benefit=*/2);
  ConversionTarget target(*context);
  target.addLegalDialect<NVVM::NVVMDialect>();
  target.addLegalOp<gpu::GPUModuleOp>();
  if (failed(lowerToLLVM(module, converter, patterns, target)))
    return failure();

  module.walk(passTensorMapsByValue);
  // Upstream saturates sums of integers, and ours wrap round on every target.
  module.walk([](NVVM::MmaOp mma) {
    if (mma.getIntOverflowBehavior())
      mma.setIntOverflowBehavior(NVVM::MMAIntOverflow::wrapped);
  });
  // A printed nvvm.barrier takes the next op's result for its operand.
  module.walk([](NVVM::BarrierOp barrier) {
    if (barrier->getNumOperands() > 0)
      return;
    OpBuilder builder(barrier);
    NVVM::Barrier0Op::create(builder, barrier.getLoc());
    barrier.erase();
  });
  // Upstream defines dynamic shared memory as an empty array of its own.
  for (LLVM::GlobalOp global : module.getOps<LLVM::GlobalOp>()) {
    if (global.getSymName().starts_with("__dynamic_shmem__")) {
      global.setLinkage(LLVM::Linkage::External);
      global.setAlignment(1024);
    }
  }
  module.setTargetsAttr(ArrayAttr::get(
      context,
      NVVM::NVVMTargetAttr::get(context, /*optLevel=*/3, "nvptx64-nvidia-cuda",
                                gpu.name, "+ptx" + std::to_string(gpu.ptx))));
  return success();
}

namespace {
struct ConvertInsumToNVVMPass
    : impl::ConvertInsumToNVVMPassBase<ConvertInsumToNVVMPass> {
  using Base::Base;
  void runOnOperation() override {
    FailureOr<Target> gpu = Target::lookUpGpu(arch, getOperation().getLoc());
    if (failed(gpu))
      return signalPassFailure();
    for (gpu::GPUModuleOp module : getOperation().getOps<gpu::GPUModuleOp>())
      if (failed(lowerKernels(module, *gpu)))
        return signalPassFailure();
  }
};

struct ConvertNVVMToSimulatorPass
    : impl::ConvertNVVMToSimulatorPassBase<ConvertNVVMToSimulatorPass> {
  void runOnOperation() override {
    for (gpu::GPUModuleOp module : getOperation().getOps<gpu::GPUModuleOp>())
      if (failed(convertNVVMToSimulator(module)))
        return signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
