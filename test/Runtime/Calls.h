//===- Calls.h - The C API on small square operands -----------------------===//

#ifndef INSUM_TEST_RUNTIME_CALLS_H
#define INSUM_TEST_RUNTIME_CALLS_H

#include "insum-c/Insum.h"
#include "insum/Support/Array.h"
#include <stdexcept>

namespace calls {

using insum::Array;
using insum::DType;
using Sparse = std::shared_ptr<InsumSparse>;

constexpr int64_t kSide = 24;

inline void require(InsumResult result) {
  if (result != InsumSuccess)
    throw std::runtime_error(insumGetLastError());
}

inline InsumArray view(const Array &array) {
  return {array.data,
          array.shape.data(),
          nullptr,
          int32_t(array.getRank()),
          InsumDType(array.dtype),
          array.device};
}

/// Whole numbers from 0 to 4, so that sums are exact and can be indices. The
/// mock driver takes host memory for a GPU's.
inline Array makeDense(const insum::Shape &shape, int device = INSUM_HOST,
                       DType dtype = DType::F32) {
  Array array = Array::allocate(dtype, shape);
  DType part = getRealType(dtype);
  for (int64_t at = 0; at * getBytes(part) < array.getNumBytes(); ++at)
    storeFloat(array.data + at * getBytes(part), part, double(at * 7 % 5));
  array.device = device;
  return array;
}

/// A matrix with three entries in each of its first rows, which are not sorted.
inline Sparse makeSparse(int device = INSUM_HOST, const InsumQueue &queue = {},
                         DType dtype = DType::F32, int64_t rows = kSide) {
  constexpr int64_t kEntries = 3 * kSide;
  const int64_t shape[] = {rows, kSide};
  Array coords = Array::allocate(DType::I32, {2, kEntries});
  for (int entry = 0; entry < kEntries; ++entry) {
    coords.as<int32_t>()[entry] = int32_t(entry % kSide);
    coords.as<int32_t>()[kEntries + entry] =
        int32_t((5 * entry + entry / kSide) % kSide);
  }
  Array values = makeDense({kEntries}, device, dtype);
  InsumArray coordsView = view(coords), valuesView = view(values);
  InsumSparse *made;
  require(insumSparseCreate(&coordsView, shape, &valuesView, nullptr, &queue,
                            &made));
  return {made, insumSparseDestroy};
}

/// A statement with operands, which its tensors' names choose: `A` is sparse,
/// `I` holds indices, `K` is constant, `Z` is complex, and `H` is of f16.
class Call {
public:
  explicit Call(const std::string &text,
                const std::vector<InsumOption> &options = {},
                int device = INSUM_HOST)
      : device(device) {
    InsumStatement *made;
    require(insumStatementCreate(text.c_str(), options.data(), options.size(),
                                 &made));
    statement.reset(made, insumStatementDestroy);
    for (size_t tensor = 1; tensor < insumStatementGetNumTensors(made);
         ++tensor) {
      std::string name = insumStatementGetTensorName(made, tensor);
      insum::Shape shape(insumStatementGetTensorRank(made, tensor), kSide);
      inputs.emplace_back(name, makeDense(shape, device, getType(name)));
    }
    for (const auto &[name, array] : inputs) {
      if (name != "K")
        continue;
      InsumArray values = view(array);
      require(insumStatementWithConstant(made, "K", &values, nullptr, &made));
      statement.reset(made, insumStatementDestroy);
    }
  }

  /// The output is absent, with `shape` unless that is empty.
  std::vector<InsumOperand> getOperands(const Sparse &sparse) const {
    std::vector<InsumOperand> operands = {{InsumOperandAbsent}};
    if (!shape.empty())
      operands[0].array = {nullptr, shape.data(), nullptr,
                           int32_t(shape.size())};
    for (const auto &[name, array] : inputs)
      operands.push_back({name == "A"   ? InsumOperandSparse
                          : name == "K" ? InsumOperandAbsent
                                        : InsumOperandDense,
                          view(array), sparse.get()});
    return operands;
  }

  /// One of the two is set.
  struct Result {
    Array dense;
    Sparse sparse;
  };
  Result run(const Sparse &sparse, const InsumQueue &queue = {}) const {
    std::vector<InsumOperand> operands = getOperands(sparse);
    InsumOutputType type;
    require(insumStatementInfer(statement.get(), operands.data(), &type));
    if (type.modes > 0) {
      InsumSparse *made;
      require(insumStatementRunSparse(statement.get(), operands.data(),
                                      type.dtype, &queue, &made));
      return {{}, {made, insumSparseDestroy}};
    }
    Array output = makeDense({type.shape, type.shape + type.rank}, device,
                             DType(type.dtype));
    operands[0] = {InsumOperandFresh, view(output)};
    require(insumStatementRun(statement.get(), operands.data(), &queue));
    return {output};
  }

  std::shared_ptr<InsumStatement> statement;
  insum::Shape shape;

private:
  static DType getType(const std::string &name) {
    return name == "I"   ? DType::I32
           : name == "Z" ? DType::C64
           : name == "H" ? DType::F16
                         : DType::F32;
  }

  int device;
  std::vector<std::pair<std::string, Array>> inputs;
};

} // namespace calls

#endif // INSUM_TEST_RUNTIME_CALLS_H
