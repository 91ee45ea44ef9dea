//===- Emitter.h - Building calls into the simulator ----------------------===//

#ifndef INSUM_LIB_CONVERSION_NVVMTOSIMULATOR_EMITTER_H
#define INSUM_LIB_CONVERSION_NVVMTOSIMULATOR_EMITTER_H

#include "Simulator/Support.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringMap.h"

#include <functional>
#include <type_traits>

namespace mlir::insum::simulator {

namespace sim = ::insum::sim;

constexpr unsigned sharedAddressSpace = 3;
/// With no clusters, this is the block's own shared memory too.
constexpr unsigned clusterAddressSpace = 7;

/// A function of Support.h. Taking its type from the declaration lets the
/// verifier check every call against what the simulator expects.
template <typename Signature>
struct SupportFunction {
  StringRef name;
};

#define INSUM_SIM(name)                                                        \
  SupportFunction<decltype(sim::insumSim##name)> { "insumSim" #name }

/// A builder that stands before the op being lowered and has its location.
class Emitter : public ImplicitLocOpBuilder {
public:
  Emitter(Block &moduleBody, StringRef moduleName);

  /// Ops must be visited in program order, which gives sites their order.
  void moveTo(Operation *op);
  /// Adds the text that the emitted code points into.
  void finish();

  /// Returns the result, or null if the function has none.
  template <typename Result, typename... Parameters>
  Value call(SupportFunction<Result(Parameters...)> function,
             ArrayRef<Value> operands) {
    return call(function.name,
                LLVM::LLVMFunctionType::get(typeOf<Result>(),
                                            {typeOf<Parameters>()...}),
                operands);
  }

  template <typename Integer>
  Value i32(Integer value) {
    return constant(getI32Type(), int32_t(value));
  }
  /// Returns an integer, or a vector with that integer in every element.
  Value constant(Type type, int64_t value);
  Value constant(Type type, const APInt &value);
  Value bitcast(Value value, Type type);
  Type pointerType() { return LLVM::LLVMPointerType::get(getContext()); }

  /// Returns the sim::Address that `pointer` stands for.
  Value address(Value pointer);

  /// Returns a new sim::Site at the current location.
  Value site();
  /// Returns a bound between the sites made so far and those still to come.
  size_t nextSite() const { return text.size(); }
  Value textAt(size_t offset);

  /// Stops the kernel with `message` if the i1 `condition` holds.
  void faultIf(Value condition, const Twine &message);

  /// Stores values side by side in the function's scratch memory, for an
  /// instruction with too many registers to pass, and returns a pointer to it.
  Value spill(ValueRange registers);

  /// Replaces the op being lowered.
  LogicalResult replaceWith(ValueRange results = {});
  /// Starts the error for an op that the simulator cannot model.
  InFlightDiagnostic unsupported();

private:
  template <typename T>
  Type typeOf() {
    if constexpr (std::is_void_v<T>)
      return LLVM::LLVMVoidType::get(getContext());
    else if constexpr (std::is_pointer_v<T>)
      return pointerType();
    else if constexpr (std::is_same_v<T, float>)
      return getF32Type();
    else
      return getIntegerType(8 * sizeof(T));
  }

  Value call(StringRef name, LLVM::LLVMFunctionType type, ValueRange operands);
  Value addText(const Twine &string);

  Block &moduleBody;
  Operation *current = nullptr;
  llvm::StringMap<LLVM::LLVMFuncOp> declarations;
  DenseMap<Region *, Value> scratch;
  /// Locations and messages, each ending in a null, and their global's name.
  std::string text;
  std::string textName;
};

/// How each kind of op is lowered. A lowering either rewrites its op or emits
/// an error.
class Lowerings {
public:
  using Lowering = std::function<LogicalResult(Operation *, Emitter &)>;

  template <typename Op>
  void add(LogicalResult (*lower)(Op, Emitter &)) {
    table[TypeID::get<Op>()] = [lower](Operation *op, Emitter &emitter) {
      return lower(cast<Op>(op), emitter);
    };
  }

  template <typename... Ops>
  void addForEach(const Lowering &lower) {
    ((table[TypeID::get<Ops>()] = lower), ...);
  }

  /// Registers ops that mean nothing to the simulator.
  template <typename... Ops>
  void addErased() {
    addForEach<Ops...>(
        [](Operation *, Emitter &emitter) { return emitter.replaceWith(); });
  }

  const Lowering *find(Operation *op) const {
    auto found = table.find(op->getName().getTypeID());
    return found == table.end() ? nullptr : &found->second;
  }

private:
  DenseMap<TypeID, Lowering> table;
};

LogicalResult lowerInlineWgmma(LLVM::InlineAsmOp op, Emitter &b);

void populateControlLowerings(Lowerings &lowerings);
void populateMemoryLowerings(Lowerings &lowerings);
void populateWarpLowerings(Lowerings &lowerings);
void populateWarpgroupLowerings(Lowerings &lowerings);

} // namespace mlir::insum::simulator

#endif // INSUM_LIB_CONVERSION_NVVMTOSIMULATOR_EMITTER_H
