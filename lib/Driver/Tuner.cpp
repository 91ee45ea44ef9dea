//===- Tuner.cpp - A search among the schedules of one kernel -------------===//
//
// It starts from the compiler's choice, and moves to the first neighbour that
// is faster, until none is or time is up.
//
//===----------------------------------------------------------------------===//

#include "Tuner.h"
#include "CodeCache.h"
#include "Trial.h"
#include "insum/Support/Progress.h"
#include <chrono>
#include <cmath>
#include <sstream>

namespace insum {

/// A smaller gain may be noise.
static constexpr double kLeastGain = 1.02;

namespace {
struct Choice {
  Format format;
  /// Empty to have the compiler choose.
  std::string schedule;
};

class Search {
public:
  Search(const Einsum &einsum, const Signature &signature,
         const Operands &operands, const Place &place);
  /// The winner's format and schedule and a summary, a line each.
  std::string run();

private:
  std::vector<Choice> listMoves();
  std::vector<Choice> listFormats() const;
  bool attempt(const Choice &choice);
  std::unique_ptr<Einsum> build(const Choice &choice) const;
  double getElapsed() const {
    return std::chrono::duration<double>(Clock::now() - begin).count();
  }

  using Clock = std::chrono::steady_clock;
  const Clock::time_point begin = Clock::now();
  Progress progress{"tuning"};
  const Einsum &einsum;
  const Signature &signature;
  const Machine &machine;
  Trial trial;
  /// The sparse operand, or 0.
  size_t sparse = 0;
  Choice best;
  Format lastFormat;
  double bestTime = 0;
  std::set<std::string> seen;
  int timed = 0, wrong = 0;
};
} // namespace

static size_t findSparse(const Signature &signature) {
  for (size_t tensor = 1; tensor < signature.operands.size(); ++tensor)
    if (signature.operands[tensor].modes > 0 ||
        signature.operands[tensor].format.dense)
      return tensor;
  return 0;
}

static Signature apply(Signature signature, const Choice &choice) {
  signature.schedule = choice.schedule;
  if (size_t sparse = findSparse(signature))
    signature.operands[sparse].format = choice.format;
  return signature;
}

Search::Search(const Einsum &einsum, const Signature &signature,
               const Operands &operands, const Place &place)
    : einsum(einsum), signature(signature), machine(place.machine),
      trial(einsum.statement, operands, place), sparse(findSparse(signature)) {
  Compilation usual(einsum.statement, signature, machine);
  best = {usual.getFormat(), usual.getSchedule()};
  lastFormat = best.format;
}

std::unique_ptr<Einsum> Search::build(const Choice &choice) const {
  Options options = einsum.options;
  options.tuning = 0;
  options.schedule = choice.schedule;
  if (sparse)
    options.formats[einsum.statement.tensors[sparse]] = choice.format;
  return std::make_unique<Einsum>(einsum.statement, options);
}

/// Changes to what the caller has left open. Each must suit every pattern with
/// this signature, so the blocks stay as they are.
std::vector<Choice> Search::listFormats() const {
  const OperandSignature &operand = signature.operands[sparse];
  const Format &given = operand.format, &format = best.format;
  std::vector<Choice> all;
  if (operand.modes < 2 || given.mode >= 0)
    return all;
  auto add = [&](int64_t Format::*field, int64_t value) -> Choice & {
    Choice &choice = all.emplace_back(best);
    choice.format.*field = value;
    return choice;
  };
  for (double factor : {2.0, 0.5}) {
    auto step = [&](int64_t value) {
      return int64_t(std::ceil(value * factor));
    };
    // Another group size needs other runs and another schedule.
    if (given.group == 0) {
      Choice &open = all.emplace_back(Choice{given});
      open.format.group = step(format.group);
      open.format.reordered = format.reordered;
    }
    if (!format.block.empty() && !format.twoOfFour && !machine.isCpu())
      add(&Format::panel, step(format.panel)).schedule.clear();
    if (format.run > 1)
      add(&Format::run, step(format.run));
    add(&Format::split, step(format.split));
  }
  if (!format.wave.empty())
    all.emplace_back(best).format.wave.clear();
  else if (format.split > 0 && !format.ordered && !machine.isCpu())
    add(&Format::gang, format.gang == 0);
  if (!format.block.empty())
    return all;
  all.emplace_back(best).format.reordered = !format.reordered;
  bool fits = format.bits == 32;
  for (const Statement::Access &factor : einsum.statement.factors)
    for (int mode = 0; factor.tensor == sparse && mode < operand.modes; ++mode)
      fits &= mode == format.mode ||
              signature.estimates[factor.subscripts[mode].value] <= 1 << 15;
  if (fits)
    add(&Format::bits, 16);
  return all;
}

std::vector<Choice> Search::listMoves() {
  std::vector<Choice> all;
  for (std::string &schedule :
       Compilation(einsum.statement, apply(signature, best), machine)
           .listNeighbours())
    all.push_back({best.format, std::move(schedule)});
  for (Choice &choice : listFormats())
    all.push_back(std::move(choice));
  return all;
}

/// Returns whether the choice is the new best.
bool Search::attempt(const Choice &open) {
  Choice choice;
  double time = 0;
  try {
    Compilation completed(einsum.statement, apply(signature, open), machine);
    choice = {completed.getFormat(), completed.getSchedule()};
    if (choice.format.gang > 0 && signature.operands[sparse].format.gang == 0)
      choice.format.gang = completed.getGang();
    if (!seen.insert(choice.format.str() + choice.schedule).second)
      return false;
    if (!(std::exchange(lastFormat, choice.format) == choice.format))
      trial.forgetPlans();
    std::unique_ptr<Einsum> candidate = build(choice);
    if (!trial.check(*candidate)) {
      ++wrong;
      return false;
    }
    ++timed;
    time = trial.time(*candidate);
    if (time * kLeastGain < bestTime && !machine.simulated)
      time = std::max(time, trial.time(*candidate));
  } catch (const Error &) {
    // The schedule does not suit, unless the GPU has failed, which this
    // reports.
    if (machine.isRealGpu())
      cuda::synchronizeAll();
    return false;
  }
  if (time * kLeastGain >= bestTime)
    return false;
  best = choice;
  bestTime = time;
  return true;
}

std::string Search::run() {
  std::unique_ptr<Einsum> usual = build(best);
  trial.check(*usual);
  double usualTime = bestTime =
      std::min(trial.time(*usual), trial.time(*usual));
  seen.insert(best.format.str() + best.schedule);
  // After a gain, the search goes on from the same kind of move.
  std::vector<Choice> moves = listMoves();
  double budget = einsum.options.tuning;
  size_t failures = 0;
  for (size_t next = 0; failures < moves.size() && getElapsed() < budget;) {
    next %= moves.size();
    if (attempt(moves[next])) {
      moves = listMoves();
      failures = 0;
    } else {
      ++next;
      ++failures;
    }
    progress.update(getElapsed() / budget);
  }
  std::string gain = concat("the best of ", timed + 1, " is ");
  if (bestTime == usualTime)
    gain += "the usual choice";
  else
    gain += concat(std::round(100 * usualTime / bestTime) / 100,
                   machine.simulated ? " times as light on memory"
                                     : " times as fast",
                   " as the usual choice");
  return concat(best.format.str(), "\n", best.schedule, "\n", gain,
                failures < moves.size() ? "; time ran out" : "",
                wrong ? concat("; ", wrong, " more gave a wrong result") : "",
                "\n");
}

static std::string identify(const Einsum &einsum, const Signature &signature,
                            const Machine &machine, int device) {
  // A step has other names when it is explained than when it runs.
  Statement nameless = einsum.statement;
  nameless.text.clear();
  for (auto *names : {&nameless.tensors, &nameless.indices})
    for (size_t number = 0; number < names->size(); ++number)
      (*names)[number] = concat("#", number);
  Compilation usual(nameless, signature, machine);
  return concat("tuned for ", einsum.options.tuning, " s on ",
                device == kHost ? "" : cuda::getGpu(device).name, " ",
                formatShape(signature.estimates), " ",
                formatShape(signature.statistics.groups), " ",
                signature.operands[findSparse(signature)].format.str(), " ",
                usual.getFormat().str(), "\n", usual.identify());
}

static Signature applyRecord(const Signature &signature,
                             const std::string &record, std::string *summary) {
  std::istringstream lines(record);
  std::string format, schedule;
  std::getline(std::getline(lines, format), schedule);
  if (summary)
    std::getline(lines, *summary);
  return apply(signature, {Format::parse(format), schedule});
}

/// Winners stay in memory too, as there may be no disk cache.
static std::shared_ptr<const std::string>
getRecord(const std::string &identity,
          const std::function<std::string()> &search) {
  static auto &memory = *new RecentlyUsed<std::string, std::string>(512);
  return memory.get(identity, [&] {
    std::optional<std::string> record = findOnDisk(identity);
    if (!record && search) {
      record = search();
      keepOnDisk(identity, *record);
    }
    return record ? std::make_shared<std::string>(*record) : nullptr;
  });
}

Signature recallTuning(const Einsum &einsum, Signature signature,
                       const Machine &machine, int device,
                       std::string *summary) {
  if (einsum.options.tuning == 0)
    return signature;
  // Which schedule wins, and so the order of the sums, varies from run to run.
  if (summary)
    *summary = signature.deterministic
                   ? "none, as the statement is deterministic"
                   : "none yet; the first call searches";
  if (signature.deterministic)
    return signature;
  auto record =
      getRecord(identify(einsum, signature, machine, device), nullptr);
  return record ? applyRecord(signature, *record, summary) : signature;
}

Signature tune(const Einsum &einsum, const Signature &signature,
               const Operands &operands, const Place &place) {
  if (einsum.options.tuning == 0 || signature.deterministic)
    return signature;
  auto search = [&] {
    if (place.device != kHost) {
      if (cuda::isCapturing(place.queue.stream))
        fail(
            "run this statement once before capturing it, so that it is tuned");
      cuda::synchronizeAll();
      pollGpuStatus();
    }
    return Search(einsum, signature, operands, place).run();
  };
  return applyRecord(
      signature,
      *getRecord(identify(einsum, signature, place.machine, place.device),
                 search),
      nullptr);
}

} // namespace insum
