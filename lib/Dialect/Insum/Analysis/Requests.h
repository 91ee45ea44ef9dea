//===- Requests.h - An op as a request of the runtime ---------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_ANALYSIS_REQUESTS_H
#define INSUM_LIB_DIALECT_INSUM_ANALYSIS_REQUESTS_H

#include "insum/Dialect/Insum/IR/Insum.h"
#include "insum/Runtime/Request.h"

namespace mlir::insum {

/// What the runtime must be asked, with the op's operands, to give its results.
/// Nothing for an op that it does not compute.
std::optional<::insum::Request> getRequest(Operation *op);

CallOp createCall(OpBuilder &builder, Location loc,
                  const ::insum::Request &request, TypeRange results,
                  ValueRange operands);

/// Whether the runtime takes a sparse argument whole. If not, it is passed as
/// the arrays of one format.
bool isPassedWhole(Value argument);

/// The strides that a tensor's buffer will have, or null if it is row-major.
StridedLayoutAttr findLayout(Value tensor);
/// Marks a copy that is made for the sake of its layout, so fusion leaves it.
constexpr llvm::StringLiteral kRelaidAttrName = "insum.relaid";
/// The last axis of a tensor that will have the stride 1, or -1.
int64_t findContiguousAxis(Value tensor);

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_ANALYSIS_REQUESTS_H
