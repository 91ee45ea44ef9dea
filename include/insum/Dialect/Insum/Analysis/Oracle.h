//===- Oracle.h - What passes may ask about one call's operands -----------===//
//
// Some choices turn on the data: whether a pattern is sorted, how full its
// blocks are, which order of contraction is cheapest. A caller that has
// operands gives the passes an oracle, which runs a function's pattern ops on
// them.
//
// The answers end up in the IR, as statistics, formats and insum.assume ops, so
// the rest of the pipeline needs no oracle. Each question is also kept as a
// guard, which tells without MLIR whether later operands can use the same code.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_DIALECT_INSUM_ANALYSIS_ORACLE_H
#define INSUM_DIALECT_INSUM_ANALYSIS_ORACLE_H

#include "insum/Dialect/Insum/IR/Formats.h"
#include "insum/Runtime/Routines.h"
#include "insum/Support/Stopwatch.h"
#include <exception>

namespace mlir::insum {

class Oracle {
public:
  /// An argument has its shape in `array`, and if it is sparse, its tensor and
  /// its pattern.
  Oracle(Target target, ::insum::Data arguments, ::insum::Site site)
      : target(target), arguments(std::move(arguments)), site(site) {}

  /// What `question` says of these values, which must follow from the arguments
  /// by the ops that insum-decompose and insum-choose make. A tensor has only
  /// its shape. The question must own all that it refers to, as it becomes a
  /// guard. Throws what the runtime does.
  template <typename Question>
  auto ask(ArrayRef<OpFoldResult> about, Question question) {
    ::insum::Stopwatch stopwatch(nanoseconds);
    Probe probe = createProbe(about);
    auto answer = question(probe(arguments, site));
    guards.push_back([=](const ::insum::Data &others, const ::insum::Site &at) {
      return question(probe(others, at)) == answer;
    });
    return answer;
  }
  /// The values themselves, for what no code depends on.
  ::insum::Data look(ArrayRef<OpFoldResult> about) const {
    return createProbe(about)(arguments, site);
  }

  /// If the caller has left out that argument, takes it to be like `model`.
  void standIn(BlockArgument argument, Value model) {
    if (argument.getArgNumber() == arguments.size())
      arguments.push_back(look({model})[0]);
  }

  int getDevice() const { return site.device; }

  /// The machine at hand, in place of the one that a pass's options name.
  const Target target;
  /// What other arguments of these types must pass, to be given the same steps
  /// and the same storage.
  std::vector<::insum::Guard> guards;
  /// The time that the answers have taken.
  std::atomic<int64_t> nanoseconds = 0;
  /// What a pass has caught, to be thrown again outside MLIR's frames.
  std::exception_ptr failure;

  /// The format that the caller wants for an argument, by its position.
  std::map<unsigned, ::insum::Format> formats;
  /// A format and a schedule for one kernel, in place of the chooser's.
  struct Choice {
    ::insum::Format format;
    /// Empty to have it chosen.
    std::string schedule;
  };
  /// By the position in `kernels`.
  std::map<size_t, Choice> choices;

  /// An einsum that insum-choose has been through.
  struct Kernel {
    Location loc;
    /// The format of its sparse factor before the runs and groups were chosen,
    /// and after. `modes` is 0 if it has none.
    ::insum::Format open, format;
    int64_t modes;
    /// Whether 16 bits would hold its slot coordinates.
    bool isNarrow;
    ScheduleAttr schedule;
    /// Whether other arguments give it the same statistics. Nothing but this
    /// kernel's choices turns on that, so it is not among the `guards`.
    ::insum::Guard hasStatistics;
    /// The schedules that were ranked, from the best.
    std::vector<ScheduleAttr> candidates;
    /// What the cost model expects of the best, or 0 if none was ranked.
    double seconds = 0;
  };
  std::vector<Kernel> kernels;

  /// Whether passes should describe what they do, in `notes`.
  bool explains = false;
  /// Lines that come before a step, and that are about it.
  struct Note {
    std::string before, details;
  };
  DenseMap<Location, Note> notes;
  /// What a newcomer is told first.
  struct Summary {
    /// The steps that fusion was given, and those that it left.
    size_t steps = 0, fused = 0;
    /// The temporaries that are still in memory then.
    std::vector<std::string> temporaries;
    /// A sentence for each sparse tensor, and for each thing that would help.
    std::vector<std::string> storage, advice;
  } summary;

private:
  using Probe = std::function<::insum::Data(const ::insum::Data &arguments,
                                            const ::insum::Site &)>;
  static Probe createProbe(ArrayRef<OpFoldResult> about);

  ::insum::Data arguments;
  ::insum::Site site;
};

/// Runs `body`, and reports what it throws at `loc`. `oracle` may be null.
LogicalResult catchErrors(Location loc, Oracle *oracle,
                          function_ref<LogicalResult()> body);

/// The location of a step, which explain lists by its text. No two are equal.
Location createStepLocation(StringRef text, Location whole);
/// Empty unless it is a step's.
StringRef getStepText(Location loc);

} // namespace mlir::insum

#endif // INSUM_DIALECT_INSUM_ANALYSIS_ORACLE_H
