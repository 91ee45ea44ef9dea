//===- FunctionToCall.h - Anyone's function, as the driver calls one ------===//
//
// The driver passes tensors, and memory for each dense result, to a function
// that is alone in its module.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_CONVERSION_FUNCTIONTOCALL_H
#define INSUM_LIB_CONVERSION_FUNCTIONTOCALL_H

#include "insum/Frontend/Statement.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::insum {

/// Registers what such a function may have, beside the pipelines' dialects.
void registerCallableDialects(DialectRegistry &registry);

/// Raises the module, and gives a new one that has only the function of this
/// name, with its callees inlined. Without a name, that is the one with
/// einsums, or else `main`. Gives null after a diagnostic.
OwningOpRef<ModuleOp> isolateFunction(ModuleOp module, StringRef name);

/// A scalar is a tensor without axes. Fails with a diagnostic if no array can
/// have the type.
FailureOr<::insum::OperandType> describeType(Type type, Location loc);

/// The results for arguments of these shapes. Fails if those do not fit.
FailureOr<std::vector<::insum::OperandType>>
inferResults(func::FuncOp function, ArrayRef<::insum::Shape> shapes);

/// Replaces each scalar argument by the value that `getScalar` gives for its
/// position, and each scalar result by a tensor. Constant tensors become
/// further arguments, whose values it gives.
SmallVector<::insum::Array>
passOnlyTensors(func::FuncOp function,
                function_ref<const ::insum::Array &(unsigned)> getScalar);

/// Whether an Oracle can work out every length and pattern in the function.
bool canConsultOracle(func::FuncOp function);

/// Adds an argument for each dense result, which is left there. Gives for each
/// the position of the argument whose contents it must start with, or -1.
SmallVector<int> passResultsLast(func::FuncOp function);

} // namespace mlir::insum

#endif // INSUM_LIB_CONVERSION_FUNCTIONTOCALL_H
