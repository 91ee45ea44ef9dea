//===- Merges.cpp - Neighbouring indices, taken as one --------------------===//

#include "Merges.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"

namespace mlir::insum {

/// Whether each access has `next` straight after `index`, or has neither.
static bool areNeighbours(const Accesses &accesses, ArrayRef<Access> operands,
                          int64_t index, int64_t next,
                          function_ref<bool(Value)> isRowMajor) {
  if (llvm::is_contained(accesses.held, index) ||
      llvm::is_contained(accesses.held, next))
    return false;
  for (auto [position, access] : llvm::enumerate(operands)) {
    IndexSet used = accesses.getIndices(access);
    if (!used[index] && !used[next])
      continue;
    SmallVector<Subscript> rest(access.subscripts);
    auto *found = llvm::find(rest, Subscript{index});
    if (rest.end() - found < 2 || !(found[1] == Subscript{next}))
      return false;
    rest.erase(found, found + 2);
    used = accesses.getIndices(rest);
    if (used[index] || used[next] || position < accesses.numTensors ||
        access.facts.getValues() || access.facts.getCounts() ||
        !isRowMajor(access.value))
      return false;
  }
  return true;
}

Merges Merges::findAll(const Accesses &accesses,
                       function_ref<bool(Value)> isRowMajor) {
  SmallVector<Access> operands = accesses.listOperands();
  Merges merges{llvm::to_vector(llvm::seq<int64_t>(accesses.getNumIndices()))};
  for (const Access &access : operands) {
    merges.alignments.push_back(access.facts.getAlignment());
    ArrayRef<Subscript> subscripts = access.subscripts;
    for (; subscripts.size() > 1; subscripts = subscripts.drop_back()) {
      Subscript own = subscripts.end()[-2], next = subscripts.back();
      if (own.isPlainIndex() && next.isPlainIndex() &&
          areNeighbours(accesses, operands, own.index, next.index, isRowMajor))
        merges.into[own.index] = merges.into[next.index];
    }
  }
  return merges;
}

FailureOr<Merges> Merges::of(Operation *op, const Accesses &accesses) {
  size_t indices = accesses.getNumIndices();
  Attribute given = op->getAttr(kMergesAttrName);
  if (!given)
    return Merges();
  Merges merges = findAll(accesses, [](Value) { return true; });
  auto list = dyn_cast<DenseI64ArrayAttr>(given);
  ArrayRef<int64_t> all = list ? list.asArrayRef() : ArrayRef<int64_t>();
  auto isAllowed = [&](size_t index) {
    // It joins the group of the next axis, or ends its own.
    return all[index] == int64_t(index) ||
           llvm::any_of(accesses.listOperands(), [&](const Access &access) {
             const auto *own =
                 llvm::find(access.subscripts, Subscript{int64_t(index)});
             return merges.into[index] != int64_t(index) &&
                    own != access.subscripts.end() &&
                    all[own[1].index] == all[index];
           });
  };
  if (all.size() != indices + merges.alignments.size() ||
      !llvm::all_of(llvm::seq(indices), isAllowed) ||
      !llvm::all_of(all.drop_front(indices), [](int64_t bytes) {
        return llvm::isPowerOf2_64(bytes) && bytes <= 16;
      }))
    return op->emitError("expected in ")
           << kMergesAttrName
           << " the last of each index's neighbours, and then an alignment "
              "for each operand";
  return Merges{llvm::to_vector(all.take_front(indices)),
                llvm::to_vector(all.drop_front(indices))};
}

void Merges::setOn(Operation *op) const {
  SmallVector<int64_t> all = into;
  all.append(alignments);
  op->setAttr(kMergesAttrName, DenseI64ArrayAttr::get(op->getContext(), all));
}

bool Merges::changes(const Access &access) const {
  return !into.empty() && llvm::any_of(access.subscripts, [&](Subscript each) {
    return each.isPlainIndex() && into[each.index] != each.index;
  });
}

bool Merges::isEmpty() const {
  return llvm::equal(into, llvm::seq<int64_t>(into.size()));
}

Accesses Merges::apply(Accesses accesses) const {
  if (isEmpty())
    return accesses;
  SmallVector<int64_t> estimates(into.size(), 1);
  for (auto [index, last] : llvm::enumerate(into))
    estimates[last] = int64_t(std::min(
        0x1p60, double(estimates[last]) * double(accesses.getEstimate(index))));
  accesses.estimates = estimates;
  const int64_t *alignment = alignments.begin();
  for (MutableArrayRef<Access> some :
       {MutableArrayRef(accesses.all).drop_back(),
        MutableArrayRef(accesses.late),
        MutableArrayRef(accesses.all).take_back(),
        MutableArrayRef(accesses.further)}) {
    for (Access &access : some) {
      SmallVector<int64_t> shape(access.type.getShape());
      for (auto [axis, own] : llvm::enumerate(access.subscripts)) {
        if (!own.isPlainIndex() || into[own.index] == own.index)
          continue;
        int64_t length = std::exchange(shape[axis], 1), &next = shape[axis + 1];
        next = ShapedType::isStatic(length) && ShapedType::isStatic(next)
                   ? length * next
                   : ShapedType::kDynamic;
      }
      access.type = access.type.clone(shape);
      access.facts = access.facts.withAlignment(*alignment++);
    }
  }
  return accesses;
}

} // namespace mlir::insum
