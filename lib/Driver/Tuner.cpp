//===- Tuner.cpp - A search among the schedules of each kernel ------------===//
//
// It starts from the fastest of the compiler's candidates, and moves to the
// first neighbour that is faster, until none is or time is up. It changes one
// kernel at a time, and times the whole statement.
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
class Search {
public:
  /// Adds the winner for `kernel` to `choices`.
  Search(const Source &source, Trial &trial, Choices &choices, size_t kernel);
  /// The winner's format and schedule and a summary, a line each.
  std::string run();

private:
  std::vector<Choice> listMoves();
  std::vector<Choice> listFormats() const;
  bool attempt(const Choice &choice);
  Compilation compile(const Choice &choice) const;
  Call build(const Choice &choice);
  double getElapsed() const {
    return std::chrono::duration<double>(Clock::now() - begin).count();
  }

  using Clock = std::chrono::steady_clock;
  const Clock::time_point begin = Clock::now();
  Progress progress{"tuning"};
  const Source &source;
  const Machine &machine;
  Trial &trial;
  Choices &choices;
  size_t kernel;
  const Compilation::Kernel usual;
  Choice best = usual.choice;
  Format lastFormat = best.format;
  double bestTime = 0;
  std::set<std::string> seen;
  int timed = 0, wrong = 0;
  Costs costs;
};
} // namespace

Search::Search(const Source &source, Trial &trial, Choices &choices,
               size_t kernel)
    : source(source), machine(source.place.machine), trial(trial),
      choices(choices), kernel(kernel),
      usual(Compilation(source, choices).getKernels()[kernel]) {}

Compilation Search::compile(const Choice &choice) const {
  Choices all = choices;
  all[kernel] = choice;
  return Compilation(source, all);
}

Call Search::build(const Choice &choice) {
  Compilation compilation = compile(choice);
  return {source.function, costs,
          std::make_shared<Executable>(compilation, costs), source.operands,
          machine};
}

/// Changes to what the caller has left open. Each must suit every pattern with
/// this signature, so the blocks stay as they are.
std::vector<Choice> Search::listFormats() const {
  const Format &given = usual.open, &format = best.format;
  std::vector<Choice> all;
  if (usual.modes < 2 || given.mode >= 0)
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
  if (format.bits == 32 && usual.isNarrow)
    add(&Format::bits, 16);
  return all;
}

std::vector<Choice> Search::listMoves() {
  std::vector<Choice> all;
  for (std::string &schedule : compile(best).listNeighbours(kernel))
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
    Compilation::Kernel completed = compile(open).getKernels()[kernel];
    choice = completed.choice;
    if (choice.format.gang > 0 && usual.open.gang == 0)
      choice.format.gang = completed.gang;
    if (!seen.insert(choice.format.str() + choice.schedule).second)
      return false;
    if (!(std::exchange(lastFormat, choice.format) == choice.format))
      trial.forgetPlans();
    Call candidate = build(choice);
    if (!trial.check(candidate)) {
      ++wrong;
      return false;
    }
    ++timed;
    time = trial.time(candidate);
    if (time * kLeastGain < bestTime && !machine.simulated)
      time = std::max(time, trial.time(candidate));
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
  Call first = build(best);
  trial.check(first);
  double usualTime = bestTime = std::min(trial.time(first), trial.time(first));
  seen.insert(best.format.str() + best.schedule);
  double budget = source.function.options.tuning;
  // No small move leads to another family or another vector.
  for (const std::string &rival : usual.rivals)
    if (getElapsed() < budget / 3)
      attempt({usual.open, rival});
  // After a gain, the search goes on from the same kind of move.
  std::vector<Choice> moves = listMoves();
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
  choices[kernel] = best;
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

static std::string identify(const Source &source, Compilation &usual,
                            int device) {
  std::string text =
      concat("tuned for ", source.function.options.tuning, " s on ",
             device == kHost ? "" : cuda::getGpu(device).name);
  for (const Compilation::Kernel &kernel : usual.getKernels())
    text += " " + kernel.open.str();
  // The statistics are still there at this stage.
  text += "\n" + usual.emit("insum");
  return text + usual.identify();
}

static Tuning parseRecord(const std::string &record) {
  Tuning tuning;
  std::istringstream lines(record);
  for (std::string format, schedule, summary; std::getline(lines, format);) {
    std::getline(std::getline(lines, schedule), summary);
    tuning.choices[tuning.summaries.size()] = {Format::parse(format), schedule};
    tuning.summaries.push_back(summary);
  }
  return tuning;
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

Tuning recallTuning(const Source &source, int device) {
  if (source.function.options.tuning == 0)
    return {};
  Compilation usual(source);
  size_t count = usual.getKernels().size();
  // Which schedule wins, and so the order of the sums, varies from run to run.
  if (source.function.options.deterministic)
    return {{}, {count, "none, as the statement is deterministic"}};
  if (auto record = getRecord(identify(source, usual, device), nullptr))
    return parseRecord(*record);
  return {{}, {count, "none yet; the first call searches"}};
}

Choices tune(const Source &source) {
  if (source.function.options.tuning == 0 ||
      source.function.options.deterministic)
    return {};
  const Place &place = source.place;
  Compilation usual(source);
  size_t count = usual.getKernels().size();
  auto search = [&] {
    if (place.device != kHost) {
      if (cuda::isCapturing(place.queue.stream))
        fail(
            "run this statement once before capturing it, so that it is tuned");
      cuda::synchronizeAll();
      pollGpuStatus();
    }
    Trial trial(source.function, source.operands, place);
    Choices choices;
    std::string record;
    for (size_t kernel = 0; kernel < count; ++kernel)
      record += Search(source, trial, choices, kernel).run();
    return record;
  };
  return parseRecord(*getRecord(identify(source, usual, place.device), search))
      .choices;
}

} // namespace insum
