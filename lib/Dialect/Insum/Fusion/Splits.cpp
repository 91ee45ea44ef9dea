//===- Splits.cpp - One sum as two, of which the first fuses better -------===//

#include "Splits.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::insum::fusion {

/// The sum into `cell` of a new temporary, and a kernel that adds its element
/// at `read` to the output. That has a new index wherever `read` has a null.
static Parts split(const Kernel &sum, ArrayRef<OpFoldResult> shape, Refs cell,
                   MutableArrayRef<Ref> read, Graph &graph, Lengths &lengths) {
  const Output &whole = sum.outputs[0];
  OpBuilder builder(sum.ops[0]);
  // The second stands for the result, until there is an op that gives it.
  auto blank = tensor::EmptyOp::create(builder, sum.ops[0]->getLoc(), shape,
                                       sum.terms[0]->type);
  Value result = builder.clone(*blank)->getResult(0);
  Output rows{result,
              blank,
              blank,
              std::move(cell),
              whole.value,
              builder.getStringAttr(whole.name.getValue() + "_rows"),
              FactsAttr::getEmpty(builder.getContext())
                  .withAlignment(getRowMajorAlignment(blank.getType()))};
  Kernel first = sum, second{{sum.ops[0]}, sum.combiner};
  first.combiner = Combiner::Assign;
  first.outputs = {rows};
  first.isChanged = second.isChanged = true;

  for (auto [axis, index] : llvm::enumerate(read))
    if (!index)
      index = graph.addIndex(builder.getStringAttr("row"),
                             lengths.ofAxis(blank, axis),
                             blank.getType().getDimSize(axis));
  second.terms = {graph.getLoad(
      {result, blank.getType(), {}, rows.facts, rows.name}, Refs(read))};
  second.outputs = {whole};
  return {first, second};
}

std::optional<Parts> sumRowsFirst(const Kernel &sum, const Kernel &planned,
                                  Graph &graph, Lengths &lengths) {
  Entries own = sum.findEntries(), other = planned.findEntries();
  const Output &whole = sum.outputs[0], &like = planned.outputs[0];
  const Ref *row = llvm::find_if(
      like.cell, [&](Ref each) { return findMode(each, other) >= 0; });
  if (!own.index || sum.isSorted || own.pattern != other.pattern ||
      row == like.cell.end() || !sum.isSum() || sum.isFinished() ||
      !arePlain(whole.cell))
    return std::nullopt;

  OpBuilder builder(sum.ops[0]);
  Location loc = sum.ops[0]->getLoc();
  SmallVector<OpFoldResult> shape =
      tensor::getMixedSizes(builder, loc, getDestination(whole.start));
  shape.insert(shape.begin(),
               tensor::getMixedSize(builder, loc, getDestination(like.start),
                                    row - like.cell.begin()));
  Refs cell = {graph.substitute(*row, {{other.index, own.index}})},
       read = {nullptr};
  cell.append(whole.cell);
  read.append(whole.cell);
  return split(sum, shape, cell, read, graph, lengths);
}

std::optional<Parts> sumPositionsFirst(const Kernel &scatter, Graph &graph,
                                       Lengths &lengths) {
  const Output &whole = scatter.outputs[0];
  const Ref *found = llvm::find_if(whole.cell, [&](Ref each) {
    return each->kind == Node::Load &&
           findMode(each, scatter.findEntries()) < 0;
  });
  if (found == whole.cell.end() || scatter.combiner != Combiner::Add ||
      scatter.isFinished() ||
      llvm::none_of(listNodes(scatter.terms),
                    [](Ref node) { return node->kind == Node::Across; }))
    return std::nullopt;

  Ref table = *found;
  OpBuilder builder(scatter.ops[0]);
  Location loc = scatter.ops[0]->getLoc();
  SmallVector<OpFoldResult> shape;
  Refs cell;
  for (auto [axis, subscript] : llvm::enumerate(whole.cell)) {
    if (&subscript == found) {
      shape.append(
          tensor::getMixedSizes(builder, loc, getDestination(table->tensor)));
      cell.append(table->operands);
      continue;
    }
    shape.push_back(
        tensor::getMixedSize(builder, loc, getDestination(whole.start), axis));
    cell.push_back(subscript);
  }
  Refs read(cell.size());
  auto [first, second] = split(scatter, shape, cell, read, graph, lengths);
  Ref *begin = read.begin() + (found - whole.cell.begin()),
      *end = begin + table->operands.size();
  Ref lookup = graph.rebuild(table, Refs(begin, end));
  read.insert(read.erase(begin, end), lookup);
  second.outputs[0].cell = read;
  first.isSorted = false;
  if (!first.ownsCells() || first.getSummed().empty())
    return std::nullopt;
  return Parts(first, second);
}

} // namespace mlir::insum::fusion
