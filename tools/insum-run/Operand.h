//===- Operand.h - From NAME=SOURCE to a tensor ---------------------------===//

#ifndef INSUM_TOOLS_INSUM_RUN_OPERAND_H
#define INSUM_TOOLS_INSUM_RUN_OPERAND_H

#include "Arguments.h"
#include "Dense.h"

namespace insum::run {

struct Operand {
  InsumOperandKind kind = InsumOperandAbsent;
  Dense dense;
  std::shared_ptr<InsumSparse> sparse;
  /// Of its nodes, each on a line, if its file has names.
  std::string names;

  /// Valid while this is.
  InsumOperand wrap() const;
};

/// Reads or makes the input that `arguments` give for `name`.
Operand loadInput(const Arguments &arguments, const std::string &name,
                  int rank);
/// The same for the output, which is always dense. Unless it is given a type,
/// it takes one that holds `promoted`, the type of the statement's terms.
Operand loadOutput(const Arguments &arguments, const std::string &name,
                   int rank, InsumDType promoted);

} // namespace insum::run

#endif // INSUM_TOOLS_INSUM_RUN_OPERAND_H
