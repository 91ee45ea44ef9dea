//===- Join.h - The product of two sparse matrices ------------------------===//

#ifndef INSUM_DIALECT_INSUM_IR_JOIN_H
#define INSUM_DIALECT_INSUM_IR_JOIN_H

#include "insum/Dialect/Insum/IR/Insum.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

#define GET_OP_CLASSES
#include "insum/Dialect/Insum/IR/Join.h.inc"

namespace mlir::insum {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "insum/Dialect/Insum/IR/JoinPasses.h.inc"

} // namespace mlir::insum

#endif // INSUM_DIALECT_INSUM_IR_JOIN_H
