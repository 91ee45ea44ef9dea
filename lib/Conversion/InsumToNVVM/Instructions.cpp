//===- Instructions.cpp - What upstream does not lower to NVVM ------------===//

#include "Instructions.h"
#include "Dialect/Insum/Lowering/Flushes.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::insum {

/// The one source of inline PTX. The simulator knows each text.
static Operation *createPtx(ImplicitLocOpBuilder &b, TypeRange results,
                            ValueRange operands, StringRef text,
                            StringRef constraints) {
  return LLVM::InlineAsmOp::create(
      b, results, operands, text, constraints, /*has_side_effects=*/true,
      /*is_align_stack=*/false, LLVM::TailCallKind::None, nullptr, nullptr);
}

/// Adds to the `sums`, which come first in the text, and gives the new ones.
/// `describe` writes the rest of it, from the names of the `operands`.
static Value
createWgmma(ImplicitLocOpBuilder &b, StringRef form, int64_t depth,
            Type element, Value sums, SmallVector<Value> operands,
            function_ref<std::string(ArrayRef<std::string>)> describe) {
  int64_t count = cast<LLVM::LLVMStructType>(sums.getType()).getBody().size();
  SmallVector<std::string> names, constraints(count, "=f");
  for (int64_t number = 0; number < count + int64_t(operands.size()); ++number)
    names.push_back("$" + std::to_string(number));
  for (Value operand : operands)
    constraints.push_back(operand.getType().isInteger(64) ? "l" : "r");
  for (int64_t number = 0; number < count; ++number) {
    operands.push_back(LLVM::ExtractValueOp::create(b, sums, number));
    constraints.push_back(std::to_string(number));
  }
  std::string text = llvm::formatv(
      "wgmma.{0}.sync.aligned.m64n{1}k{2}.f32.{3}.{3} {{{4}}, {5};", form,
      2 * count, depth, element,
      llvm::join(ArrayRef(names).take_front(count), ", "),
      describe(ArrayRef(names).drop_front(count)));
  return createPtx(b, sums.getType(), operands, text,
                   llvm::join(constraints, ","))
      ->getResult(0);
}

namespace {
/// LLVM turns an atomic add of a vector into a compare-and-swap loop.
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
      createPtx(b, {}, operands,
                four ? "red.global.add.v4.f32 [$0], {$1, $2, $3, $4};"
                     : "red.global.add.v2.f32 [$0], {$1, $2};",
                four ? "l,f,f,f,f" : "l,f,f");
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

/// Upstream verifies both ops for bf16, but lowers neither. It also turns the
/// sparse one into inline PTX, without the promise of ordered metadata.
template <typename Op>
struct LowerMma : ConvertOpToLLVMPattern<Op> {
  static constexpr bool kSparse = std::is_same_v<Op, nvgpu::MmaSparseSyncOp>;
  LowerMma(const LLVMTypeConverter &converter, const Target &target)
      : ConvertOpToLLVMPattern<Op>(converter, /*benefit=*/2),
        ordered(target.hasOrderedMetadata()) {}

  LogicalResult
  matchAndRewrite(Op op, typename Op::Adaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Type element = op.getMatrixA().getType().getElementType();
    if (!(element.isBF16() || (kSparse && element.isF16())) ||
        !op.getType().getElementType().isF32())
      return rewriter.notifyMatchFailure(op, "a form that is left to upstream");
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
        if (element.isBF16())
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
    Type type = LLVM::LLVMStructType::getLiteral(
        b.getContext(), SmallVector<Type>(sums.size(), b.getF32Type()));
    auto kind = element.isBF16() ? NVVM::MMATypes::bf16 : NVVM::MMATypes::f16;
    Value product;
    if constexpr (kSparse) {
      auto mma = NVVM::MmaSpOp::create(
          b, type, left, right, sums,
          LLVM::BitcastOp::create(b, b.getI32Type(),
                                  adaptor.getSparseMetadata()),
          LLVM::ConstantOp::create(b, b.getI32Type(), op.getSparsitySelector()),
          op.getMmaShapeAsArray(), std::nullopt, std::array{kind, kind});
      mma.setOrderedMetadata(ordered);
      product = mma;
    } else {
      product = NVVM::MmaOp::create(
          b, type, left, right, sums, op.getMmaShapeAsArray(), std::nullopt,
          std::nullopt, std::array{kind, kind},
          std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
    }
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

  bool ordered;
};

/// NVVM has only m8n8k4 in f64, which runs at half the rate of m16n8k4 on a GPU
/// that has both.
struct LowerF64Mma : ConvertOpToLLVMPattern<nvgpu::MmaSyncOp> {
  LowerF64Mma(const LLVMTypeConverter &converter, const Target &target)
      : ConvertOpToLLVMPattern(converter, /*benefit=*/2),
        isWhole(target.hasTallF64Products()) {}

  LogicalResult
  matchAndRewrite(nvgpu::MmaSyncOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    Type f64 = op.getType().getElementType();
    if (!f64.isF64() ||
        op.getMmaShapeAsArray() != std::array<int64_t, 3>{16, 8, 4})
      return rewriter.notifyMatchFailure(op, "a form that is left to upstream");
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    auto getColumn = [&](int64_t column) -> Value {
      return LLVM::ConstantOp::create(b, b.getI32Type(), column);
    };
    auto get = [&](Value matrix, int64_t row, int64_t column = 0) -> Value {
      return LLVM::ExtractElementOp::create(
          b, LLVM::ExtractValueOp::create(b, matrix, row), getColumn(column));
    };
    auto getType = [&](size_t count) {
      return LLVM::LLVMStructType::getLiteral(b.getContext(),
                                              SmallVector<Type>(count, f64));
    };
    Value left = adaptor.getMatrixA(), right = get(adaptor.getMatrixB(), 0),
          sums = adaptor.getMatrixC(), product;
    if (isWhole)
      product = LLVM::CallIntrinsicOp::create(
                    b, getType(4),
                    b.getStringAttr("llvm.nvvm.mma.m16n8k4.row.col.f64"),
                    ValueRange{get(left, 0), get(left, 1), right, get(sums, 0),
                               get(sums, 0, 1), get(sums, 1), get(sums, 1, 1)})
                    .getResult(0);
    for (int64_t half : {0, 1}) {
      if (!isWhole)
        product = NVVM::MmaOp::create(
            b, getType(2), ValueRange(get(left, half)), ValueRange(right),
            ValueRange{get(sums, half), get(sums, half, 1)},
            ArrayRef<int64_t>{8, 8, 4}, std::nullopt, std::nullopt,
            std::array{NVVM::MMATypes::f64, NVVM::MMATypes::f64},
            std::array{NVVM::MMALayout::row, NVVM::MMALayout::col});
      Value row = LLVM::ExtractValueOp::create(b, sums, half);
      for (int64_t column : {0, 1})
        row = LLVM::InsertElementOp::create(
            b, row,
            LLVM::ExtractValueOp::create(b, product,
                                         (isWhole ? 2 * half : 0) + column),
            getColumn(column));
      sums = LLVM::InsertValueOp::create(b, sums, row, half);
    }
    rewriter.replaceOp(op, sums);
    return success();
  }

  bool isWhole;
};

struct LowerSparseWgmma : ConvertOpToLLVMPattern<SparseWgmmaOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(SparseWgmmaOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    bool selector = op.getSelector() && !isZeroInteger(op.getSelector());
    if (selector && !isOneInteger(op.getSelector()))
      return op.emitOpError("expected a selector that is a constant 0 or 1");
    // The numbers are the lanes that give metadata, whether the sums count, the
    // signs of A and B, and whether each is transposed.
    auto describe = [&](ArrayRef<std::string> names) -> std::string {
      return llvm::formatv("{0}, {1}, {2}, 1, 1, 0, {3}",
                           llvm::join(names, ", "), int(selector),
                           int(!op.getOverwrite()), int(op.getTransposed()));
    };
    rewriter.replaceOp(
        op,
        createWgmma(b, "mma_async.sp", 32, op.getElement(), adaptor.getSums(),
                    {adaptor.getA(), adaptor.getB(), adaptor.getMetadata()},
                    describe));
    return success();
  }
};

struct LowerHeldWgmma : ConvertOpToLLVMPattern<HeldWgmmaOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(HeldWgmmaOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    SmallVector<Value> operands;
    for (int64_t row = 0; row < 4; ++row)
      operands.push_back(LLVM::BitcastOp::create(
          b, b.getI32Type(),
          LLVM::ExtractValueOp::create(b, adaptor.getA(), row)));
    operands.push_back(adaptor.getB());
    // The numbers are whether the sums count, the signs of A and B, and whether
    // B is transposed.
    auto describe = [&](ArrayRef<std::string> names) -> std::string {
      return llvm::formatv("{{{0}}, {1}, 1, 1, 1, {2}",
                           llvm::join(names.drop_back(), ", "), names.back(),
                           int(op.getTransposed()));
    };
    rewriter.replaceOp(op, createWgmma(b, "mma_async", 16,
                                       op.getA().getType().getElementType(),
                                       adaptor.getSums(), operands, describe));
    return success();
  }
};

struct LowerFlushingExp2 : ConvertOpToLLVMPattern<math::Exp2Op> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(math::Exp2Op op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    if (!op->hasAttr(kFlushesAttrName))
      return failure();
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    auto raise = [&](Value x) {
      auto power = cast<LLVM::InlineAsmOp>(
          createPtx(b, x.getType(), x, "ex2.approx.ftz.f32 $0, $1;", "=f,f"));
      power.setHasSideEffects(false);
      return power.getResult(0);
    };
    Value result = adaptor.getOperand();
    auto type = dyn_cast<VectorType>(result.getType());
    for (int64_t at = 0; type && at < type.getNumElements(); ++at) {
      Value position = LLVM::ConstantOp::create(b, b.getI32Type(), at);
      Value power = raise(LLVM::ExtractElementOp::create(b, result, position));
      result = LLVM::InsertElementOp::create(b, result, power, position);
    }
    rewriter.replaceOp(op, type ? result : raise(result));
    return success();
  }
};

struct LowerSettle : ConvertOpToLLVMPattern<SettleOp> {
  using ConvertOpToLLVMPattern::ConvertOpToLLVMPattern;

  LogicalResult
  matchAndRewrite(SettleOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    rewriter.replaceOp(
        op, createPtx(b, op.getType(), adaptor.getValue(), "", "=f,0"));
    return success();
  }
};
} // namespace

void populateInstructionPatterns(const LLVMTypeConverter &converter,
                                 RewritePatternSet &patterns,
                                 const Target &target) {
  patterns.add<LowerAtomicAdd, LowerF64Mma, LowerMma<nvgpu::MmaSyncOp>,
               LowerMma<nvgpu::MmaSparseSyncOp>>(converter, target);
  patterns.add<LowerAtomicExtreme, LowerSparseWgmma, LowerHeldWgmma,
               LowerFlushingExp2, LowerSettle>(converter, /*benefit=*/2);
}

} // namespace mlir::insum
