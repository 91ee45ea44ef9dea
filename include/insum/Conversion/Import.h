//===- Import.h - A program as a function in the dialect ------------------===//

#ifndef INSUM_CONVERSION_IMPORT_H
#define INSUM_CONVERSION_IMPORT_H

#include "insum/Dialect/Insum/IR/Insum.h"
#include "insum/Frontend/Signature.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::insum {

/// The name of the function that an import defines.
constexpr llvm::StringLiteral kImportedName = "einsum";

/// Defines a function with an einsum for each statement, which takes the
/// program's operands, in their order, and returns the outputs. A sparse output
/// is no argument. The signature must have passed inference. Gives null after a
/// diagnostic.
OwningOpRef<ModuleOp> importProgram(MLIRContext *context,
                                    const ::insum::Program &program,
                                    const ::insum::Signature &signature);

/// Imports the lines of a program, and then a line for each operand:
///
///     C[i,n] = A[i,k] * B[k,n]
///     A: !insum.group_coo<tensor<?x?xf32>>
///     B: tensor<?x128xf32> align 16
///
/// An output's line may be left out, and one such as `-> C, D` lists the
/// outputs. Blank lines and // comments are skipped.
OwningOpRef<ModuleOp> importProgram(MLIRContext *context, StringRef text,
                                    StringRef fileName);

/// Records the strides and the alignment of a function's dense argument.
void describeArgument(BlockArgument argument,
                      const ::insum::OperandSignature &operand);

/// Gives null after a diagnostic at `loc`.
ScheduleAttr parseSchedule(StringRef text, Location loc);

} // namespace mlir::insum

#endif // INSUM_CONVERSION_IMPORT_H
