//===- RaiseLinalg.cpp - From linalg contractions to einsums --------------===//
//
// A body is read backwards from what it adds to the output. In
//
//     G[p,n]  = B[I[p],n]           a generic with a tensor.extract
//     C[n]   += G[p,n] * v[p]       any contraction
//
// the element of G is not a factor: its subscripts name the loops of the op
// that made G, whose body is read in turn, giving C[n] += B[I[p],n] * v[p].
//
//===----------------------------------------------------------------------===//

#include "Dialect/Insum/Analysis/Destination.h"
#include "Dialect/Insum/Analysis/Statements.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Embedding/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/ScopedPrinter.h"

namespace mlir::insum {
#define GEN_PASS_DEF_RAISELINALGPASS
#include "insum/Embedding/Passes.h.inc"

using linalg::LinalgOp;

static bool isEncoded(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  return type && type.getEncoding();
}

static bool isFactorType(Type type) {
  return isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(type);
}

static std::string describe(Value value) {
  Operation *op = value.getDefiningOp();
  return op ? "the result of " + op->getName().getStringRef().str()
            : "an argument of the function or of a region";
}

namespace {
/// One element of a tensor.
struct Read {
  Value tensor;
  SmallVector<Subscript> subscripts;
  /// By tensor.extract, so an axis may be longer than the loop along it.
  bool extracted = false;

  bool operator==(const Read &other) const {
    return tensor == other.tensor && subscripts == other.subscripts;
  }
};

using MaybeRead = std::optional<Read>;
using MaybeSubscript = std::optional<Subscript>;

/// An op whose body is being read, and what its loops are in the statement.
struct Frame {
  LinalgOp op;
  SmallVector<Subscript> loops;
};

class Contraction {
public:
  explicit Contraction(LinalgOp op) : op(op) {}
  /// Changes no IR.
  bool match();
  /// Replaces the op. A sparse factor must have its new type by now.
  void raise();

  LinalgOp op;
  Value sparse;
  /// Ops that the einsum may leave without users.
  SmallVector<Operation *> absorbed;
  /// Why the op does not match.
  std::string reason;

private:
  /// Gives a false `Result`. The first reason is the most precise.
  template <typename Result = bool>
  Result refuse(const Twine &why) {
    if (reason.empty())
      reason = why.str();
    return {};
  }
  std::optional<Read> matchOperand(Frame frame, OpOperand &operand);
  std::optional<Read> matchRead(Frame frame, Value value);
  std::optional<Subscript> matchSubscript(const Frame &frame, Value value);
  bool matchProduct(const Frame &frame, Value value);
  bool isExpressible();
  bool needsSlice(const Read &read, unsigned axis);
  Value slice(OpBuilder &builder, const Read &read);

  SmallVector<Read, 2> indices, factors;
  Read output;
  double scale = 1;
  /// For each index, a dense tensor and an axis that has its extent.
  SmallVector<std::pair<Value, unsigned>> extents;
};
} // namespace

std::optional<Read> Contraction::matchOperand(Frame frame, OpOperand &operand) {
  if (!isa<RankedTensorType>(operand.get().getType()))
    return refuse<MaybeRead>("an operand is a scalar; pass a tensor of rank 0");
  Read read{operand.get()};
  for (AffineExpr expr :
       frame.op.getMatchingIndexingMap(&operand).getResults()) {
    std::optional<Subscript> subscript = Subscript::of(expr);
    if (!subscript)
      return refuse<MaybeRead>("the subscript " + llvm::to_string(expr) +
                               " is neither a loop nor a constant");
    read.subscripts.push_back(
        subscript->index < 0 ? *subscript : frame.loops[subscript->index]);
  }
  return read;
}

std::optional<Read> Contraction::matchRead(Frame frame, Value value) {
  if (auto extract = value.getDefiningOp<tensor::ExtractOp>()) {
    Read read{extract.getTensor(), {}, /*extracted=*/true};
    if (isEncoded(read.tensor) ||
        !read.tensor.getParentRegion()->isProperAncestor(
            frame.op.getBlock()->getParent()))
      return refuse<MaybeRead>("a tensor.extract reads a tensor that is sparse "
                               "or is made in the body");
    for (Value position : extract.getIndices()) {
      std::optional<Subscript> subscript = matchSubscript(frame, position);
      if (!subscript)
        return std::nullopt;
      read.subscripts.push_back(*subscript);
    }
    return read;
  }
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument || argument.getOwner() != frame.op.getBlock() ||
      argument.getArgNumber() >= frame.op.getNumDpsInputs())
    return refuse<MaybeRead>("a factor or an index is " + describe(value) +
                             ", not an element of an input");
  std::optional<Read> read =
      matchOperand(frame, *frame.op.getMatchingOpOperand(argument));
  auto producer =
      read ? read->tensor.getDefiningOp<linalg::GenericOp>() : nullptr;
  if (!producer || producer.getNumResults() != 1 ||
      !producer.isAllParallelLoops() || !isMemoryEffectFree(producer) ||
      !producer.getIndexingMapsArray().back().isPermutation() ||
      llvm::any_of(producer.getOperands(), isEncoded))
    return read;

  AffineMap map = producer.getIndexingMapsArray().back();
  Frame inner{producer, SmallVector<Subscript>(map.getNumDims())};
  for (auto [axis, subscript] : llvm::enumerate(read->subscripts))
    inner.loops[map.getDimPosition(axis)] = subscript;
  size_t known = indices.size();
  absorbed.push_back(producer);
  if (std::optional<Read> gathered =
          matchRead(inner, producer.getBody()->getTerminator()->getOperand(0)))
    return gathered;
  indices.truncate(known);
  reason.clear();
  return read;
}

std::optional<Subscript> Contraction::matchSubscript(const Frame &frame,
                                                     Value value) {
  if (auto loop = value.getDefiningOp<linalg::IndexOp>())
    return loop->getParentOp() == frame.op
               ? std::optional(frame.loops[loop.getDim()])
               : refuse<MaybeSubscript>("a subscript is another op's loop");
  if (APInt constant; matchPattern(value, m_ConstantInt(&constant)))
    return constant.isNegative()
               ? refuse<MaybeSubscript>("a subscript is negative")
               : Subscript::of(getAffineConstantExpr(constant.getSExtValue(),
                                                     value.getContext()));
  Operation *source = value.getDefiningOp();
  Value integer = value;
  if (isa_and_present<arith::IndexCastOp, arith::IndexCastUIOp>(source))
    integer = source->getOperand(0);
  else if (source && !isa<tensor::ExtractOp>(source))
    return refuse<MaybeSubscript>(
        "a subscript is " + describe(value) +
        ", not a loop, a constant or an element of an index tensor");
  if (auto widened = integer.getDefiningOp<arith::ExtSIOp>())
    integer = widened.getIn();
  std::optional<Read> read = matchRead(frame, integer);
  Type type = integer.getType();
  if (!read || isEncoded(read->tensor) ||
      !(type.isIndex() || type.isInteger(32) || type.isInteger(64)))
    return refuse<MaybeSubscript>(
        "an index tensor is sparse, or holds none of index, i32 and i64");
  Subscript subscript;
  subscript.tensor = llvm::find(indices, *read) - indices.begin();
  if (subscript.tensor == indices.size())
    indices.push_back(*read);
  return subscript;
}

bool Contraction::matchProduct(const Frame &frame, Value value) {
  // A shared product is doubled at each level, so the count must be bounded.
  constexpr size_t kMostFactors = 32;
  if (!isFactorType(value.getType()))
    return refuse("a factor is " + llvm::to_string(value.getType()) +
                  ", not f16, bf16, f32 or f64");
  if (factors.size() == kMostFactors)
    return refuse("it has more than " + Twine(kMostFactors) + " factors");
  if (APFloat constant(0.0); matchPattern(value, m_ConstantFloat(&constant))) {
    scale *= constant.convertToDouble();
    return true;
  }
  if (value.getDefiningOp<arith::NegFOp>())
    scale = -scale;
  if (isa_and_present<arith::MulFOp, arith::NegFOp, arith::ExtFOp>(
          value.getDefiningOp()))
    return llvm::all_of(value.getDefiningOp()->getOperands(),
                        [&](Value part) { return matchProduct(frame, part); });
  std::optional<Read> read = matchRead(frame, value);
  if (read)
    factors.push_back(*read);
  return read.has_value();
}

bool Contraction::needsSlice(const Read &read, unsigned axis) {
  if (!read.extracted || !read.subscripts[axis].isPlainIndex())
    return false;
  int64_t length = getShapedType(read.tensor.getType()).getDimSize(axis);
  return ShapedType::isDynamic(length) ||
         length != op.getStaticLoopRanges()[read.subscripts[axis].index];
}

/// Whether the dialect can hold the statement, and it is worth raising.
bool Contraction::isExpressible() {
  extents.resize(op.getNumLoops());
  for (OpOperand &operand : op->getOpOperands())
    for (auto [axis, expr] :
         llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults()))
      if (auto loop = dyn_cast<AffineDimExpr>(expr);
          loop && !isEncoded(operand.get()))
        extents[loop.getPosition()] = {operand.get(), axis};

  int64_t numEncoded = llvm::count_if(op->getOperands(), isEncoded);
  IndexSet used(op.getNumLoops());
  for (const Read &read : llvm::concat<const Read>(
           ArrayRef(indices), ArrayRef(factors), ArrayRef(output))) {
    IndexSet own(op.getNumLoops());
    for (auto [axis, subscript] : llvm::enumerate(read.subscripts)) {
      if (needsSlice(read, axis) && !extents[subscript.index].first)
        return refuse("a tensor.extract uses a loop whose length only the "
                      "sparse operand gives");
      if (subscript.isPlainIndex())
        own.set(subscript.index);
    }
    used |= own;
    if (!isEncoded(read.tensor))
      continue;
    if (sparse)
      return refuse(numEncoded == 1
                        ? "it multiplies an element of its sparse operand by "
                          "itself, and an einsum has a sparse factor only once"
                        : "it has more than one sparse factor");
    if (own.count() != read.subscripts.size())
      return refuse(
          "the subscripts of the sparse factor are not distinct loops");
    sparse = read.tensor;
  }
  // An operand that the body ignores would still decide which terms exist.
  if (numEncoded != (sparse ? 1 : 0))
    return refuse("a sparse operand is no factor");
  if (!sparse && indices.empty())
    return refuse("no factor is sparse or gathered");
  return used.all() || refuse("loop " + Twine(used.find_first_unset()) +
                              " subscripts neither a factor nor the output");
}

bool Contraction::match() {
  if (!op.hasPureTensorSemantics())
    return refuse("it works on buffers");
  if (op->getNumResults() != 1)
    return refuse("it has " + Twine(op->getNumResults()) + " results, not one");
  if (isEncoded(op->getResult(0)))
    return refuse("its result is sparse");
  if (!isMemoryEffectFree(op))
    return refuse("its body has side effects");
  if (Type type = getElementTypeOrSelf(op->getResult(0)); !isFactorType(type))
    return refuse("its result holds " + llvm::to_string(type) +
                  ", not f16, bf16, f32 or f64");
  Value old = op.getRegionOutputArgs().front();
  if (old.use_empty())
    return refuse("it overwrites its output, and only sums are raised; add the "
                  "product to a linalg.fill of zero in a linalg.generic");
  Operation *sum =
      op.getBlock()->getTerminator()->getOperand(0).getDefiningOp();
  if (isa_and_present<arith::SubFOp>(sum) && sum->getOperand(0) == old)
    scale = -1;
  else if (!isa_and_present<arith::AddFOp>(sum) ||
           !llvm::is_contained(sum->getOperands(), old))
    return refuse("it does not yield its output plus or minus a term");
  Frame frame{op};
  for (unsigned loop = 0; loop < op.getNumLoops(); ++loop)
    frame.loops.push_back({loop});
  std::optional<Read> written = matchOperand(frame, *op.getDpsInitOperand(0));
  if (!written)
    return false;
  output = *written;
  return matchProduct(frame,
                      sum->getOperand(sum->getOperand(0) == old ? 1 : 0)) &&
         isExpressible();
}

/// Cuts each directly subscripted axis to its loop, as an einsum requires.
Value Contraction::slice(OpBuilder &builder, const Read &read) {
  auto axes = llvm::seq<unsigned>(read.subscripts.size());
  if (llvm::none_of(axes,
                    [&](unsigned axis) { return needsSlice(read, axis); }))
    return read.tensor;
  Location loc = op.getLoc();
  SmallVector<OpFoldResult> sizes;
  for (unsigned axis : axes) {
    auto [source, along] = needsSlice(read, axis)
                               ? extents[read.subscripts[axis].index]
                               : std::pair(read.tensor, axis);
    sizes.push_back(
        tensor::getMixedSize(builder, loc, getDestination(source), along));
  }
  SmallVector<OpFoldResult> zeros(sizes.size(), builder.getIndexAttr(0));
  SmallVector<OpFoldResult> ones(sizes.size(), builder.getIndexAttr(1));
  return tensor::ExtractSliceOp::create(builder, loc, read.tensor, zeros, sizes,
                                        ones);
}

/// An einsum's index tensors have a fixed width, so one of `index` is copied.
static Value fixWidth(OpBuilder &builder, Location loc, Value tensor) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (!type || !type.getElementType().isIndex())
    return tensor;
  Type word = builder.getI64Type();
  Value empty = tensor::EmptyOp::create(
      builder, loc, tensor::getMixedSizes(builder, loc, tensor), word);
  return linalg::GenericOp::create(
             builder, loc, empty.getType(), tensor, empty,
             SmallVector<AffineMap>(
                 2, builder.getMultiDimIdentityMap(type.getRank())),
             SmallVector<utils::IteratorType>(type.getRank(),
                                              utils::IteratorType::parallel),
             [&](OpBuilder &body, Location, ValueRange elements) {
               Value cast =
                   arith::IndexCastOp::create(body, loc, word, elements[0]);
               linalg::YieldOp::create(body, loc, cast);
             })
      .getResult(0);
}

void Contraction::raise() {
  OpBuilder builder(op);
  MLIRContext *context = builder.getContext();
  Combiner combiner = Combiner::Add;
  if (auto fill = output.tensor.getDefiningOp<linalg::FillOp>();
      fill && matchPattern(fill.value(), m_PosZeroFloat()) &&
      op.getIndexingMapsArray().back().isProjectedPermutation()) {
    combiner = Combiner::Assign;
    output.tensor = fill.output();
    absorbed.push_back(fill);
  }
  SmallVector<Value> operands;
  SmallVector<AffineMap> maps;
  for (const Read &read : llvm::concat<const Read>(
           ArrayRef(indices), ArrayRef(factors), ArrayRef(output))) {
    operands.push_back(fixWidth(builder, op.getLoc(), slice(builder, read)));
    SmallVector<AffineExpr> results;
    for (const Subscript &subscript : read.subscripts)
      results.push_back(subscript.getExpr(context));
    maps.push_back(
        AffineMap::get(op.getNumLoops(), indices.size(), results, context));
  }
  EinsumOp::Properties properties{};
  properties.combiner = CombinerAttr::get(context, combiner);
  properties.maps = builder.getAffineMapArrayAttr(maps);
  if (scale != 1)
    properties.scale = builder.getF64FloatAttr(scale);
  properties.operandSegmentSizes = {int32_t(indices.size()),
                                    int32_t(factors.size()), 1};
  op->replaceAllUsesWith(EinsumOp::create(
      builder, op.getLoc(), output.tensor.getType(), operands, properties));
  op->erase();
}

/// Why `value` cannot take a sparse type of ours once `raised` are einsums, or
/// nothing.
static std::string findObstacle(Value value,
                                const DenseSet<Operation *> &raised) {
  auto encoding = sparse_tensor::getSparseTensorEncoding(value.getType());
  if (!encoding || encoding.isSlice())
    return "its sparse factor is a slice, or has another dialect's encoding";
  if (value.getDefiningOp<sparse_tensor::AssembleOp>())
    return "its sparse factor is assembled, which only insum-export raises";
  auto function = dyn_cast<func::FuncOp>(value.getParentBlock()->getParentOp());
  if (!function || !llvm::is_contained(function.getArguments(), value))
    return "its sparse factor is no argument of the function";
  if (!function.symbolKnownUseEmpty(function->getParentOp()))
    return "its function has callers; run --inline first";
  for (Operation *user : value.getUsers()) {
    auto dim = dyn_cast<tensor::DimOp>(user);
    if (dim ? uint64_t(dim.getConstantIndex().value_or(-1)) >=
                  getShapedType(value.getType()).getRank()
            : !raised.contains(user))
      return "its sparse factor is also used by " +
             user->getName().getStringRef().str() + ", which cannot be raised";
  }
  return {};
}

/// Whether someone might expect `op` to be raised.
static bool isCandidate(LinalgOp op) {
  return op.getNumReductionLoops() > 0 ||
         llvm::any_of(op->getOperands(), isEncoded) ||
         !op.getBlock()->getOps<tensor::ExtractOp>().empty();
}

static void retype(BlockArgument argument) {
  auto type = cast<RankedTensorType>(argument.getType());
  SparseFormat format = *findFormatOfEncoding(type);
  auto dims =
      llvm::filter_to_vector(argument.getUsers(), llvm::IsaPred<tensor::DimOp>);
  // Only a chosen format can be unpacked for its extents.
  if (!dims.empty()) {
    format.group = 1;
    format.mode = 0;
    format.run = format.block.empty() ? 32 : 1;
  }
  argument.setType(format.getType());
  for (Operation *op : dims) {
    OpBuilder builder(op);
    auto parts = UnpackOp::create(builder, op->getLoc(), format.getPartTypes(),
                                  argument);
    op->getResult(0).replaceAllUsesWith(
        parts.getResult(*cast<tensor::DimOp>(op).getConstantIndex()));
    op->erase();
  }
  auto function = cast<func::FuncOp>(argument.getOwner()->getParentOp());
  function.setType(function.getFunctionType().clone(
      function.front().getArgumentTypes(), function.getResultTypes()));
}

namespace {
struct RaiseLinalgPass : impl::RaiseLinalgPassBase<RaiseLinalgPass> {
  using Base::Base;
  void runOnOperation() override {
    std::vector<Contraction> found;
    DenseSet<Operation *> raised;
    llvm::MapVector<Operation *, std::string> left;
    getOperation().walk([&](LinalgOp op) {
      Contraction contraction(op);
      if (contraction.match()) {
        found.push_back(contraction);
        raised.insert(op);
      } else if (isCandidate(op)) {
        left[op] = contraction.reason;
      }
    });
    llvm::erase_if(found, [&](const Contraction &contraction) {
      std::string obstacle =
          contraction.sparse ? findObstacle(contraction.sparse, raised) : "";
      return !obstacle.empty() &&
             left.insert({contraction.op, obstacle}).second;
    });
    // Consumers go first, so that no match refers to a replaced result.
    DenseSet<Operation *> absorbed;
    for (Contraction &contraction : llvm::reverse(found)) {
      if (contraction.sparse && isEncoded(contraction.sparse))
        retype(cast<BlockArgument>(contraction.sparse));
      absorbed.erase(contraction.op);
      contraction.raise();
      absorbed.insert_range(contraction.absorbed);
    }
    getOperation().walk<WalkOrder::PostOrder, ReverseIterator>(
        [&](Operation *op) {
          if (!absorbed.contains(op) || !op->use_empty())
            return;
          left.erase(op);
          op->erase();
        });
    if (explain)
      for (auto &[op, reason] : left)
        emitRemark(op->getLoc(), "not raised: ") << reason;
  }
};
} // namespace
} // namespace mlir::insum
