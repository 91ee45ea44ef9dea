//===- Moves.cpp - Moving the rows of values, as an einsum ----------------===//

#include "Callable.h"

namespace insum {

static void moveRows(const RowMove &move, const InsumQueue &queue) {
  std::string dense;
  for (int64_t axis = 1; axis < move.to.getRank(); ++axis)
    dense += concat(",d", axis);
  bool gathers = move.map && !move.scatters;
  std::string from = concat("X[", gathers ? "M[r]" : "r", dense, "]");
  std::string text = concat(
      "Y[", move.scatters ? "M[r]" : "r", dense, "] = ",
      move.negatesZeros ? concat("where(", from, " == 0, -0.0, ", from, ")")
                        : from);
  static auto &movers = *new RecentlyUsed<std::string, Callable>(32);
  auto mover = movers.get(text, [&] {
    Options options;
    options.padded = true;
    if (move.scatters)
      options.unique = {"M"};
    return std::make_shared<Callable>(Function(text, options));
  });
  Operands operands = {
      {move.clears ? InsumOperandFresh : InsumOperandDense, move.to},
      {InsumOperandDense, move.from}};
  if (move.map)
    operands.insert(operands.begin() + 1 + gathers,
                    {InsumOperandDense, *move.map});
  mover->run(operands, queue);
}

[[maybe_unused]] static const bool isSet = (setRowMover(moveRows), true);

} // namespace insum
