//===- EmitKernel.cpp - From the nodes of a kernel to its einsum ----------===//

#include "Dialect/Insum/Analysis/Schedules.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "Lists.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

namespace mlir::insum::fusion {

//===----------------------------------------------------------------------===//
// Held indices
//===----------------------------------------------------------------------===//

/// Whether an index is the last subscript of some of these loads.
static bool isInnermost(Ref index, const RefSet &nodes) {
  return llvm::any_of(nodes, [&](Ref node) {
    return node->kind == Node::Load && !node->operands.empty() &&
           node->operands.back() == index;
  });
}

namespace {
class HeldBinder {
public:
  HeldBinder(const Kernel &kernel, Graph &graph) : graph(graph) {
    RefSet summed = kernel.getSummed(), nodes = kernel.listNodes();
    Entries entries = kernel.findEntries();
    // Padding along an index would drop terms from what is summed across it.
    RefSet padded = listNodes(kernel.listPadded().getArrayRef());
    // An op does not sum again along a held index that its term has lost.
    for (Ref index : kernel.getIndices())
      if (index != entries.index && index != entries.second &&
          !padded.contains(index) &&
          (!summed.contains(index) || llvm::all_of(kernel.terms, [&](Ref term) {
            return term->uses(index);
          })))
        candidates.emplace_back(index,
                                isInnermost(index, nodes) ||
                                    ArrayRef(kernel.getCell()).take_back() ==
                                        ArrayRef(index));
  }
  Ref bind(Ref node);

private:
  Graph &graph;
  /// Each with whether some tensor is contiguous along it.
  SmallVector<std::pair<Ref, bool>> candidates;
  DenseMap<Ref, Ref> done;
};
} // namespace

Ref HeldBinder::bind(Ref node) {
  if (Ref known = done.lookup(node))
    return known;
  if (node->kind != Node::Across) {
    Ref result = graph.rebuild(
        node, llvm::map_to_vector<6>(
                  node->operands, [&](Ref operand) { return bind(operand); }));
    return done[node] = result;
  }
  Refs indices;
  for (Ref held : ArrayRef(node->operands).drop_front()) {
    bool innermost = isInnermost(held, listNodes(node));
    auto *found = llvm::find_if(candidates, [&](std::pair<Ref, bool> each) {
      return each.first->extent == held->extent && each.second == innermost &&
             !node->uses(each.first) &&
             !llvm::is_contained(indices, each.first);
    });
    if (found == candidates.end())
      found = &candidates.emplace_back(
          graph.addIndex(held->name, -1, held->extent), innermost);
    indices.push_back(found->first);
  }
  Ref result = graph.sumAcrossOwn(indices, bind(graph.open(node, indices)),
                                  node->isMax());
  return done[node] = result;
}

Kernel bindHeld(Kernel kernel, Graph &graph) {
  HeldBinder binder(kernel, graph);
  for (Ref &term : kernel.terms)
    term = binder.bind(term);
  for (Output &output : kernel.outputs)
    output.value = binder.bind(output.value);
  return kernel;
}

bool canHoldRows(const Kernel &kernel, Graph &graph) {
  auto isRow = [](Ref node) {
    double held = 1;
    if (node->kind == Node::Across)
      for (Ref index : ArrayRef(node->operands).drop_front())
        held *= double(index->extent);
    return node->kind == Node::Across &&
           (node->isMax() || held > kMostHeldByWarp);
  };
  if (llvm::none_of(kernel.listNodes(), isRow))
    return true;
  RefSet nodes = bindHeld(kernel, graph).listNodes(), held;
  for (Ref node : nodes)
    if (node->kind == Node::Across)
      held.insert_range(ArrayRef(node->operands).drop_front());
  if (held.size() != 1 || !kernel.getIndices().contains(held[0]) ||
      kernel.terms.size() > 1 || kernel.findEntries().index ||
      !arePlain(kernel.getCell()))
    return false;
  // Each step of a further sum waits for the whole block, which a gather
  // prolongs.
  RefSet summed = kernel.getSummed();
  summed.remove(held[0]);
  return llvm::all_of(nodes, [&](Ref node) {
    if (node->kind == Node::Load && !summed.empty() &&
        !arePlain(node->operands))
      return false;
    if (node->kind != Node::Load || !node->uses(held[0]))
      return true;
    int64_t axis = getContiguousAxis(
        {node->tensor, cast<ShapedType>(node->tensor.getType())});
    return axis >= 0 && node->operands[axis] == held[0];
  });
}

//===----------------------------------------------------------------------===//
// The op
//===----------------------------------------------------------------------===//

namespace {
class Emitter {
public:
  Emitter(const Kernel &unbound, Graph &graph);
  EinsumOp run(Results &results);

private:
  int64_t addIndex(StringAttr name);
  void plan();
  void planList();
  Access createSparse(Value pattern, Value values, Type element,
                      StringAttr name);
  Subscript getSubscript(Ref node);
  Access getAccess(Ref load);
  Access getAccess(const Output &output);
  /// The loads whose values `roots` use.
  static RefSet listLoads(ArrayRef<Ref> roots);
  SmallVector<Value> compute(OpBuilder &builder, ArrayRef<Ref> roots,
                             DenseMap<Ref, Value> values);

  Graph &graph;
  Kernel kernel;
  Entries entries;
  ImplicitLocOpBuilder b;
  bool overwrites = false;
  Accesses accesses;
  DenseMap<Ref, Subscript> subscripts;
  /// The sparse factor, and the load that it stands for, if any.
  std::optional<Access> sparse;
  Ref sparseLoad = nullptr;
};
} // namespace

Emitter::Emitter(const Kernel &unbound, Graph &graph)
    : graph(graph), kernel(bindHeld(unbound, graph)),
      entries(unbound.findEntries()),
      b(kernel.ops[0].getLoc(), kernel.ops[0].getContext()) {
  b.setInsertionPointAfter(
      *llvm::max_element(kernel.ops, [](EinsumOp left, EinsumOp right) {
        return left->isBeforeInBlock(right);
      }));
  // With a plan, the left side would address the rows that have no entry too.
  bool addresses =
      kernel.combiner == Combiner::Mean ||
      (kernel.combiner == Combiner::Assign && !kernel.outputs[0].blank);
  if (addresses && !kernel.sparse.value)
    entries = {};
  overwrites = kernel.outputs[0].blank && kernel.isSum() && unbound.ownsCells();
  overwrites |= kernel.combiner == Combiner::Softmax;
  std::iter_swap(kernel.outputs.begin(),
                 llvm::find_if(kernel.outputs, [&](const Output &each) {
                   return each.cell == unbound.getCell();
                 }));
  if (kernel.terms.empty()) {
    kernel.terms = {kernel.outputs[0].value};
    kernel.outputs[0].value = graph.getTotal(0, kernel.terms[0]->type);
  }
}

int64_t Emitter::addIndex(StringAttr name) {
  while (llvm::is_contained(accesses.indexNames, name))
    name = b.getStringAttr(name.getValue() + "'");
  accesses.indexNames.push_back(name);
  accesses.estimates.push_back(ShapedType::kDynamic);
  return accesses.getNumIndices() - 1;
}

Access Emitter::createSparse(Value pattern, Value values, Type element,
                             StringAttr name) {
  SmallVector<int64_t> shape(cast<PatternType>(pattern.getType()).getModes(),
                             ShapedType::kDynamic);
  SparseFormat format{{}, RankedTensorType::get(shape, element)};
  return {AssembleOp::create(b, format.getType(), pattern, values),
          format.tensor,
          {},
          FactsAttr::getEmpty(b.getContext()),
          name};
}

/// One list of values goes into the plan. With any more, the plan has the
/// number of each entry instead, by which they are read where they lie.
void Emitter::plan() {
  int64_t modes = cast<PatternType>(entries.pattern.getType()).getModes();
  SmallVector<StringAttr> names(modes, b.getStringAttr("j"));
  RefSet nodes = kernel.listNodes();
  Refs lists;
  for (Ref node : nodes) {
    if (int64_t mode = findMode(node, entries); mode >= 0)
      names[mode] = b.getStringAttr(node->name.getValue().rsplit('_').second);
    else if (node->kind == Node::Load &&
             llvm::is_contained(node->operands, entries.index))
      lists.push_back(node);
  }
  Ref only = lists.size() == 1 &&
                     !llvm::any_of(nodes,
                                   [&](Ref node) {
                                     return node->kind == Node::Load &&
                                            llvm::is_contained(node->operands,
                                                               lists[0]);
                                   })
                 ? lists[0]
                 : nullptr;
  auto source = only ? only->tensor.getDefiningOp<ValuesOp>() : nullptr;
  auto own = kernel.sparse.value
                 ? kernel.sparse.value.getDefiningOp<AssembleOp>()
                 : nullptr;
  StringAttr name = b.getStringAttr("entries");
  bool isNumbered = false;
  if (only && only == kernel.values &&
      (!own || own.getValues() ==
                   (source ? Value(source.getSource()) : only->tensor))) {
    sparse = kernel.sparse;
  } else if (source && only->operands.size() == 1 &&
             SparseFormat::of(source.getSource().getType())->getNumModes() ==
                 modes) {
    name = b.getStringAttr(only->name.getValue().rsplit('_').first);
    sparse =
        createSparse(entries.pattern, source.getSource(), only->type, name);
  } else {
    only = nullptr;
    Value pattern = entries.pattern;
    // Without values, a plan needs a second mode to mark its padding.
    isNumbered = !lists.empty() || modes == 1;
    if (isNumbered)
      pattern = NumberOp::create(b, b.getType<PatternType>(1 + modes), pattern,
                                 llvm::to_vector(llvm::seq(modes)));
    sparse = createSparse(pattern, pattern, b.getI8Type(), name);
  }
  sparseLoad = only;

  // Indices keep the order in which the output has them.
  SmallVector<Subscript> ofModes(modes, Subscript());
  auto addMode = [&](int64_t mode) {
    if (ofModes[mode].index < 0)
      ofModes[mode] = {addIndex(names[mode])};
    return ofModes[mode];
  };
  for (Ref node : nodes) {
    if (int64_t mode = findMode(node, entries); mode >= 0)
      subscripts[node] = addMode(mode);
    else if (node->kind == Node::Index && node != entries.index)
      getSubscript(node);
  }
  sparse->subscripts.clear();
  if (isNumbered)
    sparse->subscripts.push_back(getSubscript(entries.index));
  for (int64_t mode = 0; mode < modes; ++mode)
    sparse->subscripts.push_back(addMode(mode));
  for (Ref axis :
       only ? ArrayRef(only->operands).drop_front() : ArrayRef<Ref>())
    sparse->subscripts.push_back(getSubscript(axis));
}

void Emitter::planList() {
  Ref list = findList(kernel);
  Value incidence = getIncidence(kernel, b);
  Subscript row{addIndex(b.getStringAttr("i"))};
  for (Ref node : kernel.listNodes()) {
    if (findMode(node, entries) == 0)
      subscripts[node] = row;
    else if (node->kind == Node::Index && !list->uses(node))
      getSubscript(node);
  }
  sparse = {incidence,
            getShapedType(incidence.getType()),
            {row, getSubscript(entries.index)},
            FactsAttr::getEmpty(b.getContext()),
            b.getStringAttr(list->name.getValue() + "_")};
  if (entries.second)
    sparse->subscripts.push_back(getSubscript(entries.second));
}

Subscript Emitter::getSubscript(Ref node) {
  if (auto known = subscripts.find(node); known != subscripts.end())
    return known->second;
  Subscript subscript;
  if (node->kind == Node::Index) {
    subscript.index = addIndex(node->name);
  } else if (node->kind == Node::Constant) {
    subscript.constant = node->number;
  } else {
    Access lookup = getAccess(node);
    lookup.facts = node->facts;
    // Its positions are now reached through the plan.
    if (sparse)
      lookup.facts = lookup.facts.withoutOrder();
    accesses.all.push_back(lookup);
    subscript.tensor = accesses.numTensors++;
  }
  return subscripts[node] = subscript;
}

Access Emitter::getAccess(Ref load) {
  if (load == sparseLoad)
    return *sparse;
  return {load->tensor, cast<ShapedType>(load->tensor.getType()),
          llvm::map_to_vector<3>(load->operands,
                                 [&](Ref each) { return getSubscript(each); }),
          load->facts.withAlignment(graph.getAlignment(load->tensor)),
          load->name};
}

Access Emitter::getAccess(const Output &output) {
  return {overwrites ? output.blank : output.start,
          cast<ShapedType>(output.result.getType()),
          llvm::map_to_vector<3>(output.cell,
                                 [&](Ref each) { return getSubscript(each); }),
          output.facts, output.name};
}

RefSet Emitter::listLoads(ArrayRef<Ref> roots) {
  RefSet loads;
  auto note = [&](ArrayRef<Ref> values) {
    for (Ref value : values)
      if (value->kind == Node::Load)
        loads.insert(value);
  };
  for (Ref node : listNodes(roots))
    if (node->kind != Node::Load)
      note(node->operands);
  note(roots);
  return loads;
}

SmallVector<Value> Emitter::compute(OpBuilder &builder, ArrayRef<Ref> roots,
                                    DenseMap<Ref, Value> values) {
  for (Ref node : listNodes(roots)) {
    if (node->kind != Node::Scalar && node->kind != Node::Across)
      continue;
    SmallVector<Value> operands = llvm::map_to_vector<6>(
        node->operands, [&](Ref operand) { return values.lookup(operand); });
    if (node->kind == Node::Scalar) {
      Operation *made = mlir::clone(builder, node->model, node->type, operands);
      made->setLoc(b.getLoc());
      values[node] = made->getResult(0);
      continue;
    }
    auto indices =
        llvm::map_to_vector(ArrayRef(node->operands).drop_front(),
                            [&](Ref index) { return subscripts[index].index; });
    values[node] = AcrossOp::create(builder, b.getLoc(), node->type, indices,
                                    operands[0], node->isMax());
  }
  return llvm::map_to_vector<6>(roots, [&](Ref root) { return values[root]; });
}

EinsumOp Emitter::run(Results &replaced) {
  if (entries.index)
    kernel.isSorted ? planList() : plan();
  SmallVector<Access> outputs;
  Refs cells;
  for (const Output &output : kernel.outputs) {
    outputs.push_back(getAccess(output));
    cells.push_back(output.value);
  }
  Refs roots = kernel.terms;
  roots.append(kernel.guards);
  bool isProduct = kernel.factors && kernel.terms.size() == 1 &&
                   (!sparse || sparseLoad || kernel.takesOnes);
  Refs factors =
      isProduct ? *kernel.factors : Refs(listLoads(roots).getArrayRef());
  // A sparse factor stands for its values only once.
  if (isProduct && llvm::count(factors, sparseLoad) > 1) {
    isProduct = false;
    factors = Refs(listLoads(roots).getArrayRef());
  }
  SmallVector<Access> inputs =
      llvm::map_to_vector(factors, [&](Ref load) { return getAccess(load); });
  if (sparse && !sparseLoad)
    inputs.push_back(*sparse);
  RefSet late = listLoads(cells);
  for (Ref load : late)
    accesses.late.push_back(getAccess(load));
  accesses.all.append(inputs);
  accesses.all.push_back(outputs[0]);
  accesses.further.assign(outputs.begin() + 1, outputs.end());

  bool isFinished = kernel.isFinished();
  Combiner combiner =
      overwrites && kernel.isSum() ? Combiner::Assign : kernel.combiner;
  b.setLoc(createStepLocation(accesses.str(combiner, isProduct, isFinished),
                              b.getLoc()));
  EinsumOp first = kernel.ops[0];
  // A clear belongs to the step that it is for.
  if (const Output &output = kernel.outputs[0];
      output.blank && output.blank != output.start)
    output.start.getDefiningOp()->setLoc(b.getLoc());
  EinsumOp op = createEinsum(b, b.getLoc(), accesses, combiner,
                             isFinished ? 2 : !isProduct);
  op.setOverwrite(isExtreme(combiner) && first.getOverwrite());
  op.setZeroFill(llvm::all_of(
      kernel.ops, [](EinsumOp each) { return each.getZeroFill(); }));
  op.setDeterministic(kernel.isDeterministic());
  auto fill = [&](Region &region, ArrayRef<Ref> arguments, TypeRange types,
                  ArrayRef<Ref> results) {
    fillRegion(region, types, [&](OpBuilder &builder, ValueRange elements) {
      DenseMap<Ref, Value> values;
      for (auto [node, element] : llvm::zip(arguments, elements))
        values[node] = element;
      return compute(builder, results, std::move(values));
    });
  };
  if (isProduct)
    op.setScaleAttr(first.getScaleAttr());
  else
    fill(op->getRegion(0), factors, getElementTypes(inputs), kernel.terms);
  if (isFinished) {
    Refs arguments;
    for (Ref term : kernel.terms)
      arguments.push_back(graph.getTotal(arguments.size(), term->type));
    arguments.append(late.begin(), late.end());
    fill(op->getRegion(1), arguments,
         llvm::map_to_vector(arguments, [](Ref each) { return each->type; }),
         cells);
  }
  for (auto [output, result] : llvm::zip(kernel.outputs, op.getResults()))
    replaced.emplace_back(output.result, result);
  return op;
}

EinsumOp emitKernel(const Kernel &kernel, Graph &graph, Results &results) {
  return Emitter(kernel, graph).run(results);
}

} // namespace mlir::insum::fusion
