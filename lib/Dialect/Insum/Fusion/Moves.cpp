//===- Moves.cpp - The ways in which two kernels become one ---------------===//

#include "Moves.h"
#include "Dialect/Insum/Analysis/Schedules.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/SetOperations.h"

namespace mlir::insum::fusion {

using Replacements = DenseMap<Ref, Ref>;

static void absorb(Kernel &kernel, const Kernel &other) {
  for (EinsumOp op : other.ops)
    if (!llvm::is_contained(kernel.ops, op))
      kernel.ops.push_back(op);
  kernel.isChanged = true;
}

static void rename(Kernel &kernel, const Replacements &indices, Graph &graph) {
  kernel.rewrite(graph, [&](Ref node) { return indices.lookup(node); });
}

static Replacements pair(ArrayRef<Ref> from, ArrayRef<Ref> to) {
  Replacements replacements;
  for (auto [old, fresh] : llvm::zip_equal(from, to))
    replacements[old] = fresh;
  return replacements;
}

static bool haveSameElements(const RefSet &left, const RefSet &right) {
  return left.size() == right.size() &&
         llvm::all_of(left, [&](Ref each) { return right.contains(each); });
}

/// Whether `later` adds to what `earlier` has left, cell by cell.
static bool continues(const Kernel &later, const Kernel &earlier) {
  return later.outputs.size() == 1 && later.combiner == Combiner::Add &&
         earlier.findOutput(later.outputs[0].start);
}

//===----------------------------------------------------------------------===//
// Inlining
//===----------------------------------------------------------------------===//

/// What a kernel gives or adds to one cell, without a loop, where no padding
/// drops its term.
static Ref getElement(const Kernel &kernel, Graph &graph,
                      bool holdsRows = false) {
  int64_t most = holdsRows ? kMostHeldByBlock : kMostHeldByWarp;
  bool isMax = holdsRows && kernel.isDetached() && kernel.guards.empty() &&
               kernel.listPadded().empty() && kernel.outputs[0].blank;
  const Output &output = kernel.outputs[0];
  RefSet summed = kernel.getSummed();
  int64_t held = 1;
  for (Ref index : summed)
    held =
        index->extent > 0 ? std::min(held * index->extent, most + 1) : most + 1;
  if (kernel.outputs.size() > 1 || (!kernel.isSum() && !isMax) ||
      !arePlain(output.cell) || !llvm::all_of(kernel.guards, marksPadding) ||
      held > most)
    return nullptr;
  for (Ref term : kernel.terms)
    if (!llvm::all_of(summed, [&](Ref index) { return term->uses(index); }))
      return nullptr;
  return graph.rewrite(output.value, [&](Ref node) -> Ref {
    if (node->kind != Node::Total)
      return nullptr;
    Ref term = kernel.terms[node->number];
    return isMax ? graph.sumAcross(summed.getArrayRef(), term, /*isMax=*/true)
                 : graph.sumProduct(summed.getArrayRef(), term);
  });
}

std::optional<Kernel> holdSum(Kernel kernel, Graph &graph) {
  RefSet summed = kernel.getSummed(), padded = kernel.listPadded();
  Ref element = getElement(kernel, graph);
  if (!element || llvm::any_of(listNodes(padded.getArrayRef()),
                               [&](Ref node) { return summed.contains(node); }))
    return std::nullopt;
  // Padding can drop only a term.
  kernel.terms.assign(!padded.empty(), element);
  kernel.outputs[0].value =
      padded.empty() ? element : graph.getTotal(0, element->type);
  kernel.factors.reset();
  kernel.isChanged = true;
  return kernel;
}

static bool hasAcross(ArrayRef<Ref> roots) {
  return llvm::any_of(listNodes(roots),
                      [](Ref node) { return node->kind == Node::Across; });
}

/// A lookup may drop a term from all the sums, so each must have its indices.
static bool masksFitOutputs(const Kernel &kernel) {
  RefSet masked;
  for (Ref node : listNodes(kernel.terms))
    for (Ref operand : node->operands)
      if (node->kind == Node::Load && operand->kind == Node::Load)
        masked.insert_range(operand->free);
  masked.set_subtract(kernel.getSummed());
  return llvm::all_of(kernel.outputs, [&](const Output &output) {
    return llvm::set_is_subset(masked, listNodes(output.cell));
  });
}

/// Whether its finish reads only at its own cell, and holds no sum.
static bool canFinish(const Kernel &kernel) {
  if (!kernel.isFinished())
    return true;
  for (const Output &output : kernel.outputs) {
    for (Ref node : listNodes(output.value)) {
      if (llvm::is_contained(output.cell, node))
        continue;
      if (node->kind == Node::Across ||
          (node->kind == Node::Load &&
           !llvm::all_of(node->operands, [&](Ref subscript) {
             return subscript->kind == Node::Constant ||
                    llvm::is_contained(output.cell, subscript);
           })))
        return false;
    }
  }
  return (kernel.isSum() || kernel.combiner == Combiner::Softmax) &&
         kernel.ownsCells() && masksFitOutputs(kernel);
}

/// A softmax divides its total by a copy, for the sake of its gradients alone.
/// That is 1, or else its weights are NaN anyway.
static Ref cancelTotals(Ref node, Graph &graph) {
  if (!node->is<arith::DivFOp>() || node->operands[0] != node->operands[1])
    return nullptr;
  Ref total = node->operands[0];
  if (total->is<arith::SelectOp>())
    total = total->operands[2];
  bool isTotal =
      total->tensor &&
      llvm::any_of(total->tensor.getUsers(), [](Operation *user) {
        return user->hasAttr(kDetachedAttrName) &&
               cast<EinsumOp>(user).getCombiner() == Combiner::Assign;
      });
  return isTotal ? graph.getNumber(node->type, 1) : nullptr;
}

std::optional<Kernel> inlineInto(const Kernel &producer, Kernel consumer,
                                 Graph &graph, bool holdsRows) {
  Ref element = getElement(producer, graph, holdsRows);
  if (!element)
    return std::nullopt;
  // The gradient of an extreme needs the same bits as the extreme had, and a
  // sum would give those only in the same order. A mean would count each term
  // of that sum.
  if (!consumer.isSum() && consumer.combiner != Combiner::Softmax &&
      !consumer.isDetached() && hasAcross(element))
    return std::nullopt;
  const Output &made = producer.outputs[0];
  // A plan holds values that have only been moved, and its kernel stays plain.
  if (consumer.factors && consumer.values &&
      consumer.values->tensor == made.result && element->kind == Node::Load)
    return std::nullopt;
  RefSet summed = consumer.getSummed(), padded = consumer.listPadded();
  auto at = [&](Ref value, ArrayRef<Ref> cell) {
    return graph.substitute(value, pair(made.cell, cell));
  };
  // The same padding must drop whatever reads it, and none drops a finish.
  if (!producer.listPadded().empty() && consumer.isFinished())
    for (const Output &own : consumer.outputs)
      for (Ref node : listNodes(own.value))
        if (node->tensor == made.result)
          return std::nullopt;
  if (continues(consumer, producer)) {
    Output &own = consumer.outputs[0];
    if (!consumer.ownsCells() || consumer.reads(made.result) ||
        !padded.empty() || !producer.listPadded().empty())
      return std::nullopt;
    own.value = graph.add(at(element, own.cell), own.value);
    own.start = made.start;
    own.blank = made.blank;
    consumer.combiner = made.blank ? Combiner::Assign : Combiner::Add;
    if (consumer.terms.empty())
      consumer.factors.reset();
  } else {
    // It must be a value of the consumer, and not a subscript or a destination.
    for (Ref node : consumer.listNodes())
      if (node->kind == Node::Load &&
          llvm::any_of(node->operands,
                       [&](Ref each) { return each->tensor == made.result; }))
        return std::nullopt;
    for (const Output &own : consumer.outputs)
      if (own.start == made.result || llvm::any_of(own.cell, [&](Ref each) {
            return each->tensor == made.result;
          }))
        return std::nullopt;
    if (llvm::any_of(consumer.guards,
                     [&](Ref each) { return each->tensor == made.result; }))
      return std::nullopt;
    auto type = cast<ShapedType>(made.result.getType());
    if (!made.blank)
      element =
          graph.add(graph.getLoad({made.start, type, {}, made.facts, made.name},
                                  made.cell),
                    element);
    element = graph.convert(element, type.getElementType());
    for (Ref node : consumer.listNodes())
      if (node->tensor == made.result)
        for (Ref guard : producer.guards)
          consumer.guards.push_back(at(guard, node->operands));
    consumer.rewrite(graph, [&](Ref node) {
      return node->tensor == made.result ? at(element, node->operands)
                                         : nullptr;
    });
  }
  consumer.rewrite(graph, [&](Ref node) { return cancelTotals(node, graph); });
  consumer.dropGuards();
  if (!haveSameElements(summed, consumer.getSummed()) ||
      !haveSameElements(padded, consumer.listPadded()) ||
      !consumer.measuresIndices() || !canFinish(consumer))
    return std::nullopt;
  absorb(consumer, producer);
  return consumer;
}

//===----------------------------------------------------------------------===//
// Finishes
//===----------------------------------------------------------------------===//

/// Has `output` take the place of the one that it adds to.
static void addToOutput(Kernel &kernel, const Output &output, Graph &graph) {
  auto &own = const_cast<Output &>(*kernel.findOutput(output.start));
  own.value = graph.add(own.value, output.value);
  own.result = output.result;
}

std::optional<Kernel> finishWith(Kernel producer, Kernel consumer,
                                 Graph &graph) {
  const Output &later = consumer.outputs[0];
  bool adds = continues(consumer, producer);
  if (producer.terms.empty() || producer.getSummed().empty() ||
      !consumer.terms.empty() || !arePlain(later.cell) ||
      (!adds && (!later.blank || !producer.outputs[0].blank)))
    return std::nullopt;
  // Some access to the producer must have all the consumer's indices.
  std::optional<Replacements> indices;
  if (adds)
    indices = pair(later.cell, producer.findOutput(later.start)->cell);
  for (Ref node : consumer.listNodes())
    if (const Output *read =
            node->tensor ? producer.findOutput(node->tensor) : nullptr;
        read && !indices && arePlain(node->operands) &&
        node->operands.size() == later.cell.size())
      indices = pair(node->operands, read->cell);
  if (!indices)
    return std::nullopt;
  rename(consumer, *indices, graph);
  bool isElsewhere = false;
  consumer.rewrite(graph, [&](Ref node) -> Ref {
    const Output *read =
        node->tensor ? producer.findOutput(node->tensor) : nullptr;
    if (!read)
      return nullptr;
    isElsewhere |= node->operands != read->cell || !read->blank;
    return graph.convert(read->value, node->type);
  });
  if (isElsewhere || producer.findOutput(later.blank))
    return std::nullopt;
  if (adds)
    addToOutput(producer, later, graph);
  else
    producer.outputs.push_back(later);
  absorb(producer, consumer);
  return canFinish(producer) ? std::optional(producer) : std::nullopt;
}

//===----------------------------------------------------------------------===//
// Sharing
//===----------------------------------------------------------------------===//

/// Gives each index of `from` one of `to` that is as long and plays the same
/// part. Only direct indices may be left over, and only on one side.
static std::optional<Replacements> match(const Kernel &from, const Kernel &to,
                                         const Lengths &lengths) {
  Entries own = from.findEntries(), other = to.findEntries();
  if (own.pattern != other.pattern)
    return std::nullopt;
  RefSet left = from.getIndices(), right = to.getIndices();
  RefSet summed = from.getSummed();
  summed.set_union(to.getSummed());
  Replacements pairs;
  auto tryPair = [&](Ref first, Ref second) {
    if (left.contains(first) && right.contains(second) &&
        summed.contains(first) == summed.contains(second) &&
        (first == own.index) == (second == other.index) &&
        (first == own.index ||
         (ShapedType::isStatic(first->extent)
              ? first->extent == second->extent
              : lengths.areEqual(first->number, second->number)))) {
      pairs[first] = second;
      left.remove(first);
      right.remove(second);
    }
  };
  auto tryAll = [&](ArrayRef<Ref> firsts, ArrayRef<Ref> seconds) {
    for (auto [first, second] : llvm::zip(firsts, seconds))
      tryPair(first, second);
  };
  if (const Output *added = to.findOutput(from.outputs[0].start))
    tryAll(from.outputs[0].cell, added->cell);
  RefSet nodes = to.listNodes();
  for (Ref load : from.listNodes()) {
    if (const Output *read =
            load->tensor ? to.findOutput(load->tensor) : nullptr)
      tryAll(load->operands, read->cell);
    for (Ref node : nodes)
      if (load->tensor && node->tensor == load->tensor)
        tryAll(load->operands, node->operands);
  }
  for (Ref first : from.getIndices())
    for (Ref second : to.getIndices())
      tryPair(first, second);
  if ((!left.empty() && !right.empty()) ||
      llvm::any_of(llvm::concat<const Ref>(left, right),
                   [&](Ref index) { return summed.contains(index); }))
    return std::nullopt;
  return pairs;
}

/// The score of a maximum that counts -Inf as the lowest finite number.
static Ref findScore(const Kernel &kernel) {
  Ref term = kernel.terms[0];
  if (kernel.combiner == Combiner::Softmax)
    return term;
  APFloat least(0.0);
  return term->is<arith::MaximumFOp>() && term->operands[1]->model &&
                 matchPattern(term->operands[1]->model,
                              m_ConstantFloat(&least)) &&
                 least.isLargest() && least.isNegative()
             ? term->operands[0]
             : nullptr;
}

/// What is left of a product without one factor that `isWeight`, or null.
static Ref divideOut(Ref term, function_ref<bool(Ref)> isWeight, Graph &graph) {
  if (isWeight(term))
    return graph.getNumber(term->type, 1);
  for (size_t side = 0; term->is<arith::MulFOp>() && side < 2; ++side) {
    Ref own = term->operands[side], other = term->operands[1 - side];
    if (llvm::none_of(listNodes(own), isWeight))
      continue;
    if (isWeight(own))
      return other;
    if (Ref rest = divideOut(own, isWeight, graph))
      return graph.multiply(rest, other);
  }
  return nullptr;
}

static const Output *findTotal(const Kernel &kernel, int64_t number) {
  const Output *found = llvm::find_if(kernel.outputs, [&](const Output &each) {
    return each.value->kind == Node::Total && each.value->number == number;
  });
  return found == kernel.outputs.end() ? nullptr : found;
}

/// A softmax's mean, which is NaN for a row whose scores are all -Inf.
static Ref getMean(Ref mean, Graph &graph) {
  Type type = mean->type;
  return graph.build(
      {graph.getTotal(0, type), graph.getTotal(1, type), mean},
      [&](OpBuilder &builder, ValueRange x) -> Value {
        ImplicitLocOpBuilder b(builder.getUnknownLoc(), builder);
        auto get = [&](double value) {
          return createNumber(b, b.getLoc(), type, value);
        };
        Value isEmpty = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ,
                                              x[0], get(-HUGE_VAL));
        Value hasWeight =
            arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, x[1], get(0));
        Value isNumber = arith::OrIOp::create(b, isEmpty, hasWeight);
        return arith::SelectOp::create(b, isNumber, x[2], get(NAN));
      });
}

/// Makes a softmax of `first`, and takes its weights out of the other's terms.
/// Gives what the other's sums then are, once those terms follow the first's.
static std::optional<Refs> takeWeights(Kernel &first, Kernel &second,
                                       Graph &graph) {
  Ref score = findScore(first);
  const Output *top = findTotal(first, 0), *total = findTotal(first, 1);
  if (!score || !top)
    return std::nullopt;
  auto reads = [](Ref node, const Output *output) {
    return output && node->tensor == output->result &&
           node->operands == output->cell;
  };
  auto isWeight = [&](Ref node) {
    Ref shifted = node->is<math::ExpOp>() ? node->operands[0] : node;
    return shifted != node && shifted->is<arith::SubFOp>() &&
           shifted->operands[0] == score && reads(shifted->operands[1], top);
  };
  auto isShare = [&](Ref node) {
    return node->is<arith::DivFOp>() && isWeight(node->operands[0]) &&
           reads(node->operands[1], total);
  };
  Ref one = graph.getNumber(score->type, 1);
  if (first.combiner != Combiner::Softmax)
    first.terms = {score, one};
  first.combiner = Combiner::Softmax;
  Ref weights = graph.getTotal(1, score->type);
  Refs sums;
  for (Ref &term : second.terms) {
    Ref mean = graph.getTotal(first.terms.size() + sums.size(), term->type);
    if (Ref rest = divideOut(term, isShare, graph)) {
      sums.push_back(getMean(mean, graph));
      term = rest;
    } else if (Ref factor = divideOut(term, isWeight, graph)) {
      sums.push_back(factor == one ? weights : graph.multiply(mean, weights));
      term = factor;
    } else {
      return std::nullopt;
    }
  }
  return sums;
}

std::optional<Kernel> share(Kernel first, Kernel second, Graph &graph,
                            const Lengths &lengths) {
  bool adds = continues(second, first);
  bool isSoftmax = first.isDetached() || first.combiner == Combiner::Softmax;
  for (const Kernel *each : {&first, &second})
    if (each->terms.empty() || each->getSummed().empty() ||
        !each->ownsCells() || !llvm::all_of(each->guards, marksPadding))
      return std::nullopt;
  if (!second.isSum() || (!first.isSum() && !isSoftmax) ||
      first.terms[0]->type != second.terms[0]->type ||
      (!adds && (!first.outputs[0].blank || !second.outputs[0].blank)))
    return std::nullopt;
  std::optional<Replacements> indices = match(second, first, lengths);
  if (!indices)
    return std::nullopt;
  rename(second, *indices, graph);
  if (!haveSameElements(first.listPadded(), second.listPadded()))
    return std::nullopt;
  // Plans of one pattern may be grouped by different modes.
  for (Ref subscript : second.getCell())
    if (subscript->kind == Node::Load &&
        !llvm::is_contained(first.getCell(), subscript))
      return std::nullopt;
  std::optional<Refs> weighed;
  if (isSoftmax) {
    weighed = takeWeights(first, second, graph);
    if (!weighed)
      return std::nullopt;
  }
  for (const Output &output : first.outputs)
    if (second.reads(output.result) ||
        (!adds && second.outputs[0].blank == output.result))
      return std::nullopt;

  size_t offset = first.terms.size();
  first.terms.append(second.terms);
  first.guards.append(second.guards);
  for (Output &output : second.outputs) {
    output.value = graph.rewrite(output.value, [&](Ref node) {
      if (node->kind != Node::Total)
        return Ref();
      return weighed ? (*weighed)[node->number]
                     : graph.getTotal(offset + node->number, node->type);
    });
    if (!adds)
      first.outputs.push_back(output);
    else if (first.findOutput(output.start)->cell != output.cell)
      return std::nullopt;
    else
      addToOutput(first, output, graph);
  }
  first.factors.reset();
  first.dropGuards();
  absorb(first, second);
  return masksFitOutputs(first) ? std::optional(first) : std::nullopt;
}

} // namespace mlir::insum::fusion
