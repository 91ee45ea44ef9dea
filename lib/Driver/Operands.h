//===- Operands.h - The tensors of one call, checked and specialised ------===//

#ifndef INSUM_LIB_DRIVER_OPERANDS_H
#define INSUM_LIB_DRIVER_OPERANDS_H

#include "Function.h"
#include "insum/Runtime/Routines.h"

namespace insum {

struct Operand {
  InsumOperandKind kind;
  Array array;
  const Sparse *sparse = nullptr;
  /// Whether an absent output comes with its shape.
  bool shaped = false;
  /// If not null, `array` is its values on the host.
  const Constant *constant = nullptr;
  /// Whether an absent output comes with its type.
  bool typed = false;
  /// Whether it is an input that the caller of a gradient has left out. It has
  /// a shape and a type, but no memory.
  bool isStandIn = false;

  bool hasMemory() const {
    return kind != InsumOperandAbsent && !sparse && !isStandIn;
  }
};
inline int countModes(const Operand &operand) {
  return operand.sparse ? operand.sparse->pattern->getNumModes() : 0;
}
/// One for each tensor of a function.
using Operands = std::vector<Operand>;

/// Puts stand-ins in place of a gradient's absent inputs.
void addStandIns(const Function &function, Operands &operands);

/// The device of the operands, or an error that names two that differ.
int findDevice(const Function &function, const Operands &operands);

/// The type of tensor 0, which is the statement's output.
OperandType inferOutput(const Function &function, const Operands &operands);

/// Those of the statement's tensors. The entry of the output is left empty.
std::vector<OperandType> getTypes(const Statement &statement,
                                  const Operands &operands);

/// Everything about the operands but their contents and most of their address,
/// for a call on `device`.
Shape describe(const Operands &operands, int device);

/// Refuses an output that overlaps itself or an input.
void checkOverlap(const Function &function, const Operands &operands);

/// The types to import the statement with. They leave out the lengths that
/// count rows or entries, so that the graphs of one workload share their code.
/// An absent output is sparse.
Signature specialize(const Function &function, const Operands &operands);

/// The arguments of the imported function, as an Oracle and a Guard take them.
Data listArguments(const Operands &operands);

/// A key that is equal only for equal signatures of one statement.
Shape getKey(const Signature &signature, const Operands &operands);

} // namespace insum

#endif // INSUM_LIB_DRIVER_OPERANDS_H
