//===- SharedPattern.h - A pattern and what follows from it -----*- C++ -*-===//

#ifndef INSUM_LIB_DRIVER_SHAREDPATTERN_H
#define INSUM_LIB_DRIVER_SHAREDPATTERN_H

#include "Constant.h"
#include "insum/Runtime/Blocks.h"
#include "insum/Runtime/Device.h"
#include <atomic>
#include <deque>
#include <functional>
#include <map>

namespace insum {

/// What the compiler is asked to complete: it still chooses the mode, the group
/// size and the runs.
struct Storage {
  Format format;
  std::string reason;
};

/// A plan whose arrays are on one device.
struct PlacedPlan : Plan {
  Format format;
  int device;
};

class SharedPattern;
using Patterns = std::vector<std::shared_ptr<SharedPattern>>;

/// What one step of a statement has worked out from some patterns alone.
struct Derivation {
  /// Keeps `found`, unless one of `sources` has the same entries.
  void setPattern(const Pattern &found, const Patterns &sources);
  std::shared_ptr<SharedPattern> getPattern(const Patterns &sources) const {
    return pattern ? pattern : sources[source];
  }

  /// Null if it is that of `source`, which must not be kept alive from here.
  std::shared_ptr<SharedPattern> pattern;
  size_t source = 0;
  std::deque<Constant> arrays;
  Shape numbers;
};

/// Plans are never dropped, as a captured graph may refer to them.
class SharedPattern {
public:
  /// The coordinates may be on a GPU.
  explicit SharedPattern(const Pattern &pattern, Shape block = {});
  /// Its plans pack from the values of the whole, which has `entries`.
  SharedPattern(const Part &part, int64_t entries);
  ~SharedPattern();

  int64_t getNumModes() const { return shape.size(); }
  int64_t getNumEntries() const { return entries; }
  /// Brings the coordinates from a GPU, the first time.
  const Pattern &getOnHost();
  /// Copies them to a device, if they suit planning there and are on none yet.
  /// The host stands for a GPU under the simulator.
  void placeOn(int device);
  /// Null unless they are on a device, and suit planning there.
  const Pattern *getPlaced();
  /// A pattern with the same entries, and nothing derived from them.
  std::shared_ptr<SharedPattern> copy();

  /// What `build` makes of `sources`, which `key` tells from all else that is
  /// made of them. It is kept until one of them ends.
  static std::shared_ptr<const Derivation>
  derive(const Patterns &sources, Shape key,
         const std::function<void(Derivation &)> &build);

  const PatternStatistics &getStatistics(const Shape &block);
  const BlockSurvey &getSurvey();
  struct Parts {
    /// As in Separation.
    int64_t blocks, rest;
    Patterns patterns;
  };
  const Parts &getParts(const Shape &block, int64_t fill);
  /// What `choose` gave the first time for this key.
  const Storage &getStorage(const Shape &key,
                            const std::function<Storage()> &choose);
  double getOrderGain(int64_t mode, int64_t capacity, bool onGpu);
  /// Throws unless it has the 2:4 pattern.
  void requireTwoOfFour(const std::string &name);
  /// Whether it is known to be sorted and without duplicates.
  bool isCanonical();
  void setCanonical() { canonical = true; }
  /// Rules out the plans that only pay for themselves over many calls.
  void expectOneUse() { usedOnce = true; }
  bool isUsedOnce() const { return usedOnce; }
  bool isPart() const { return origin.has_value(); }

  const PlacedPlan &getPlan(const Format &format, int device);
  /// Null before any.
  const PlacedPlan *getLastPlan();
  /// The format last used, which with a `fill` has no plan of its own.
  Format getLastFormat();
  void setLastFormat(const Format &format);
  /// The number of plans and their bytes.
  std::pair<int64_t, int64_t> measurePlans();
  /// The same for derivations.
  std::pair<int64_t, int64_t> measureDerivations();

  const Shape shape;
  /// Whether its coordinates are i64.
  const bool isWide;
  /// The blocks that the entries came in, if any.
  const Shape block;
  /// No other pattern of this process has had it.
  const int64_t serial;

private:
  /// Drops the derivations of which a source has ended.
  void dropOrphans();

  /// What `find` gives, the first time that `key` is asked for.
  template <typename Value, typename Find>
  const Value &remember(std::map<Shape, Value> &known, const Shape &key,
                        Find find);

  /// Of the placed pattern.
  const Census &getCensus();
  std::unique_ptr<PlacedPlan> makePlan(const Format &format, int device);

  const int64_t entries;
  /// Each is set once, and one of them from the start.
  std::optional<Pattern> onHost, placed;
  /// Of a part: its entries' positions in the whole, and the number of those.
  std::optional<std::pair<Array, int64_t>> origin;
  std::map<Shape, Census> censuses;
  std::map<Shape, Storage> storages;
  std::map<Shape, PatternStatistics> statistics;
  std::map<Shape, BlockSurvey> surveys;
  std::map<Shape, Parts> parts;
  std::map<Shape, double> orderGains;
  std::atomic<bool> canonical = false, twoOfFour = false, usedOnce = false;
  std::vector<std::unique_ptr<PlacedPlan>> plans;
  const PlacedPlan *last = nullptr;
  std::optional<Format> lastInParts;
  struct Derived {
    std::vector<std::weak_ptr<SharedPattern>> sources;
    std::shared_ptr<const Derivation> derivation;
  };
  /// Of those that have this as their first source.
  std::map<Shape, Derived> derived;
  /// The first sources of those that have this as a later one.
  std::vector<std::weak_ptr<SharedPattern>> owners;
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_SHAREDPATTERN_H
