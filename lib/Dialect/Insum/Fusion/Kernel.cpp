//===- Kernel.cpp - Questions about a kernel ------------------------------===//

#include "Kernel.h"
#include "Lists.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"

namespace mlir::insum::fusion {

int64_t findMode(Ref node, const Entries &entries) {
  if (entries.index && node->tensor == entries.pattern)
    return node->operands[0] == entries.index &&
                   (!entries.second || node->operands[1] == entries.second)
               ? 0
               : -1;
  auto list =
      node->tensor ? node->tensor.getDefiningOp<CoordinatesOp>() : nullptr;
  return list && list.getPattern() == entries.pattern &&
                 node->operands[0] == entries.index && node->facts.getInBounds()
             ? int64_t(list.getMode())
             : -1;
}

bool arePlain(ArrayRef<Ref> subscripts) {
  return llvm::all_of(subscripts, [&](Ref each) {
    return each->kind == Node::Index && llvm::count(subscripts, each) == 1;
  });
}

bool marksPadding(Ref node) {
  auto view = node->tensor ? node->tensor.getDefiningOp<ViewOp>() : nullptr;
  auto fill = view ? view.getSource().getDefiningOp<EinsumOp>() : nullptr;
  return fill && fill.getIns().empty() && !fill->getNumRegions() &&
         fill.getCombiner() == Combiner::Assign &&
         fill.getScale().isExactlyValue(1) &&
         cast<ShapedType>(view.getSource().getType()).getRank() == 0 &&
         llvm::any_of(node->operands, [](Ref subscript) {
           return subscript->facts && subscript->facts.getPadded();
         });
}

RefSet Kernel::listNodes() const {
  Refs roots = getCell();
  roots.append(terms);
  roots.append(guards);
  for (const Output &output : outputs)
    roots.push_back(output.value);
  return fusion::listNodes(roots);
}

RefSet Kernel::getIndices() const {
  RefSet indices;
  for (Ref node : listNodes())
    if (node->kind == Node::Index)
      indices.insert(node);
  return indices;
}

const Refs &Kernel::getCell() const {
  return llvm::max_element(outputs,
                           [](const Output &left, const Output &right) {
                             return left.cell.size() < right.cell.size();
                           })
      ->cell;
}

RefSet Kernel::getSummed() const {
  RefSet summed = getIndices();
  for (Ref subscript : getCell())
    summed.remove(subscript);
  return summed;
}

Entries Kernel::findEntries() const {
  if (Ref list = isSorted ? findList(*this) : nullptr)
    return {list->operands[0], list->tensor,
            list->operands.size() > 1 ? list->operands[1] : nullptr};
  RefSet summed = getSummed();
  for (Ref node : listNodes())
    if (auto list = node->tensor ? node->tensor.getDefiningOp<CoordinatesOp>()
                                 : nullptr;
        list && summed.contains(node->operands[0]))
      return {node->operands[0], list.getPattern()};
  return {};
}

bool Kernel::isDetached() const {
  return combiner == Combiner::Max && ops[0]->hasAttr(kDetachedAttrName);
}

bool Kernel::isDeterministic() const {
  return llvm::any_of(ops, [](EinsumOp op) { return op.getDeterministic(); });
}

bool Kernel::isFinished() const {
  return !terms.empty() &&
         (outputs.size() > 1 || combiner == Combiner::Softmax ||
          outputs[0].value->kind != Node::Total);
}

bool Kernel::ownsCells() const {
  Entries entries = findEntries();
  Refs others = llvm::filter_to_vector<6>(
      getCell(), [&](Ref each) { return findMode(each, entries) < 0; });
  // A plan groups by one mode, and needs another to mark its padding.
  return arePlain(others) &&
         (!entries.index || isSorted ||
          (others.size() + 1 == getCell().size() &&
           cast<PatternType>(entries.pattern.getType()).getModes() > 1));
}

RefSet Kernel::listUnshared() const {
  RefSet unshared;
  for (const Output &output : outputs)
    for (Ref subscript : getCell())
      if (!llvm::is_contained(output.cell, subscript))
        unshared.insert(subscript);
  return unshared;
}

bool Kernel::measuresIndices() const {
  RefSet left = getIndices();
  for (Ref node : listNodes())
    if (node->kind == Node::Load)
      left.set_subtract(node->operands);
  left.set_subtract(getCell());
  return left.empty();
}

RefSet Kernel::listPadded() const {
  RefSet padded = listNodes();
  padded.remove_if(
      [](Ref node) { return !node->facts || !node->facts.getPadded(); });
  return padded;
}

bool Kernel::reads(Value tensor) const {
  return llvm::any_of(listNodes(),
                      [&](Ref node) { return node->tensor == tensor; });
}

const Output *Kernel::findOutput(Value result) const {
  const Output *found = llvm::find_if(
      outputs, [&](const Output &each) { return each.result == result; });
  return found == outputs.end() ? nullptr : found;
}

void Kernel::rewrite(Graph &graph, Graph::Rule rule) {
  auto apply = [&](MutableArrayRef<Ref> roots) {
    for (Ref &root : roots)
      root = graph.rewrite(root, rule);
  };
  apply(terms);
  apply(guards);
  if (values)
    apply(values);
  for (Output &output : outputs) {
    apply(output.cell);
    apply(output.value);
  }
  if (!factors)
    return;
  apply(*factors);
  // A copy of another tensor leaves the product plain.
  if (llvm::any_of(*factors, [](Ref each) { return each->kind != Node::Load; }))
    factors.reset();
}

void Kernel::dropGuards() {
  Kernel bare = *this;
  bare.guards.clear();
  RefSet kept = bare.listNodes();
  auto isHarmless = [&](Ref subscript) {
    return subscript->kind != Node::Load || kept.contains(subscript) ||
           (subscript->facts.getInBounds() && !subscript->facts.getPadded());
  };
  if (bare.measuresIndices() &&
      llvm::all_of(fusion::listNodes(guards), [&](Ref node) {
        return node->kind == Node::Load
                   ? llvm::all_of(node->operands, isHarmless)
                   : node->kind != Node::Index || kept.contains(node);
      })) {
    if (factors)
      llvm::erase_if(
          *factors, [&](Ref each) { return llvm::is_contained(guards, each); });
    guards.clear();
  }
}

void Kernel::prune(Graph &graph) {
  Refs kept;
  // A softmax starts with its score and its mass.
  size_t first = combiner == Combiner::Softmax ? 2 : 0;
  kept.append(terms.begin(), terms.begin() + first);
  for (Output &output : outputs)
    output.value = graph.rewrite(output.value, [&](Ref node) -> Ref {
      if (node->kind != Node::Total || size_t(node->number) < first)
        return nullptr;
      Ref term = terms[node->number];
      size_t position =
          std::find(kept.begin() + first, kept.end(), term) - kept.begin();
      if (position == kept.size())
        kept.push_back(term);
      return graph.getTotal(position, node->type);
    });
  terms = kept;
}

} // namespace mlir::insum::fusion
