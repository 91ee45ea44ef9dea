//===- Summary.cpp - The first lines of explain ---------------------------===//

#include "Summary.h"
#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

namespace insum {

using Oracle = mlir::insum::Oracle;

static std::string count(size_t number, const char *noun) {
  return concat(number, " ", noun, number == 1 ? "" : "s");
}

static std::string formatTime(double seconds) {
  double micro = std::max(seconds * 1e6, 0.1);
  return micro >= 1e4  ? llvm::formatv("{0:f0} ms", micro / 1e3).str()
         : micro >= 10 ? llvm::formatv("{0:f0} us", micro).str()
                       : llvm::formatv("{0:f1} us", micro).str();
}

static std::string describeFusion(const Oracle::Summary &summary) {
  if (summary.fused == summary.steps && summary.temporaries.empty())
    return "nothing, as no step hands a result to another";
  std::string left = summary.temporaries.empty()
                         ? "no temporary"
                         : llvm::join(summary.temporaries, ", ");
  if (summary.fused == summary.steps)
    return concat("nothing; the steps hand on ", left, " through memory");
  return concat(count(summary.steps, "step"), " into ", summary.fused,
                ", which leaves ", left, " in memory");
}

/// The kernels for rows that workers share are skipped if a plan has none.
static size_t countLaunches(llvm::StringRef details) {
  size_t launches = 0;
  bool sharesRows = true;
  for (llvm::StringRef line : llvm::split(details, '\n')) {
    if (line.starts_with("  shared rows:") || line.starts_with("sort:"))
      sharesRows = !line.ends_with(": 0");
    launches += line.starts_with("kernel:") &&
                (sharesRows || !line.contains("[shared["));
  }
  return launches;
}

/// The most rows that one index tensor or sparse tensor can reach, or 0.
static double countPositions(const Source &source) {
  int64_t most = 0;
  for (const Operand &operand : source.operands)
    if (operand.sparse)
      most = std::max(most, operand.sparse->pattern->getNumEntries());
    else if (operand.kind == InsumOperandDense &&
             isIndex(operand.array.dtype) && operand.array.getRank() > 0)
      most = std::max(most, operand.array.getNumElements());
  return most;
}

static double countBytes(const Operand &operand, double positions) {
  const Sparse *sparse = operand.sparse;
  if (!sparse) {
    if (operand.kind == InsumOperandAbsent)
      return 0;
    const Shape &shape = operand.array.shape;
    double rows = shape.empty() ? 1 : *llvm::max_element(shape);
    return operand.array.getNumBytes() *
           (positions > 0 && positions < rows ? positions / rows : 1);
  }
  double bytes = sparse->uniform ? 0 : getBytes(sparse->dtype);
  for (size_t axis = countModes(operand); axis < sparse->shape.size(); ++axis)
    bytes *= sparse->shape[axis];
  return (bytes + 4 * (countModes(operand) - 1)) *
         sparse->pattern->getNumEntries();
}

static std::vector<std::string> listAdvice(const Source &source,
                                           const Oracle &oracle, double seconds,
                                           llvm::StringRef details) {
  const Function &function = source.function;
  std::vector<std::string> advice = oracle.summary.advice;
  bool isGpu = oracle.target.isGpu();
  if (isGpu && seconds < 4 * oracle.target.getKernelRates().start)
    return {"it is mostly the launch, so give it more work, or capture it in a "
            "CUDA graph"};
  if (details.contains("\nsort:"))
    advice.emplace_back("a sparse tensor in place of a list of edges that is "
                        "used again, as that is sorted only once");
  bool isWide = false;
  for (auto [name, operand] : llvm::zip(function.names, source.operands)) {
    const Array &array = operand.array;
    DType dtype = operand.sparse ? operand.sparse->dtype : array.dtype;
    isWide |= getRealType(dtype) == DType::F64 &&
              (operand.sparse || array.getRank() > 0);
    if (isGpu && operand.kind == InsumOperandDense && array.getRank() > 1 &&
        isFloat(dtype) && array.strides.back() == 1 &&
        array.shape.back() > 16 &&
        array.shape.back() * getBytes(dtype) % 16 != 0)
      advice.push_back(concat("rows of ", name, " that are a multiple of ",
                              16 / getBytes(dtype), " long, for wider loads"));
  }
  if ((details.contains("TF32") && details.contains("precision=fast")) ||
      details.contains("exact parts"))
    advice.emplace_back("precision=fast, which lets tensor cores round f32");
  if (isWide)
    advice.emplace_back("f32 in place of f64, which halves the bytes");
  if (function.options.deterministic && !details.contains("format of"))
    advice.emplace_back("leaving out deterministic");
  if (advice.empty() && !details.contains("tuning:"))
    advice.emplace_back("perhaps the option tune, which times other schedules");
  return advice;
}

std::string summarize(const Source &source, const Compilation &compilation,
                      std::string_view details) {
  const Oracle &oracle = compilation.getOracle();
  const Target &target = oracle.target;
  std::string text =
      concat("launches: ", count(countLaunches(details), "kernel"),
             " in each call\nfused: ", describeFusion(oracle.summary), "\n");
  for (const std::string &line : oracle.summary.storage)
    text += concat("stored: ", line, "\n");

  double bytes = 0, seconds = 0, start = target.getKernelRates().start;
  for (const Operand &operand : source.operands)
    bytes += countBytes(operand, countPositions(source));
  // Only the first kernel waits for the GPU to start.
  for (const Oracle::Kernel &kernel : oracle.kernels)
    seconds += kernel.seconds - (target.isGpu() && seconds > 0 ? start : 0);
  bool isKnown = !oracle.kernels.empty() &&
                 !llvm::StringRef(details).contains("kernel: join") &&
                 llvm::all_of(oracle.kernels, [](const Oracle::Kernel &each) {
                   return each.seconds > 0;
                 });
  double floor = bytes / target.getRates().memory;
  text += concat("time: ",
                 isKnown ? "roughly " + formatTime(std::max(seconds, floor)) +
                               " by the cost model"
                         : "not estimated",
                 "; moving each operand once takes ", formatTime(floor), "\n");
  for (const std::string &line :
       listAdvice(source, oracle, isKnown ? seconds : 1, details))
    text += concat("faster: ", line, "\n");
  return text;
}

} // namespace insum
