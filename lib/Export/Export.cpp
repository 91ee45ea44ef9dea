//===- Export.cpp - Public functions as entry points for C ----------------===//
//
// One pass runs the whole pipeline, because what it learns of a function on
// tensors (names, formats) and on buffers (layouts, writes) is needed again
// when only the llvm dialect is left.
//
//===----------------------------------------------------------------------===//

#include "Export.h"
#include "Dialect/Insum/Analysis/Destination.h"
#include "Dialect/Insum/Analysis/Requests.h"
#include "Pipelines/Assumptions.h"
#include "Pipelines/Guest.h"
#include "insum/Conversion/Passes.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Embedding/Embedding.h"
#include "insum/Embedding/Passes.h"
#include "insum/Pipelines/Pipelines.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/BufferViewFlowAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Passes.h"
#include "mlir/Dialect/SparseTensor/IR/SparseTensor.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/ScopedPrinter.h"

using insum::Parameter;
using mlir::bufferization::BufferizationDialect;

namespace mlir::insum {
#define GEN_PASS_DEF_EXPORTPASS
#include "insum/Embedding/Passes.h.inc"

static_assert(Parameter::kAny == ShapedType::kDynamic);

/// Spells each byte that C does not allow as `_` and two hexadecimal digits.
static std::string escape(StringRef name) {
  std::string result;
  for (char letter : name)
    result += llvm::isAlnum(letter) || letter == '_'
                  ? std::string(1, letter)
                  : "_" + llvm::toHex(StringRef(&letter, 1));
  return result;
}

template <typename Visit>
static void forEachEinsum(func::FuncOp function, Visit visit) {
  function.walk([&](EinsumOp op) { visit(op); });
  function.walk([&](IndirectEinsumOp op) { visit(op); });
}

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

/// As insum-bufferize, but a loop may yield a new buffer, because no buffer is
/// left to the caller to free.
static LogicalResult bufferize(ModuleOp module) {
  fillSplats(module);
  StringRef layout = BufferizationDialect::kBufferLayoutAttrName;
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    for (auto [position, type] : llvm::enumerate(function.getArgumentTypes()))
      if (auto tensor = dyn_cast<RankedTensorType>(type);
          tensor && !function.getArgAttr(position, layout))
        function.setArgAttr(
            position, layout,
            AffineMapAttr::get(AffineMap::getMultiDimIdentityMap(
                tensor.getRank(), module.getContext())));
  bufferization::OneShotBufferizationOptions options;
  options.allowReturnAllocsFromLoops = true;
  options.bufferizeFunctionBoundaries = true;
  options.setFunctionBoundaryTypeConversion(
      bufferization::LayoutMapOption::InferLayoutMap);
  bufferization::BufferizationState state;
  return bufferization::runOneShotModuleBufferize(module, options, state);
}

//===----------------------------------------------------------------------===//
// Parameters
//===----------------------------------------------------------------------===//

static LogicalResult addParameter(ExportedFunction &function, Type type,
                                  std::string name) {
  Parameter parameter;
  // The description is a C string.
  llvm::replace(name, '\0', ' ');
  parameter.name = name;
  std::optional<SparseFormat> format = SparseFormat::of(type);
  auto shaped = dyn_cast<ShapedType>(format ? format->tensor : type);
  Type element = shaped ? shaped.getElementType() : type;
  std::optional<DType> dtype = findDType(element);
  auto tensor = dyn_cast<RankedTensorType>(type);
  bool suits = shaped ? format || tensor || isa<MemRefType>(type)
                      : dtype && ::insum::getBytes(*dtype) >= 4;
  if (!dtype || !suits || dtype == DType::I16 || (isComplex(*dtype) && !format))
    return emitError(function.loc, "expected '")
           << name
           << "' to be a scalar of 32 or 64 bits, or a ranked array of f16, "
              "bf16, f32, f64, f8E4M3FN, f8E5M2, i8, i32, i64 or index, found "
           << type;
  parameter.dtype = *dtype;
  if (shaped) {
    parameter.kind = format ? Parameter::Sparse : Parameter::Dense;
    parameter.shape = shaped.getShape();
  }
  function.types.push_back(type);
  function.description.parameters.push_back(parameter);
  return success();
}

/// The name that an einsum has for an argument, else its position.
static std::string findName(func::FuncOp function, BlockArgument argument) {
  if (auto kept = function.getArgAttrOfType<StringAttr>(argument.getArgNumber(),
                                                        kNameAttrName))
    return kept.str();
  std::string name = "arg" + std::to_string(argument.getArgNumber());
  forEachEinsum(function, [&](auto op) {
    for (const Access &access : Accesses(op).listOperands())
      if (op.getNamesAttr() && getBufferOrigin(access.value) == argument)
        name = access.name.str();
  });
  return name;
}

static int64_t getPromisedAlignment(func::FuncOp function, Value buffer) {
  int64_t alignment = 1;
  function.walk([&](IndirectEinsumOp op) {
    for (const Access &access : Accesses(op).listOperands()) {
      Value value = access.value;
      while (auto view = value.getDefiningOp<ViewLikeOpInterface>())
        value = view.getViewSource();
      if (auto view = value.getDefiningOp<CallOp>();
          view && view.getLayoutAttr())
        value = view.getInputs()[0];
      if (value == buffer)
        alignment = std::max(alignment, access.facts.getAlignment());
    }
  });
  return alignment;
}

static bool isWritten(Value buffer, const BufferViewFlowAnalysis &views) {
  return llvm::any_of(views.resolve(buffer), [](Value view) {
    return llvm::any_of(view.getUsers(), [&](Operation *user) {
      return isa<CallOpInterface>(user) ||
             hasEffect<MemoryEffects::Write>(user, view);
    });
  });
}

/// Completes the description from the bufferized variants, and adds the checks.
static LogicalResult describeBuffers(ExportedFunction &function,
                                     func::FuncOp general,
                                     func::FuncOp aligned) {
  SmallVector<func::FuncOp, 2> variants = {general};
  if (aligned != general)
    variants.push_back(aligned);
  unsigned inputs = 0;
  for (func::FuncOp variant : variants) {
    if (failed(assembleAtRunTime(variant, function.assemblies)))
      return failure();
    inputs = variant.getNumArguments();
    if (failed(passResultsAsArguments(variant)))
      return failure();
  }
  for (auto [number, type] :
       llvm::enumerate(general.getArgumentTypes().drop_front(inputs)))
    if (failed(addParameter(function, type, "result" + std::to_string(number))))
      return failure();

  BufferViewFlowAnalysis views(general);
  SmallVector<std::string> names;
  for (auto [parameter, type] :
       llvm::zip_equal(function.description.parameters, function.types)) {
    unsigned position = names.size();
    std::optional<SparseFormat> format = SparseFormat::of(type);
    bool isWhole =
        format && SparseFormat::of(general.getArgumentTypes()[position]);
    names.append(format && !isWhole ? format->getPartTypes().size() : 1,
                 parameter.name);
    if (format) {
      parameter.format = isWhole ? "auto" : format->str();
      parameter.modes = format->getNumModes();
    }
    if (parameter.kind != Parameter::Dense)
      continue;
    Value buffer = general.getArgument(position);
    auto layout = cast<MemRefType>(buffer.getType());
    SmallVector<int64_t> strides;
    int64_t offset = 0;
    if (failed(layout.getStridesAndOffset(strides, offset)) ||
        (offset != 0 && ShapedType::isStatic(offset)) ||
        layout.getMemorySpace())
      return emitError(function.loc, "expected '")
             << parameter.name
             << "' to be strided, with no fixed offset or memory space, found "
             << layout;
    if (!layout.getLayout().isIdentity())
      parameter.strides.assign(strides.begin(), strides.end());
    parameter.written = isWritten(buffer, views);
    parameter.generalAlignment = getPromisedAlignment(general, buffer);
    parameter.alignedAlignment =
        getPromisedAlignment(aligned, aligned.getArgument(position));
  }
  for (auto [number, type] : llvm::enumerate(function.sparseResults)) {
    if (failed(addParameter(function, type, "sparse" + std::to_string(number))))
      return failure();
    function.description.parameters.back().kind = Parameter::SparseResult;
  }
  for (func::FuncOp variant : variants) {
    checkLengths(variant, names);
    prepareStops(variant);
  }
  return success();
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

namespace {
class ExportPass : public impl::ExportPassBase<ExportPass> {
public:
  using Base::Base;
  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager passes(ModuleOp::getOperationName());
    passes.addPass(createConvertElementwiseToLinalgPass());
    passes.addPass(createRaiseLinalgPass());
    buildCompilePipeline(passes, "sm_80");
    passes.addPass(createConvertHostToLLVMPass());
    passes.getDependentDialects(registry);
  }
  void runOnOperation() override {
    auto isOurs = [](Operation *op) {
      return hasOwnOps(op) || op->walk([](sparse_tensor::AssembleOp) {
                                  return WalkResult::interrupt();
                                }).wasInterrupted();
    };
    auto compile = [&](ModuleOp own) { return module = own, run(); };
    FailureOr<bool> found = runAsGuest(getOperation(), isOurs, compile);
    // Compiling a module without einsums says what each function lacks.
    if (failed(found) || (!*found && failed(compile(getOperation()))))
      signalPassFailure();
  }

private:
  template <typename... Passes>
  LogicalResult runPasses(Passes... given) {
    OpPassManager passes(ModuleOp::getOperationName());
    (passes.addPass(std::move(given)), ...);
    return runPipeline(passes, module);
  }
  LogicalResult raiseAssemblies(DenseMap<Operation *, unsigned> &counts);
  LogicalResult collect(SmallVectorImpl<ExportedFunction> &functions);
  LogicalResult addVariants(MutableArrayRef<ExportedFunction> functions);
  LogicalResult run();

  ModuleOp module;
};
} // namespace

/// Counts, for each function, the last arguments that it assembles itself.
LogicalResult
ExportPass::raiseAssemblies(DenseMap<Operation *, unsigned> &counts) {
  SmallVector<Value> assembled;
  for (func::FuncOp op : llvm::to_vector(module.getOps<func::FuncOp>())) {
    if (!op.isPublic())
      continue;
    FailureOr<unsigned> count = passAssembliesAsArguments(op);
    if (failed(count))
      return failure();
    counts[op] = *count;
    llvm::append_range(assembled, op.getArguments().take_back(*count));
  }
  if (!assembled.empty() &&
      failed(runPasses(createRaiseLinalgPass(), createDecomposePass({arch}))))
    return failure();
  for (Value tensor : assembled) {
    if (SparseFormat::of(tensor.getType()) && isPassedWhole(tensor))
      return emitError(tensor.getLoc(),
                       "expected an assembled tensor to be only a factor of "
                       "products with dense ones; pass it as an argument");
    if (SparseFormat::of(tensor.getType()))
      continue;
    (void)runPasses(createRaiseLinalgPass({/*explain=*/true}));
    return emitError(tensor.getLoc(),
                     "expected an assembled tensor to be used "
                     "only by ops that can be raised to einsums");
  }
  return success();
}

/// Also renames the functions, so that no user's name meets one of a library.
LogicalResult
ExportPass::collect(SmallVectorImpl<ExportedFunction> &functions) {
  DenseMap<Operation *, unsigned> assemblies;
  if (failed(raiseAssemblies(assemblies)))
    return failure();
  SymbolTable symbols(module);
  for (func::FuncOp op : module.getOps<func::FuncOp>()) {
    if (!op.isPublic())
      continue;
    if (failed(checkExportable(op)))
      return failure();
    ExportedFunction function{op.getLoc(), prefix + escape(op.getName())};
    for (const ExportedFunction &other : functions)
      if (other.symbol == function.symbol)
        return emitError(op.getLoc(),
                         "expected functions with different names in C, "
                         "found two called ")
               << function.symbol;
    function.description.onGpu = !Target::isCpu(arch);
    for (BlockArgument argument : op.getArguments().drop_back(assemblies[op]))
      if (failed(addParameter(function, argument.getType(),
                              findName(op, argument))))
        return failure();
    llvm::append_range(
        function.sparseResults,
        llvm::make_filter_range(op.getResultTypes(), SparseFormat::of));
    protectInputs(op);
    // An object file gets the kernels for longer sums too.
    op->removeAttr(kMeasuredAttrName);
    symbols.remove(op);
    op.setName(function.symbol + ".host");
    function.general = function.aligned = symbols.insert(op).str();
    functions.push_back(function);
  }
  if (functions.empty())
    return emitError(module.getLoc(),
                     "expected a public function directly in the module");
  return success();
}

/// One plan serves both variants, so the aligned one chooses the formats.
LogicalResult
ExportPass::addVariants(MutableArrayRef<ExportedFunction> functions) {
  SymbolTable symbols(module);
  SmallVector<OwningOpRef<func::FuncOp>> copies;
  for (ExportedFunction &function : functions) {
    auto op = symbols.lookup<func::FuncOp>(function.aligned);
    OwningOpRef<func::FuncOp> copy = op.clone();
    copies.push_back(assumeAligned(op, [](BlockArgument) { return true; })
                         ? std::move(copy)
                         : nullptr);
  }
  if (failed(runPasses(createChoosePass({arch}))))
    return failure();
  for (auto [function, copy] : llvm::zip_equal(functions, copies)) {
    auto aligned = symbols.lookup<func::FuncOp>(function.aligned);
    ArrayRef<Type> types = aligned.getArgumentTypes();
    function.assemblies.assign(types.drop_front(function.types.size()));
    function.types.assign(types.take_front(function.types.size()));
    if (!copy)
      continue;
    copy->setType(aligned.getFunctionType());
    for (BlockArgument argument : copy->getArguments())
      argument.setType(types[argument.getArgNumber()]);
    copy->setName(function.symbol + ".general");
    function.general = symbols.insert(copy.release()).str();
  }
  return success();
}

LogicalResult ExportPass::run() {
  if (failed(lookUpTarget(arch, module.getLoc())))
    return failure();
  if (prefix.empty() || llvm::isDigit(prefix[0]) || escape(prefix) != prefix)
    return emitError(module.getLoc(),
                     "expected a prefix that is a C identifier, found '")
           << prefix.getValue() << "'";
  SmallVector<ExportedFunction, 1> functions;
  if (failed(
          runPasses(createInlinerPass(), createConvertElementwiseToLinalgPass(),
                    createCanonicalizerPass(), createDecomposePass({arch}))) ||
      failed(collect(functions)) || failed(runPasses(createFusePass({arch}))) ||
      failed(addVariants(functions)) ||
      failed(runPasses(createChoosePass({arch}), createApplyFormatsPass())) ||
      failed(bufferize(module)) || failed(runPasses(createCanonicalizerPass())))
    return failure();
  for (ExportedFunction &function : functions)
    if (failed(describeBuffers(
            function, module.lookupSymbol<func::FuncOp>(function.general),
            module.lookupSymbol<func::FuncOp>(function.aligned))))
      return failure();
  OpPassManager passes(ModuleOp::getOperationName());
  addWholePipeline(passes, arch);
  if (!Target::isCpu(arch))
    passes.addPass(createConvertHostToLLVMPass());
  if (failed(runPipeline(passes, module)))
    return failure();

  for (auto op : module.getOps<LLVM::LLVMFuncOp>())
    if (!op.isExternal())
      op.setLinkage(LLVM::Linkage::Internal);
  SymbolTable symbols(module);
  for (const ExportedFunction &function : functions) {
    if (Operation *other = symbols.lookup(function.symbol)) {
      auto local = dyn_cast<LLVM::LLVMFuncOp>(other);
      if ((local && local.isExternal()) ||
          failed(symbols.renameToUnique(other, {})))
        return emitError(function.loc, "expected a name in C that the module "
                                       "does not call, found ")
               << function.symbol;
    }
    if (!symbols.lookup(function.general + "_workspace_packed"))
      return emitError(function.loc, "expected an einsum whose result is used");
    defineEntry(symbols, function);
  }
  lowerStops(symbols, functions);
  Builder builder(module);
  module->setAttr(kArchAttrName, builder.getStringAttr(arch));
  module->setAttr(kHeaderAttrName,
                  builder.getStringAttr(writeHeader(functions, arch)));
  return success();
}

} // namespace mlir::insum
