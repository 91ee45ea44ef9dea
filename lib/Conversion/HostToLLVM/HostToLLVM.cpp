//===- HostToLLVM.cpp - Host functions that call the runtime --------------===//
//
// A launch first becomes a marked func.call, so that upstream's conversion
// expands its buffers just as it did the kernel's. The lowered call is then
// rewritten into one of the functions of Runtime/Launch.h.
//
//===----------------------------------------------------------------------===//

#include "Calls.h"
#include "Conversion/Common/Lowering.h"
#include "Conversion/Common/RuntimeCalls.h"
#include "insum/Conversion/Passes.h"
#include "insum/Dialect/Insum/IR/Numbers.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Target/CodeGen.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::insum {
#define GEN_PASS_DEF_CONVERTHOSTTOLLVMPASS
#include "insum/Conversion/Passes.h.inc"

/// On a call that stands for a launch: the kernel, or a unit for the CPU.
static constexpr llvm::StringLiteral kLaunch = "insum.launch";
/// A GPU launch's blocks, threads, shared bytes and stream.
static constexpr unsigned kGeometry = 4;

namespace {
class HostLowering {
public:
  HostLowering(ModuleOp module, bool interruptible)
      : module(module), interruptible(interruptible),
        b(module.getLoc(), module.getContext()),
        pointer(LLVM::LLVMPointerType::get(module.getContext())) {}
  LogicalResult run();

private:
  template <typename Op, typename... Arguments>
  Op createSymbol(Arguments &&...arguments);
  LLVM::GlobalOp createString(StringRef text);
  LLVM::LLVMFuncOp createEntry(LLVM::LLVMFuncOp callee, unsigned direct,
                               LLVM::Linkage linkage);
  Value pack(ValueRange values, Operation *user, bool byValue = false);
  void callRuntime(StringRef name, ValueRange operands);

  LogicalResult markLaunch(gpu::LaunchFuncOp launch);
  void encode(TensorMapOp op);
  Value allocate(Type type, int64_t count, Operation *user,
                 unsigned alignment = 0);
  void markLoop(scf::ForallOp loop);
  LogicalResult absorb(gpu::GPUModuleOp kernels);
  void launchOnCpu(LLVM::CallOp call);
  Value limitBlocks(LLVM::CallOp call, bool simulated);
  void launchOnGpu(LLVM::CallOp call, SymbolRefAttr kernel);

  ModuleOp module;
  bool interruptible;
  ImplicitLocOpBuilder b;
  Type pointer;
  /// The PTX of each gpu.module that is not simulated.
  DenseMap<StringAttr, LLVM::GlobalOp> ptx;
  DenseSet<Value> tensorMaps;
};
} // namespace

/// Creates an op at the end of the module, renaming it if its name is taken.
template <typename Op, typename... Arguments>
Op HostLowering::createSymbol(Arguments &&...arguments) {
  OpBuilder detached(module.getContext());
  Op op =
      Op::create(detached, b.getLoc(), std::forward<Arguments>(arguments)...);
  SymbolTable(module).insert(op);
  return op;
}

LLVM::GlobalOp HostLowering::createString(StringRef text) {
  StringAttr value = b.getStringAttr(text.str() + '\0');
  return createSymbol<LLVM::GlobalOp>(
      LLVM::LLVMArrayType::get(b.getI8Type(), value.size()),
      /*isConstant=*/true, LLVM::Linkage::Private, "insum_text", value);
}

/// Defines a function that takes the first `direct` arguments of `callee`, and
/// an array of pointers to the others and to room for its result.
LLVM::LLVMFuncOp HostLowering::createEntry(LLVM::LLVMFuncOp callee,
                                           unsigned direct,
                                           LLVM::Linkage linkage) {
  SmallVector<Type> types(callee.getArgumentTypes().take_front(direct));
  types.push_back(pointer);
  auto entry = createSymbol<LLVM::LLVMFuncOp>(
      (callee.getName() + "_packed").str(),
      LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()),
                                  types),
      linkage);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(entry.addEntryBlock(b));
  int32_t next = 0;
  auto getNext = [&]() -> Value {
    return LLVM::LoadOp::create(
        b, pointer,
        LLVM::GEPOp::create(b, pointer, pointer, entry.getArgument(direct),
                            ArrayRef<LLVM::GEPArg>(next++)));
  };
  SmallVector<Value> operands(entry.getArguments().take_front(direct));
  for (Type type : callee.getArgumentTypes().drop_front(direct))
    operands.push_back(LLVM::LoadOp::create(b, type, getNext()));
  if (Value result = LLVM::CallOp::create(b, callee, operands).getResult())
    LLVM::StoreOp::create(b, result, getNext());
  LLVM::ReturnOp::create(b, ValueRange());
  return entry;
}

/// Memory in the frame round `user`.
Value HostLowering::allocate(Type type, int64_t count, Operation *user,
                             unsigned alignment) {
  auto start = ImplicitLocOpBuilder::atBlockBegin(
      b.getLoc(),
      &user->getParentOfType<FunctionOpInterface>().getFunctionBody().front());
  return LLVM::AllocaOp::create(
      start, pointer, type,
      LLVM::ConstantOp::create(start, b.getI64Type(), count), alignment);
}

/// An array of pointers to copies of `values`. With `byValue`, a tensor map
/// stands for what it points to.
Value HostLowering::pack(ValueRange values, Operation *user, bool byValue) {
  Value array = allocate(pointer, values.size() + 1, user);
  for (auto [position, value] : llvm::enumerate(values)) {
    Value copy = value;
    if (!byValue || !tensorMaps.contains(value)) {
      copy = allocate(value.getType(), 1, user);
      LLVM::StoreOp::create(b, value, copy);
    }
    LLVM::StoreOp::create(
        b, copy,
        LLVM::GEPOp::create(b, pointer, pointer, array,
                            ArrayRef<LLVM::GEPArg>(int32_t(position))));
  }
  return array;
}

void HostLowering::callRuntime(StringRef name, ValueRange operands) {
  auto function = module.lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!function)
    function = createSymbol<LLVM::LLVMFuncOp>(
        name,
        LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()),
                                    llvm::to_vector(operands.getTypes())));
  LLVM::CallOp::create(b, function, operands);
}

LogicalResult HostLowering::markLaunch(gpu::LaunchFuncOp launch) {
  if (launch.getAsyncToken() || launch.hasClusterSize() ||
      !launch.getAsyncObject() ||
      launch.getAsyncObject().getType() != pointer ||
      !launch.getGridSizeX().getType().isIndex() ||
      !llvm::all_of(ValueRange{launch.getGridSizeY(), launch.getGridSizeZ(),
                               launch.getBlockSizeY(), launch.getBlockSizeZ()},
                    isOneInteger))
    return launch.emitError("expected a launch along x alone, with sizes of "
                            "type index, on a stream of type !llvm.ptr");
  b.setLoc(launch.getLoc());
  b.setInsertionPoint(launch);
  Value shared = launch.getDynamicSharedMemorySize();
  SmallVector<Value> operands = {
      launch.getGridSizeX(), launch.getBlockSizeX(),
      shared ? shared : arith::ConstantIntOp::create(b, 0, 32),
      launch.getAsyncObject()};
  llvm::append_range(operands, launch.getKernelOperands());
  auto stand = createSymbol<func::FuncOp>(
      "insum_launch", b.getFunctionType(ValueRange(operands).getTypes(), {}));
  stand.setPrivate();
  auto call = func::CallOp::create(b, stand, operands);
  call->setAttr(kLaunch, launch.getKernel());
  for (StringRef name : {kEarlyAttrName, kResidentAttrName})
    if (Attribute attribute = launch->getAttr(name))
      call->setAttr(name, attribute);
  launch.erase();
  return success();
}

void HostLowering::encode(TensorMapOp op) {
  b.setLoc(op.getLoc());
  b.setInsertionPoint(op);
  Type word = b.getI64Type();
  auto toWord = [&](Value index) -> Value {
    return arith::IndexCastOp::create(b, word, index);
  };
  auto number = [&](int64_t value) -> Value {
    return LLVM::ConstantOp::create(b, word, value);
  };
  int64_t rank = op.getBox().size();
  Value sizes = allocate(word, 2 * rank, op);
  for (int32_t entry = 0; entry < 2 * rank; ++entry)
    LLVM::StoreOp::create(
        b,
        entry < rank ? toWord(memref::DimOp::create(b, op.getBuffer(), entry))
                     : number(op.getBox()[entry - rank]),
        LLVM::GEPOp::create(b, pointer, word, sizes,
                            ArrayRef<LLVM::GEPArg>(entry)));
  Value map = allocate(b.getI8Type(), kTensorMapBytes, op, kTensorMapAlignment);
  Value data = LLVM::IntToPtrOp::create(
      b, pointer,
      toWord(
          memref::ExtractAlignedPointerAsIndexOp::create(b, op.getBuffer())));
  callRuntime(ptx.empty() ? "insumSimEncodeTensorMap" : "insumEncodeTensorMap",
              {map, data, number(getBytes(op.getBuffer().getType())),
               number(rank), sizes});
  tensorMaps.insert(map);
  op.replaceAllUsesWith(map);
  op.erase();
}

/// Any loop other than the one that insum-distribute leaves runs in order.
void HostLowering::markLoop(scf::ForallOp loop) {
  auto call = dyn_cast<func::CallOp>(loop.getBody()->front());
  if (!call || call->getNextNode() != loop.getTerminator() ||
      loop.getRank() != 1 || !loop.isNormalized() || loop.getNumResults() > 0 ||
      call.getNumResults() > 0 || call.getNumOperands() == 0 ||
      call.getOperand(0) != loop.getInductionVar(0) ||
      !loop.getInductionVar(0).hasOneUse())
    return;
  b.setInsertionPoint(loop);
  call.setOperand(0, loop.getUpperBound(b).front());
  call->setAttr(kLaunch, b.getUnitAttr());
  if (interruptible)
    makeInterruptible(module.lookupSymbol(call.getCallee()));
  call->moveBefore(loop);
  loop.erase();
}

LogicalResult HostLowering::absorb(gpu::GPUModuleOp kernels) {
  if (kernels.getTargetsAttr()) {
    FailureOr<std::string> text = translateToPTX(kernels);
    if (failed(text))
      return failure();
    ptx[kernels.getSymNameAttr()] = createString(*text);
    kernels.erase();
    return success();
  }
  for (Operation &op : llvm::make_early_inc_range(*kernels.getBody())) {
    auto function = dyn_cast<LLVM::LLVMFuncOp>(op);
    if (function ? function->hasAttr("nvvm.kernel") : !isa<LLVM::GlobalOp>(op))
      return op.emitError("expected a kernel that has been through "
                          "convert-insum-to-nvvm");
    if (module.lookupSymbol(SymbolTable::getSymbolName(&op))) {
      if (function && function.isExternal())
        continue;
      return op.emitError("expected a name that the host module does not have");
    }
    op.setDiscardableAttrs(ArrayRef<NamedAttribute>());
    op.moveBefore(kernels);
  }
  kernels.erase();
  return success();
}

void HostLowering::launchOnCpu(LLVM::CallOp call) {
  auto kernel = module.lookupSymbol<LLVM::LLVMFuncOp>(*call.getCallee());
  LLVM::LLVMFuncOp packed =
      createEntry(kernel, /*direct=*/1, LLVM::Linkage::Internal);
  // A worker's buffers may span many pages, and must not leap a stack's guard.
  for (LLVM::LLVMFuncOp function : {kernel, packed})
    function.setPassthroughAttr(
        b.getArrayAttr(b.getStrArrayAttr({"probe-stack", "inline-asm"})));
  Value entry = LLVM::AddressOfOp::create(b, packed);
  callRuntime(
      "insumLaunchOnCpu",
      {entry, call.getOperand(0), pack(call.getOperands().drop_front(), call)});
}

/// The thread blocks of a launch.
Value HostLowering::limitBlocks(LLVM::CallOp call, bool simulated) {
  // So few make each block of a small test take several workers.
  constexpr int64_t kSimulatedBlocks = 3;
  auto resident = call->getAttrOfType<IntegerAttr>(kResidentAttrName);
  if (!resident)
    return call.getOperand(0);
  Type word = b.getI64Type();
  Value most = LLVM::ConstantOp::create(
      b, word, simulated ? kSimulatedBlocks : resident.getInt());
  if (!simulated) {
    Value count = allocate(word, 1, call);
    callRuntime("insumCountMultiprocessors", count);
    most = LLVM::MulOp::create(b, most, LLVM::LoadOp::create(b, word, count));
  }
  return LLVM::SMinOp::create(b, call.getOperand(0), most);
}

void HostLowering::launchOnGpu(LLVM::CallOp call, SymbolRefAttr kernel) {
  StringRef name = kernel.getLeafReference();
  LLVM::GlobalOp text = ptx.lookup(kernel.getRootReference());
  SmallVector<Value> operands;
  if (text) {
    auto cache = createSymbol<LLVM::GlobalOp>(
        b.getI64Type(), /*isConstant=*/false, LLVM::Linkage::Private,
        "insum_cache", b.getI64IntegerAttr(0));
    operands = {LLVM::AddressOfOp::create(b, cache),
                LLVM::AddressOfOp::create(b, text)};
  } else {
    operands = {LLVM::AddressOfOp::create(
        b, createEntry(module.lookupSymbol<LLVM::LLVMFuncOp>(name),
                       /*direct=*/0, LLVM::Linkage::Internal))};
  }
  operands.push_back(LLVM::AddressOfOp::create(b, createString(name)));
  operands.push_back(limitBlocks(call, /*simulated=*/!text));
  llvm::append_range(operands, call.getOperands().slice(1, kGeometry - 1));
  operands.push_back(pack(call.getOperands().drop_front(kGeometry), call,
                          /*byValue=*/bool(text)));
  callRuntime(!text                           ? "insumLaunchInSimulator"
              : call->hasAttr(kEarlyAttrName) ? "insumLaunchOnGpuEarly"
                                              : "insumLaunchOnGpu",
              operands);
  module.lookupSymbol(*call.getCallee())->erase();
}

/// The translation to LLVM warns about an argument's attributes of any other
/// dialect.
static void dropForeignAttributes(LLVM::LLVMFuncOp function) {
  for (unsigned position = 0; position < function.getNumArguments(); ++position)
    for (NamedAttribute attribute :
         function_interface_impl::getArgAttrs(function, position))
      if (!attribute.getName().strref().starts_with("llvm."))
        function.removeArgAttr(position, attribute.getName());
}

LogicalResult HostLowering::run() {
  SmallVector<StringAttr> entries, locals;
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    if (!function.isExternal())
      (function.isPublic() ? entries : locals)
          .push_back(function.getNameAttr());
  // Without AVX-512, LLVM calls a function to round each element to bf16.
  RewritePatternSet expansions(module.getContext());
  arith::populateExpandBFloat16Patterns(expansions);
  FrozenRewritePatternSet frozen(std::move(expansions));
  for (func::FuncOp function : module.getOps<func::FuncOp>())
    walkAndApplyPatterns(function, frozen);
  if (module
          .walk([&](gpu::LaunchFuncOp op) -> WalkResult {
            return markLaunch(op);
          })
          .wasInterrupted())
    return failure();
  module.walk([&](scf::ForallOp loop) { markLoop(loop); });
  for (auto kernels : llvm::to_vector(module.getOps<gpu::GPUModuleOp>()))
    if (failed(absorb(kernels)))
      return failure();
  module.walk([&](TensorMapOp op) { encode(op); });
  module->removeAttr(gpu::GPUDialect::getContainerModuleAttrName());

  LLVMTypeConverter converter(module.getContext());
  RewritePatternSet patterns(module.getContext());
  DenseMap<StringAttr, LLVM::GlobalOp> texts;
  LLVM::LLVMFuncOp compute;
  SmallVector<CallOp> calls;
  module.walk([&](CallOp op) { calls.push_back(op); });
  for (CallOp op : calls)
    if (StringAttr text = op.getTextAttr(); text && !texts.contains(text))
      texts[text] = createString(text);
  if (!calls.empty()) {
    SymbolTable symbols(module);
    compute = declareRuntime(symbols, "insumCompute",
                             LLVM::LLVMVoidType::get(b.getContext()),
                             {pointer, pointer});
  }
  populateCallPatterns(converter, patterns, compute, texts);
  cf::populateAssertToLLVMConversionPattern(converter, patterns);
  ConversionTarget target(*module.getContext());
  target.addLegalOp<ModuleOp>();
  if (failed(lowerToLLVM(module, converter, patterns, target)))
    return failure();

  module.walk(dropForeignAttributes);

  SmallVector<LLVM::CallOp> launches;
  module.walk([&](LLVM::CallOp call) {
    if (call->hasAttr(kLaunch))
      launches.push_back(call);
  });
  for (LLVM::CallOp call : launches) {
    b.setLoc(call.getLoc());
    b.setInsertionPoint(call);
    if (auto kernel = call->getAttrOfType<SymbolRefAttr>(kLaunch))
      launchOnGpu(call, kernel);
    else
      launchOnCpu(call);
    call.erase();
  }
  for (StringAttr name : locals)
    module.lookupSymbol<LLVM::LLVMFuncOp>(name).setLinkage(
        LLVM::Linkage::Internal);
  for (StringAttr name : entries)
    createEntry(module.lookupSymbol<LLVM::LLVMFuncOp>(name), /*direct=*/0,
                LLVM::Linkage::External);
  return success();
}

namespace {
struct ConvertHostToLLVMPass
    : impl::ConvertHostToLLVMPassBase<ConvertHostToLLVMPass> {
  using Base::Base;
  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    registerTranslations(registry);
  }
  void runOnOperation() override {
    if (failed(HostLowering(getOperation(), interruptible).run()))
      signalPassFailure();
  }
};
} // namespace
} // namespace mlir::insum
