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
/// One for each tensor of a function, and then one for each kept array.
using Operands = std::vector<Operand>;

/// What a call of Function::keep leaves for the gradients.
struct Kept {
  /// The text and the wanted tensors, and the operands that it was given.
  std::string text;
  Shape key;
  std::vector<Array> arrays;
  Sorts sorts;
};
/// Equal for a call that keeps and one that takes what that has kept.
Shape identifyKept(const Function &function, const Operands &operands);

/// Puts stand-ins in place of a gradient's absent inputs. An output that would
/// be sparse stays absent.
void addStandIns(const Function &function, Operands &operands);

/// The device of the operands, or an error that names two that differ.
int findDevice(const Function &function, const Operands &operands);

/// The types of the program's tensors, of which the outputs are the first.
ProgramTypes infer(const Function &function, const Operands &operands);
/// Those of the outputs as a call gives them.
std::vector<OperandType> inferOutputs(const Function &function,
                                      const Operands &operands);

/// Those of the program's operands. The entries of the outputs are left empty.
std::vector<OperandType> getTypes(const Program &program,
                                  const Operands &operands);
/// The type of a dense operand, or of a sparse one's values.
OperandType getRows(const Operand &operand);
/// Puts one axis of this length in place of the sparse ones.
void takeRows(OperandType &type, int64_t entries);

/// Everything about the operands but their contents and most of their address,
/// for a call on `device`.
Shape describe(const Operands &operands, int device);

/// Refuses an output that overlaps itself or an input.
void checkOverlap(const Function &function, const Operands &operands);

/// The types to import the program with. They leave out the lengths that
/// count rows or entries, so that the graphs of one workload share their code.
/// An absent output is sparse.
Signature specialize(const Function &function, const Operands &operands);

/// The arguments of the imported function, as an Oracle and a Guard take them.
/// An address has only its low bits, which give its alignment.
Data listArguments(const Operands &operands);
/// The position of a tensor among those.
unsigned findArgument(const Operands &operands, size_t tensor);

/// A key that is equal only for equal signatures of one function.
Shape getKey(const Signature &signature, const Operands &operands);

} // namespace insum

#endif // INSUM_LIB_DRIVER_OPERANDS_H
