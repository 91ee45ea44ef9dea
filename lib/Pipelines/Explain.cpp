//===- Explain.cpp - A host function in words -----------------------------===//

#include "insum/Dialect/Insum/Analysis/Oracle.h"
#include "insum/Dialect/Insum/IR/Accesses.h"
#include "insum/Dialect/Insum/IR/Join.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"
#include "insum/Pipelines/Pipelines.h"
#include "insum/Support/Error.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/ScopedPrinter.h"

namespace mlir::insum {

using ::insum::concat;

static std::string describe(IndirectEinsumOp op) {
  Accesses accesses(op);
  if (op.getCombiner() == Combiner::Check) {
    return "kernel: check the index values\n";
  }
  std::string text =
      "kernel: " + accesses.str(op.getCombiner(),
                                !op.isAsWritten() && !op.isWide(),
                                op.getFinishBlock());
  bool isFill = !op.getFinishBlock();
  if (llvm::APFloat constant(0.0);
      isFill && matchPattern(op.getTerm(), m_ConstantFloat(&constant)))
    text.replace(text.rfind("= ") + 2, text.size(),
                 concat(constant.convertToDouble()));
  if (std::optional<int64_t> constant = getConstantIntValue(op.getTerm());
      isFill && constant)
    text.replace(text.rfind("= ") + 2, text.size(),
                 op->hasAttr(kNumberingAttrName) ? accesses.indexNames[0].str()
                                                 : concat(*constant));
  if (op->hasAttr(kConditionalAttrName))
    text += concat("\n  only if: ", accesses.getTensors().back().name.str());
  if (op.getAccumulatorType().isF64() && op.isAsWritten())
    text += "\n  sums: f64";
  text += "\n  indices:";
  for (StringAttr name : accesses.indexNames)
    text += " " + name.str();
  text += "\n  schedule: " + llvm::to_string(op.getScheduleAttr()) + "\n";
  if (std::string used = describeInstruction(op); !used.empty())
    text += "  tensor cores: " + used + "\n";
  return text;
}

/// Of the runtime's routines, only a sort launches kernels in every call.
static std::string describe(CallOp op) {
  if (::insum::Routine(op.getRoutine()) != ::insum::Routine::Incidence)
    return "";
  return concat("sort: an index tensor, as ", op.getText()->str(),
                "\nkernel: count the positions in each row\n",
                op.getParameters()[1]
                    ? "  and then put them in order, by a radix sort\n"
                    : "",
                "kernel: lay out the rows\nkernel: place the positions\n");
}

std::string explain(ModuleOp module, const Oracle &oracle) {
  std::string text;
  DenseSet<Location> seen;
  int steps = 0;
  module.walk([&](Operation *op) {
    // The note of a join describes its kernel.
    std::string lines;
    if (auto einsum = dyn_cast<IndirectEinsumOp>(op))
      lines = describe(einsum);
    else if (op->hasAttr(kScheduleAttrName))
      lines = "kernel: a table of numbers\n";
    else if (auto call = dyn_cast<CallOp>(op))
      return void(text += describe(call));
    else if (!isa<JoinOp>(op))
      return;
    StringRef step = getStepText(op->getLoc());
    if (seen.insert(op->getLoc()).second) {
      Oracle::Note note = oracle.notes.lookup(op->getLoc());
      text += note.before;
      if (!step.empty())
        text += concat("step ", ++steps, ": ", step.str(), "\n");
      lines = note.details + lines;
    }
    text += lines;
  });
  return text +
         oracle.notes.lookup(UnknownLoc::get(module.getContext())).before;
}

} // namespace mlir::insum
