//===- FunctionToCall.cpp - Anyone's function, as the driver calls one ----===//

#include "FunctionToCall.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "Pipelines/Guest.h"
#include "insum/Conversion/Import.h"
#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Embedding/Passes.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Complex/IR/Complex.h"
#include "mlir/Dialect/Func/Extensions/InlinerExtension.h"
#include "mlir/Dialect/LLVMIR/Transforms/InlinerInterfaceImpl.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/Dialect/Tensor/IR/TensorInferTypeOpInterfaceImpl.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::insum {

using bufferization::BufferizationDialect;
using ::insum::Array;
using ::insum::OperandType;

void registerCallableDialects(DialectRegistry &registry) {
  registry.insert<affine::AffineDialect, complex::ComplexDialect,
                  sparse_tensor::SparseTensorDialect>();
  func::registerInlinerExtension(registry);
  LLVM::registerInlinerInterface(registry);
  tensor::registerInferTypeOpInterfaceExternalModels(registry);
}

template <typename... Passes>
static LogicalResult runPasses(ModuleOp module, Passes... given) {
  PassManager passes(module.getContext());
  (passes.addPass(std::move(given)), ...);
  return passes.run(module);
}

static func::FuncOp findFunction(ModuleOp module, StringRef name) {
  SmallVector<func::FuncOp> all, ours;
  module.walk([&](func::FuncOp function) {
    if (name.empty() ? function.isPublic() : function.getName() == name)
      (hasOwnOps(function) ? ours : all).push_back(function);
  });
  if (!ours.empty())
    all = ours;
  auto *main =
      llvm::find_if(all, [](auto each) { return each.getName() == "main"; });
  if (all.size() == 1 || main != all.end())
    return all.size() == 1 ? all[0] : *main;
  InFlightDiagnostic error =
      emitError(module.getLoc(), "expected one function to run");
  if (!name.empty())
    error << " that is called @" << name;
  error << ", found " << all.size();
  if (name.empty() && !all.empty())
    error << "; name it with the option function (insum-run --function="
          << all[0].getName() << ")";
  return nullptr;
}

/// `remarks` say why ops were not raised.
static LogicalResult checkRaised(func::FuncOp function,
                                 DenseMap<Location, std::string> &remarks) {
  bool isOurs = hasOwnOps(function);
  Operation *left = nullptr;
  int best = 0;
  // With nothing raised, nothing was inlined.
  (isOurs ? function : function->getParentOp())
      ->walk<WalkOrder::PreOrder>([&](Operation *op) {
        bool isForeign = !op->isRegistered() ||
                         (sparse_tensor::hasAnySparseOperandOrResult(op) &&
                          !isa<EinsumOp>(op));
        int rank = 2 * isForeign +
                   ((isForeign || !isOurs) && remarks.contains(op->getLoc()));
        if (rank > best)
          left = op, best = rank;
      });
  if (left && remarks.contains(left->getLoc()))
    emitError(left->getLoc())
        << left->getName() << " was " << remarks[left->getLoc()];
  else if (left)
    emitError(left->getLoc(),
              "expected only ops that Insum can compile, found ")
        << left->getName();
  else if (!isOurs || !function.getBody().hasOneBlock())
    emitError(
        function.getLoc(),
        "expected a function of one block that has an einsum, a gather, a "
        "scatter or a sparse op whose result is used");
  else
    return success();
  return failure();
}

/// Unlike upstream's pass, this neither verifies nor minds unknown ops.
static void eraseUncalled(ModuleOp module) {
  for (bool hasErased = true; std::exchange(hasErased, false);)
    for (func::FuncOp other : llvm::to_vector(module.getOps<func::FuncOp>()))
      if (other.isPrivate() && !isReferenced(other, module))
        other.erase(), hasErased = true;
}

OwningOpRef<ModuleOp> isolateFunction(ModuleOp module, StringRef name) {
  // A public callee is not inlined, and its sparse arguments then not raised.
  func::FuncOp called =
      module.lookupSymbol<func::FuncOp>(name.empty() ? "main" : name);
  for (func::FuncOp other : module.getOps<func::FuncOp>())
    if (called)
      other.setVisibility(other == called ? SymbolTable::Visibility::Public
                                          : SymbolTable::Visibility::Private);
  if (called)
    eraseUncalled(module);
  DenseMap<Location, std::string> remarks;
  {
    ScopedDiagnosticHandler handler(
        module.getContext(), [&](Diagnostic &remark) {
          if (remark.getSeverity() == DiagnosticSeverity::Remark)
            remarks[remark.getLocation()] = remark.str();
          return success(remark.getSeverity() == DiagnosticSeverity::Remark);
        });
    if (failed(runPasses(module, createRaiseLinalgPass({/*explain=*/true}))))
      return nullptr;
  }
  func::FuncOp function = findFunction(module, name);
  if (!function)
    return nullptr;
  if (failed(checkRaised(function, remarks)))
    return nullptr;
  OwningOpRef<ModuleOp> own = ModuleOp::create(module.getLoc());
  for (func::FuncOp other :
       function->getParentRegion()->getOps<func::FuncOp>()) {
    func::FuncOp copy = other.clone();
    copy.setVisibility(other == function ? SymbolTable::Visibility::Public
                                         : SymbolTable::Visibility::Private);
    own->push_back(copy);
  }
  SymbolTable symbols(*own);
  if (Operation *other = symbols.lookup(kImportedName);
      other && function.getName() != kImportedName)
    (void)symbols.renameToUnique(other, {});
  (void)symbols.rename(symbols.lookup(function.getName()), kImportedName);
  eraseUncalled(*own);
  if (failed(runPasses(*own, createInlinerPass())))
    return nullptr;
  return own;
}

FailureOr<OperandType> describeType(Type type, Location loc) {
  std::optional<SparseFormat> format = SparseFormat::of(type);
  auto tensor = format ? format->tensor : dyn_cast<RankedTensorType>(type);
  std::optional<DType> dtype =
      findDType(tensor ? tensor.getElementType() : type);
  if (!dtype || dtype == DType::I16 || (!tensor && isComplex(*dtype)))
    return emitError(
               loc, "expected arguments and results that are numbers or ranked "
                    "tensors of the language's types, found ")
           << type;
  OperandType result{*dtype,
                     tensor ? tensor.getShape().vec() : ::insum::Shape()};
  llvm::replace(result.shape, ShapedType::kDynamic, OperandType::kUnknown);
  result.modes = format                           ? format->getNumModes()
                 : tensor && tensor.getEncoding() ? tensor.getRank()
                                                  : 0;
  return result;
}

/// Canonicalization carries the arguments' shapes through a copy, where the
/// verifier then finds any lengths that disagree.
FailureOr<std::vector<OperandType>>
inferResults(func::FuncOp original, ArrayRef<::insum::Shape> shapes) {
  OwningOpRef<ModuleOp> copy = original->getParentOfType<ModuleOp>().clone();
  auto function = copy->lookupSymbol<func::FuncOp>(original.getName());
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  for (auto [argument, shape] : llvm::zip(function.getArguments(), shapes)) {
    Type old = argument.getType();
    std::optional<SparseFormat> format = SparseFormat::of(old);
    if (format) {
      format->tensor = format->tensor.clone(shape);
      argument.setType(format->getType());
      for (Operation *user : argument.getUsers())
        if (auto dim = dyn_cast<DimOp>(user))
          dim.replaceAllUsesWith(
              arith::ConstantIndexOp::create(b, shape[dim.getAxis()])
                  .getResult());
    } else if (auto tensor = dyn_cast<RankedTensorType>(old)) {
      argument.setType(tensor.clone(shape));
      if (tensor.getEncoding())
        continue;
      auto cast = tensor::CastOp::create(b, old, argument);
      argument.replaceAllUsesExcept(cast, cast);
    }
  }
  function.setType(b.getFunctionType(function.front().getArgumentTypes(),
                                     function.getResultTypes()));
  if (failed(verify(*copy)) ||
      failed(runPasses(*copy, createCanonicalizerPass())))
    return failure();
  std::vector<OperandType> types;
  for (Value result : function.front().back().getOperands()) {
    FailureOr<OperandType> type;
    for (Value like = result; like;) {
      type = describeType(like.getType(), function.getLoc());
      if (failed(type))
        return failure();
      auto cast = like.getDefiningOp<tensor::CastOp>();
      Value next = cast              ? cast.getSource()
                   : type->modes > 0 ? like
                                     : getBufferOrigin(like);
      like =
          llvm::is_contained(type->shape, OperandType::kUnknown) && next != like
              ? next
              : Value();
    }
    if (type->modes == 0 &&
        llvm::is_contained(type->shape, OperandType::kUnknown))
      return emitError(result.getLoc(), "expected the shape of result ")
             << types.size() << " to follow from those of the arguments";
    types.push_back(*type);
  }
  return types;
}

static Value storeScalar(ImplicitLocOpBuilder &b, Value scalar) {
  Value empty =
      tensor::EmptyOp::create(b, ArrayRef<int64_t>(), scalar.getType());
  // A GPU's element can only be read in a kernel.
  auto copy = [&](OpBuilder &, Location, ValueRange) {
    auto read = scalar.getDefiningOp<tensor::ExtractOp>();
    linalg::YieldOp::create(b, read ? b.clone(*read)->getResult(0) : scalar);
  };
  return linalg::GenericOp::create(b, empty.getType(), ValueRange(), empty,
                                   b.getMultiDimIdentityMap(0),
                                   ArrayRef<utils::IteratorType>(), copy)
      .getResult(0);
}

static Array copyConstant(ElementsAttr values, const OperandType &type) {
  Array array = Array::allocate(type.dtype, type.shape);
  char *next = array.data;
  std::function<void(Attribute)> append = [&](Attribute value) {
    if (auto parts = dyn_cast<ArrayAttr>(value))
      return (void)llvm::for_each(parts, append);
    auto real = dyn_cast<FloatAttr>(value);
    APInt bits = real ? real.getValue().bitcastToAPInt()
                      : cast<IntegerAttr>(value).getValue();
    int64_t bytes = llvm::divideCeil(bits.getBitWidth(), 8);
    next = std::copy_n(reinterpret_cast<const char *>(bits.getRawData()), bytes,
                       next);
  };
  llvm::for_each(values.getValues<Attribute>(), append);
  return array;
}

SmallVector<Array>
passOnlyTensors(func::FuncOp function,
                function_ref<const Array &(unsigned)> getScalar) {
  auto b =
      ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  BitVector scalars;
  for (BlockArgument argument : function.getArguments()) {
    Type type = argument.getType();
    scalars.push_back(type.isIntOrIndexOrFloat());
    if (!scalars.back())
      continue;
    const Array &value = getScalar(argument.getArgNumber());
    argument.replaceAllUsesWith(arith::ConstantOp::create(
        b, isa<FloatType>(type)
               ? TypedAttr(
                     b.getFloatAttr(type, loadFloat(value.data, value.dtype)))
               : b.getIntegerAttr(type, loadInteger(value.data, value.dtype))));
  }
  (void)function.eraseArguments(scalars);

  Operation *end = function.front().getTerminator();
  b.setInsertionPoint(end);
  for (OpOperand &result : end->getOpOperands()) {
    Value scalar = result.get();
    if (!scalar.getType().isIntOrIndexOrFloat())
      continue;
    result.set(storeScalar(b, scalar));
    if (Operation *read = scalar.getDefiningOp();
        read && isOpTriviallyDead(read))
      read->erase();
  }
  function.setType(
      b.getFunctionType(function.getArgumentTypes(), end->getOperandTypes()));

  SmallVector<Array> constants;
  function.walk([&](arith::ConstantOp op) {
    auto values = dyn_cast<ElementsAttr>(op.getValue());
    if (!values || !isa<RankedTensorType>(op.getType()) ||
        !values.tryGetValues<Attribute>() ||
        (values.isSplat() && values.getElementType().isIntOrIndexOrFloat()))
      return;
    ScopedDiagnosticHandler silence(op.getContext(), [](Diagnostic &) {});
    FailureOr<OperandType> type = describeType(op.getType(), op.getLoc());
    if (failed(type) ||
        failed(function.insertArgument(function.getNumArguments(), op.getType(),
                                       {}, op.getLoc())))
      return;
    constants.push_back(copyConstant(values, *type));
    op.replaceAllUsesWith(function.getArguments().back());
    op.erase();
  });
  return constants;
}

bool canConsultOracle(func::FuncOp function) {
  return llvm::all_of(function.front(), [](Operation &op) {
    return !isa<NonzerosOp>(op) &&
           (isa<InsumDialect>(op.getDialect()) ||
            isa<linalg::LinalgOp, tensor::EmptyOp, tensor::DimOp,
                func::ReturnOp>(op) ||
            (isa<arith::ConstantOp>(op) &&
             !isa<TensorType>(op.getResult(0).getType())));
  });
}

/// Bufferization wants a loop to yield the memory that it was given. Each new
/// value is copied before any old one is overwritten.
static void yieldInPlace(scf::ForOp loop) {
  ImplicitLocOpBuilder b(loop.getLoc(), loop.getBody()->getTerminator());
  SmallVector<std::pair<OpOperand *, Value>> moved;
  for (auto [next, old] :
       llvm::zip(*loop.getYieldedValuesMutable(), loop.getRegionIterArgs())) {
    auto type = dyn_cast<RankedTensorType>(old.getType());
    if (!type || (getBufferOrigin(next.get()) == old ? old.hasOneUse()
                                                     : !type.hasStaticShape()))
      continue;
    next.set(bufferization::AllocTensorOp::create(b, type, ValueRange(),
                                                  next.get()));
    moved.emplace_back(&next, old);
  }
  for (auto [next, old] : moved)
    next->set(bufferization::MaterializeInDestinationOp::create(
                  b, old.getType(), next->get(), old)
                  .getResult());
}

SmallVector<int> passResultsLast(func::FuncOp function) {
  function.walk(yieldInPlace);
  Operation *end = function.front().getTerminator();
  ImplicitLocOpBuilder b(end->getLoc(), end);
  SmallVector<int> starts;
  for (unsigned position : llvm::seq(function.getNumArguments()))
    if (isa<TensorType>(function.getArgumentTypes()[position]))
      function.setArgAttr(position, BufferizationDialect::kWritableAttrName,
                          b.getBoolAttr(false));
  for (OpOperand &result : end->getOpOperands()) {
    Type type = result.get().getType();
    if (!isa<TensorType>(type))
      continue;
    (void)function.insertArgument(function.getNumArguments(), type, {},
                                  b.getLoc());
    Value memory = function.getArguments().back();
    // The ops that update one tensor in turn may as well do so in this memory.
    OpOperand *first = &result;
    while (first->get().hasOneUse())
      if (auto update =
              first->get().getDefiningOp<DestinationStyleOpInterface>())
        first = update.getTiedOpOperand(cast<OpResult>(first->get()));
      else
        break;
    auto argument = dyn_cast<BlockArgument>(first->get());
    bool isMoved = first != &result &&
                   (argument || first->get().getDefiningOp<tensor::EmptyOp>());
    starts.push_back(isMoved && argument ? argument.getArgNumber() : -1);
    if (isMoved)
      first->set(memory);
    result.set(bufferization::MaterializeInDestinationOp::create(
                   b, type, result.get(), memory)
                   .getResult());
  }
  return starts;
}

} // namespace mlir::insum
