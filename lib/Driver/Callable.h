//===- Callable.h - A function with the code compiled for it --------------===//

#ifndef INSUM_LIB_DRIVER_CALLABLE_H
#define INSUM_LIB_DRIVER_CALLABLE_H

#include "Call.h"
#include "insum/Reference/Reference.h"
#include "insum/Support/RecentlyUsed.h"
#include <list>

namespace insum {

/// The C API's InsumStatement, which documents these functions. It compiles one
/// function for each kind of operands that it meets, and keeps the latest.
class Callable : public Function {
public:
  explicit Callable(Function function);

  /// An absent output must be typed, and is sparse.
  Results run(const Operands &operands, const InsumQueue &queue,
              sim::Counters *counters = nullptr, Sorts *sorts = nullptr) const;
  std::string emit(const Operands &operands, std::string_view stage) const;
  std::string explain(const Operands &operands) const;
  double time(const Operands &operands) const;
  Reference evaluate(const Operands &operands, size_t output,
                     bool staysSparse) const;
  InsumCosts getCosts() const;

private:
  /// A sparse tensor under a function of 16-bit operands is often a mask of
  /// ones, which would take tensor cores longer to load than to use.
  void compareMasks(const Operands &operands, const InsumQueue &queue) const;
  using Conversions = std::vector<std::shared_ptr<const Sparse>>;
  /// The operands with floats in place of a sparse tensor's integers, if every
  /// kernel would convert those anyway. They last as long as `held`.
  std::optional<Operands> convertIntegers(const Operands &operands,
                                          const InsumQueue &queue,
                                          Conversions &held) const;
  std::shared_ptr<const Executable> findExecutable(const Operands &operands,
                                                   const Place &place) const;
  /// As Call::run. An absent output must be typed.
  Results launch(const Operands &operands, const Place &place) const;
  /// The code at `stage`, or without one, an explanation.
  std::string inspect(const Operands &operands, const Machine &machine,
                      std::optional<std::string_view> stage) const;
  /// The operands, with new outputs that start as theirs would, if they are
  /// dense.
  Operands withOwnOutputs(Operands operands) const;
  Machine getInspectedMachine(const Operands &operands) const;

  const bool hasBrackets;
  mutable Costs costs;
  /// With the key of each one's signature. The latest to be used is first.
  mutable std::list<std::pair<Shape, std::shared_ptr<const Executable>>>
      executables;
  mutable RecentlyUsed<Shape, Call> calls{16};
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_CALLABLE_H
