//===- Code.cpp - An object file, linked into this process ----------------===//

#include "Code.h"
#include "insum/Runtime/Temporaries.h"
#include "insum/Support/Error.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h"
#include "llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h"
#include <cmath>
#include <cstring>

namespace orc = llvm::orc;

namespace insum {

/// Both 16-bit types travel in the same register.
template <typename Wide, DType type>
static _Float16 narrow(Wide value) {
  _Float16 result;
  storeFloat(&result, type, value);
  return result;
}

template <typename Wide>
static Wide widen(_Float16 value) {
  return value;
}

/// All that generated code may call. The process's own symbols are left out, as
/// the compiler's helpers for 16-bit floats are seldom among them.
static std::vector<std::pair<const char *, void *>> getSymbols() {
  auto symbols = sim::supportSymbols();
  auto add = [&](const char *name, auto *function) {
    symbols.emplace_back(name, reinterpret_cast<void *>(function));
  };
  add("insumLaunchOnCpu", insumLaunchOnCpu);
  add("insumIsInterrupted", insumIsInterrupted);
  add("insumLaunchOnGpu", insumLaunchOnGpu);
  add("insumLaunchOnGpuEarly", insumLaunchOnGpuEarly);
  add("insumLaunchInSimulator", insumLaunchInSimulator);
  add("insumEncodeTensorMap", insumEncodeTensorMap);
  add("insumCountMultiprocessors", insumCountMultiprocessors);
  add("insumCompute", insumCompute);
  add("insumHoldTemporary", insumHoldTemporary);
  add("insumGetNextTemporary", insumGetNextTemporary);
  add("insumKeepTemporary", insumKeepTemporary);
  add("insumReleaseFromTemporary", insumReleaseFromTemporary);
  add("memcpy", std::memcpy);
  add("memmove", std::memmove);
  add("memset", std::memset);
  add("fma", static_cast<double (*)(double, double, double)>(std::fma));
  add("fmaf", fmaf);
  add("exp2f", exp2f);
  add("roundeven", roundeven);
  add("roundevenf", roundevenf);
  add("__extendhfsf2", widen<float>);
  add("__extendhfdf2", widen<double>);
  add("__truncsfhf2", narrow<float, DType::F16>);
  add("__truncdfhf2", narrow<double, DType::F16>);
  add("__truncsfbf2", narrow<float, DType::BF16>);
  add("__truncdfbf2", narrow<double, DType::BF16>);
  return symbols;
}

struct Code::State {
  explicit State(std::unique_ptr<orc::ExecutorProcessControl> process)
      : session(std::move(process)) {
    session.setErrorReporter([this](llvm::Error error) {
      report = llvm::toString(std::move(error));
    });
  }
  ~State() { llvm::consumeError(session.endSession()); }
  void require(llvm::Error error) const {
    if (error)
      fail("cannot link the kernel: ", llvm::toString(std::move(error)), " ",
           report);
  }

  std::string report;
  orc::ExecutionSession session;
  orc::ObjectLinkingLayer linker{session};
  orc::JITDylib &library = session.createBareJITDylib("insum");
};

Code::Code(const std::string &object) {
  auto process = orc::SelfExecutorProcessControl::Create();
  if (!process)
    fail("cannot link the kernel: ", llvm::toString(process.takeError()));
  state = std::make_unique<State>(std::move(*process));
  orc::SymbolMap symbols;
  for (auto [name, address] : getSymbols())
    symbols[state->session.intern(name)] = {orc::ExecutorAddr::fromPtr(address),
                                            llvm::JITSymbolFlags::Exported};
  state->require(
      state->library.define(orc::absoluteSymbols(std::move(symbols))));
  state->require(state->linker.add(
      state->library, llvm::MemoryBuffer::getMemBufferCopy(object)));
}

Code::~Code() = default;

HostFunction Code::find(const std::string &function) const {
  auto symbol = state->session.lookup({&state->library}, function + "_packed");
  state->require(symbol.takeError());
  return symbol->getAddress().toPtr<void(void **)>();
}

} // namespace insum
