//===- Calls.cpp - insum.call as a call of insumCompute -------------------===//

#include "Calls.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Runtime/Request.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"

namespace mlir::insum {
namespace {

/// Writes the list of words that insum/Runtime/Request.h describes.
class CallLowering : public ConvertOpToLLVMPattern<CallOp> {
public:
  CallLowering(const LLVMTypeConverter &converter, LLVM::LLVMFuncOp compute,
               const DenseMap<StringAttr, LLVM::GlobalOp> &texts)
      : ConvertOpToLLVMPattern(converter), compute(compute), texts(texts) {}
  LogicalResult
  matchAndRewrite(CallOp op, OpAdaptor adaptor,
                  ConversionPatternRewriter &rewriter) const override;

private:
  LLVM::LLVMFuncOp compute;
  const DenseMap<StringAttr, LLVM::GlobalOp> &texts;
};

} // namespace

LogicalResult
CallLowering::matchAndRewrite(CallOp op, OpAdaptor adaptor,
                              ConversionPatternRewriter &b) const {
  if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>) ||
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
    return b.notifyMatchFailure(op, "it is not on buffers");
  Location loc = op.getLoc();
  Type word = b.getI64Type(), pointer = getPtrType();
  SmallVector<Value> words;
  auto addNumber = [&](int64_t number) {
    words.push_back(LLVM::ConstantOp::create(b, loc, word, number));
  };
  auto addTag = [&](Type type) {
    auto buffer = dyn_cast<MemRefType>(type);
    if (!buffer)
      return addNumber(type.isIndex() ? ::insum::kNumberTag
                                      : ::insum::kHandleTag);
    addNumber(int64_t(*findDType(buffer.getElementType())));
    addNumber(buffer.getRank());
  };
  addNumber(op.getRoutine());
  addNumber(op.getParameters().size());
  llvm::for_each(op.getParameters(), addNumber);
  addNumber(op.getInputs().size());
  for (auto [type, value] :
       llvm::zip_equal(op->getOperandTypes(), adaptor.getInputs())) {
    addTag(type);
    auto buffer = dyn_cast<MemRefType>(type);
    if (!buffer) {
      words.push_back(value);
      continue;
    }
    MemRefDescriptor array(value);
    words.push_back(array.bufferPtr(b, loc, *getTypeConverter(), buffer));
    for (int64_t axis = 0; axis < buffer.getRank(); ++axis)
      words.push_back(array.size(b, loc, axis));
    for (int64_t axis = 0; axis < buffer.getRank(); ++axis)
      words.push_back(array.stride(b, loc, axis));
  }
  addNumber(op.getNumResults());
  SmallVector<int32_t> starts;
  for (Type type : op.getResultTypes()) {
    addTag(type);
    starts.push_back(words.size());
    auto buffer = dyn_cast<MemRefType>(type);
    for (int64_t count = buffer ? 1 + 2 * buffer.getRank() : 1; count > 0;
         --count)
      addNumber(0);
  }

  Value list;
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(&op->getParentRegion()->front());
    list = LLVM::AllocaOp::create(
        b, loc, pointer, word,
        LLVM::ConstantOp::create(b, loc, word, words.size()));
  }
  auto at = [&](int32_t position) -> Value {
    return LLVM::GEPOp::create(b, loc, pointer, word, list,
                               ArrayRef<LLVM::GEPArg>(position));
  };
  for (auto [position, value] : llvm::enumerate(words))
    LLVM::StoreOp::create(b, loc, value, at(position));
  Value text =
      op.getTextAttr()
          ? Value(LLVM::AddressOfOp::create(b, loc, texts.at(op.getTextAttr())))
          : LLVM::ZeroOp::create(b, loc, pointer);
  LLVM::CallOp::create(b, loc, compute, ValueRange{list, text});

  SmallVector<Value> results;
  for (auto [type, start] : llvm::zip_equal(op.getResultTypes(), starts)) {
    int32_t next = start;
    auto read = [&](Type as) {
      return LLVM::LoadOp::create(b, loc, as, at(next++));
    };
    Value first = read(type.isIndex() ? word : pointer);
    auto buffer = dyn_cast<MemRefType>(type);
    if (!buffer) {
      results.push_back(first);
      continue;
    }
    SmallVector<Value> numbers;
    for (int64_t count = 2 * buffer.getRank(); count > 0; --count)
      numbers.push_back(read(word));
    results.push_back(createMemRefDescriptor(
        loc, buffer, first, first,
        ArrayRef(numbers).take_front(buffer.getRank()),
        ArrayRef(numbers).take_back(buffer.getRank()), b));
  }
  b.replaceOp(op, results);
  return success();
}

void populateCallPatterns(LLVMTypeConverter &converter,
                          RewritePatternSet &patterns, LLVM::LLVMFuncOp compute,
                          const DenseMap<StringAttr, LLVM::GlobalOp> &texts) {
  converter.addConversion([](Type type) -> std::optional<Type> {
    if (isa<PatternType, PairsType>(type) || SparseFormat::of(type))
      return LLVM::LLVMPointerType::get(type.getContext());
    return std::nullopt;
  });
  patterns.add<CallLowering>(converter, compute, texts);
}

} // namespace mlir::insum
