//===- Expression.h - A statement that can be called ----------------------===//

#ifndef INSUM_LIB_DRIVER_EXPRESSION_H
#define INSUM_LIB_DRIVER_EXPRESSION_H

#include "Einsum.h"

namespace insum {

class Workspace;

struct SparseResult {
  std::shared_ptr<SharedPattern> pattern;
  /// Row-major, with a row for each entry.
  Array values;
};

/// The C API's InsumStatement, which documents these functions. A call is one
/// Einsum if it can be, and is otherwise taken apart into steps.
class Expression {
public:
  Expression(Statement statement, Options options);

  void run(const Operands &operands, const InsumQueue &queue,
           sim::Counters *counters = nullptr) const;
  SparseResult runSparse(const Operands &operands, DType dtype,
                         const InsumQueue &queue) const;
  std::string emit(const Operands &operands, std::string_view stage) const;
  std::string explain(const Operands &operands) const;
  double time(const Operands &operands) const;
  void evaluate(const Operands &operands, DType dtype, void *values,
                double *tolerances) const;
  InsumCosts getCosts() const;

  /// The statement as it stands, which only some operands let run.
  const Einsum whole;
  const Statement &statement = whole.statement;
  const Options &options = whole.options;

private:
  friend class Workspace;

  using Conversions = std::vector<std::shared_ptr<const Sparse>>;
  /// The operands with floats in place of a sparse tensor's integers, if every
  /// kernel would convert those anyway. They last as long as `held`.
  std::optional<Operands> convertIntegers(const Operands &operands,
                                          DType output, const InsumQueue &queue,
                                          Conversions &held) const;
  /// For a dense result.
  bool isOneEinsum(const Operands &operands, const Machine &machine) const;
  /// Expects operands that kernels in `place` can use as they are. An absent
  /// output stands for a sparse result, which is dropped.
  void launch(const Operands &operands, const Place &place) const;
  /// The code at `stage`, or if that is empty an explanation, and whether the
  /// call is one Einsum.
  std::pair<std::string, bool> inspect(const Operands &operands,
                                       const Machine &machine,
                                       std::string_view stage) const;
  /// The operands, with a new output that starts as theirs would, if it is
  /// dense.
  Operands withOwnOutput(Operands operands) const;
  Machine getInspectedMachine(const Operands &operands) const;

  /// Whether one kernel can hold it, if the operands are real and dense.
  const bool isSimple;
  const bool hasBrackets;
  /// Whether its factors may be contracted in an order of our choosing.
  const bool reorders;
  mutable RecentlyUsed<Shape, bool> splits{16};
  mutable RecentlyUsed<std::string, Einsum> steps{4096};
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_EXPRESSION_H
