//===- Builtin.cpp - The functions and reductions of the language ---------===//

#include "insum/Frontend/Builtin.h"

namespace insum {

using Info = BuiltinInfo;

/// In the order of the enumeration.
static constexpr Info kBuiltins[] = {
    {"abs", Info::Function, 1},
    {"sqrt", Info::Function, 1, true},
    {"rsqrt", Info::Function, 1, true},
    {"exp", Info::Function, 1, true},
    {"log", Info::Function, 1, true},
    {"sin", Info::Function, 1, true},
    {"cos", Info::Function, 1, true},
    {"tanh", Info::Function, 1, true},
    {"erf", Info::Function, 1, true},
    {"sigmoid", Info::Function, 1, true},
    {"relu", Info::Function, 1},
    {"silu", Info::Function, 1, true},
    {"gelu", Info::Function, 1, true},
    {"leaky_relu", Info::Function, 2},
    {"minimum", Info::Function, 2},
    {"maximum", Info::Function, 2},
    {"where", Info::Function, 3},
    {"inf", Info::Operator, 0, true},
    {"power", Info::Operator, 2},
    {"reciprocal", Info::Operator, 1, true},
    {"plus", Info::Operator, -1},
    {"weight", Info::Operator, 1, true},
    {"share", Info::Operator, 2, true},
    {"less", Info::Comparison, 2, false, "<"},
    {"less_equal", Info::Comparison, 2, false, "<="},
    {"greater", Info::Comparison, 2, false, ">"},
    {"greater_equal", Info::Comparison, 2, false, ">="},
    {"equal", Info::Comparison, 2, false, "=="},
    {"not_equal", Info::Comparison, 2, false, "!="},
    {"max", Info::Reduction, 1},
    {"min", Info::Reduction, 1},
    {"mean", Info::Reduction, 1, true},
    {"logsumexp", Info::Reduction, 1, true},
};

const BuiltinInfo &getInfo(Builtin builtin) { return kBuiltins[int(builtin)]; }

std::optional<Builtin> findBuiltin(std::string_view name) {
  for (const Info &info : kBuiltins)
    if (info.name == name)
      return Builtin(&info - kBuiltins);
  return std::nullopt;
}

} // namespace insum
