//===- Builtin.h - The functions and reductions of the language -----------===//
#ifndef INSUM_FRONTEND_BUILTIN_H
#define INSUM_FRONTEND_BUILTIN_H

#include <optional>
#include <string_view>

namespace insum {

enum class Builtin {
  Abs,
  Sqrt,
  Rsqrt,
  Exp,
  Log,
  Sin,
  Cos,
  Tanh,
  Erf,
  Sigmoid,
  Relu,
  Silu,
  Gelu,
  LeakyRelu,
  Minimum,
  Maximum,
  /// The first operand is a comparison, and no other operand ever is.
  Where,
  Infinity,
  Power,
  /// A divisor, as a factor of its product.
  Reciprocal,
  /// An addition that exists only where all its operands do.
  Plus,
  /// The exp of a score less its row's maximum. Its error may grow as it
  /// shrinks, as that of the subtraction does.
  Weight,
  /// A quotient by a total of weights, which is at least 1.
  Share,
  Less,
  LessEqual,
  Greater,
  GreaterEqual,
  Same,
  Different,
  Max,
  Min,
  Mean,
  LogSumExp,
};

struct BuiltinInfo {
  /// In the dialect, and for a function or a reduction, in the text.
  std::string_view name;
  enum Kind { Function, Operator, Comparison, Reduction } kind;
  /// The number of operands, or -1 for any.
  int arity;
  /// Whether it gives a float even from integers.
  bool givesFloat = false;
  /// Of a comparison.
  std::string_view symbol = {};
};

const BuiltinInfo &getInfo(Builtin builtin);
std::optional<Builtin> findBuiltin(std::string_view name);

} // namespace insum

#endif // INSUM_FRONTEND_BUILTIN_H
