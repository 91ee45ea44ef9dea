//===- Export.h - The steps of insum-export -------------------------------===//

#ifndef INSUM_LIB_EXPORT_EXPORT_H
#define INSUM_LIB_EXPORT_EXPORT_H

#include "insum/Runtime/Exported.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::insum {

/// A public function on its way to being a C function.
struct ExportedFunction {
  SmallVector<StringRef, 2> getVariants() const {
    if (general == aligned)
      return {general};
    return {general, aligned};
  }

  Location loc;
  std::string symbol;
  /// The host functions. They are one if alignment would gain nothing.
  std::string general, aligned;
  /// One for each parameter, with the formats chosen.
  SmallVector<Type> types;
  /// Likewise, one for each sparse tensor that the function assembles.
  SmallVector<Type> assemblies;
  SmallVector<Type> sparseResults;
  ::insum::Exported description;
};

/// Says what is wrong with a public function on tensors, if anything is.
LogicalResult checkExportable(func::FuncOp function);
/// Whether `op` runs on the calling thread, and not in a kernel.
bool isHostCode(Operation *op);

/// Makes the result of each sparse_tensor.assemble a further argument, and
/// gives their number.
FailureOr<unsigned> passAssembliesAsArguments(func::FuncOp function);
/// Replaces the buffers that those arguments have become by temporaries which
/// hold their plans.
LogicalResult assembleAtRunTime(func::FuncOp function, TypeRange assemblies);

/// Makes each buffer that `function` returns a further argument, unless it is
/// one.
LogicalResult passResultsAsArguments(func::FuncOp function);
/// Checks, before anything is written where that is possible, that the axes
/// which share an index have one length, that host code stays within its
/// buffers, and that temporaries can exist. `names` describes the arguments.
void checkLengths(func::FuncOp function, ArrayRef<std::string> names);

/// Ends the function with the C string `message`, unless that is null.
void createStop(ImplicitLocOpBuilder &b, ModuleOp module, Value message);
/// Makes a function without results return a null message, and each of its
/// assertions a stop.
void prepareStops(func::FuncOp function);
/// In a module that convert-host-to-llvm has left, makes the functions return
/// at their stops, and after a call of the runtime or a CPU kernel has failed.
void lowerStops(SymbolTable &symbols, ArrayRef<ExportedFunction> functions);

/// Defines the C function, in a module that convert-host-to-llvm has left.
void defineEntry(SymbolTable &symbols, const ExportedFunction &function);
std::string writeHeader(ArrayRef<ExportedFunction> functions, StringRef arch);

} // namespace mlir::insum

#endif // INSUM_LIB_EXPORT_EXPORT_H
