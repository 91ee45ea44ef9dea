//===- SharedPattern.h - A pattern and what follows from it -----*- C++ -*-===//

#ifndef INSUM_RUNTIME_SHAREDPATTERN_H
#define INSUM_RUNTIME_SHAREDPATTERN_H

#include "insum/Runtime/Arrival.h"
#include "insum/Runtime/Blocks.h"
#include "insum/Runtime/Constant.h"
#include "insum/Runtime/Device.h"
#include "insum/Support/RecentlyUsed.h"
#include <atomic>
#include <deque>
#include <functional>
#include <list>

namespace insum {

namespace cuda {
class Readiness;
} // namespace cuda

/// What the compiler is asked to complete: it still chooses the mode, the group
/// size and the runs.
struct Storage {
  Format format;
  std::string reason;
  /// Whether the pattern is new, and whether its entries are then used where
  /// they lie, so that no row can be padded.
  bool isUnplanned = false, isInPlace = false;

  bool operator==(const Storage &other) const {
    return format == other.format && isUnplanned == other.isUnplanned &&
           isInPlace == other.isInPlace;
  }
};

/// A plan whose arrays are on one device.
struct PlacedPlan : Plan {
  Format format;
  int device;
  /// Whether it serves only the present call.
  bool isBrief = false;
  /// The end of the side stream's work on its arrays, if there was any.
  std::shared_ptr<cuda::Readiness> readiness;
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

/// A pattern keeps its plans, its parts and its derivations. The last two have
/// patterns of their own, so they all form a tree, which drops what it has used
/// least recently when it grows too large.
class SharedPattern : public std::enable_shared_from_this<SharedPattern> {
public:
  /// The coordinates may be on a GPU.
  explicit SharedPattern(const Pattern &pattern, Shape block = {});
  /// A caller's, which is new.
  SharedPattern(const Pattern &pattern, Arrival arrival, Shape block = {});
  /// The entries are every cell of `blocks`, block after block.
  SharedPattern(std::shared_ptr<SharedPattern> blocks, Shape block);
  /// Its plans pack from the values of the whole, which has `entries`.
  SharedPattern(const Part &part, int64_t entries);
  ~SharedPattern();

  int64_t getNumModes() const { return shape.size(); }
  int64_t getNumEntries() const { return entries; }
  /// The values that its plans pack from, which for a part are the whole's.
  int64_t countValues() const { return origin ? origin->second : entries; }

  /// Null unless it is new on this device: calls there use its own arrays,
  /// since it has not yet been worth counting and planning.
  const Arrival *getArrival(int device) const;
  /// Adds to the share of a plan's cost that calls have lost for want of one.
  /// It is no longer new once they have lost all of that, and its GPU has room
  /// for the plan and has measured it. If its format is still to be chosen,
  /// `capacity` is about what `shouldReorder` will be asked.
  void addRegret(double share, std::optional<int64_t> capacity = std::nullopt);
  bool hasRegret() const { return blocks ? blocks->hasRegret() : regret > 0; }
  /// Says that it is no longer new. One that a graph writes stays so.
  void commit();
  /// Its coordinates in one mode, if they are on this GPU.
  std::optional<Array> findCoordinates(int64_t mode, int device,
                                       const InsumQueue &queue);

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
  /// made of them. It is dropped once one of them ends.
  static std::shared_ptr<const Derivation>
  derive(const Patterns &sources, Shape key,
         const std::function<void(Derivation &)> &build);

  PatternStatistics getStatistics(const Shape &block);
  /// The blocks that have an entry, and for each entry its position among their
  /// cells. That array is absent if it would count up from 0.
  std::shared_ptr<const Derivation> getTiling(const Shape &block);
  const BlockSurvey &getSurvey();
  /// Blocks whose cells are all entries, and whose last two sides are multiples
  /// of 16. Empty if it has none, or is new on `device` and came without any.
  Shape findLargeBlocks(int device);
  struct Parts {
    /// As in Separation.
    int64_t blocks, rest;
    Patterns patterns;
  };
  Parts getParts(const Shape &block, int64_t fill);
  /// What `choose` gave the first time for this key.
  Storage getStorage(const Shape &key, const std::function<Storage()> &choose);
  /// Whether the format `reordered` would save enough, behind a cache that
  /// holds `capacity` gathered rows.
  bool shouldReorder(int64_t mode, int64_t capacity, bool onGpu);
  /// Throws unless it has the 2:4 pattern.
  void requireTwoOfFour(const std::string &name);
  /// Whether it is known to be sorted and without duplicates.
  bool isCanonical();
  void setCanonical() { canonical = true; }
  /// Rules out the plans that only pay for themselves over many calls.
  void expectOneUse() { usedOnce = true; }
  bool isUsedOnce() const { return usedOnce; }
  /// Whether some tensor with this pattern has had values that differ.
  std::atomic<bool> hasVariedValues = false;
  bool isPart() const { return origin.has_value(); }

  /// It is ready for the queue's stream. That of a new pattern is built there,
  /// if it can be.
  std::shared_ptr<const PlacedPlan> getPlan(const Format &format, int device,
                                            const InsumQueue &queue);
  /// Null before any, and if it has been dropped.
  std::shared_ptr<const PlacedPlan> getLastPlan();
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
  /// Their pattern, if they came as that.
  const std::shared_ptr<SharedPattern> blocks;
  /// No other pattern of this process has had it.
  const int64_t serial;

private:
  /// One of a plan, some parts and a derivation.
  struct Kept {
    std::shared_ptr<const PlacedPlan> plan;
    std::shared_ptr<const Parts> parts;
    std::shared_ptr<const Derivation> derivation;
    /// What tells it from the others of its kind, unless it is a plan.
    Shape key;
    std::vector<std::weak_ptr<SharedPattern>> sources;
    /// The patterns that it owns.
    std::vector<SharedPattern *> children;
    int64_t bytes = 0;
    uint64_t lastUse = 0;

    bool isSame(const Kept &other) const;
    /// Whether a call or a tensor holds it.
    bool isInUse() const;
  };
  using KeptList = std::list<Kept>;

  /// Adds `made`, unless another thread has added the same. Gives the one that
  /// stays.
  Kept keep(Kept made);

  // These need the lock, and what they drop must be destroyed after it has
  // gone.
  template <typename Matches>
  const Kept *find(Matches matches);
  void drop(KeptList::iterator position, KeptList &dropped);
  /// Bounds the tree whose root this is.
  void trim(KeptList &dropped);
  size_t getFingerprint(const Kept &one) const;

  /// Drops the derivations of which a source has ended.
  void dropOrphans();

  template <typename Value>
  struct Measurement {
    std::optional<Awaited<Value>> started;
    std::optional<Value> known;
  };
  /// Calls `start` the first time, and gives whether it did.
  template <typename Value, typename Start>
  bool begin(Measurement<Value> &measurement, Start start);
  /// Waits for what was begun, unless it has come.
  template <typename Value>
  const Value &finish(Measurement<Value> &measurement);
  /// Takes a new pattern one step towards having all that its plan will need
  /// measured. Gives whether it has that, and this call has not had to wait.
  bool measureAhead(std::optional<int64_t> capacity, bool mayWait);
  // These are of the placed pattern.
  bool beginCensus();
  bool beginCommunities();
  /// Begins the next measurements, and gives whether there were any.
  bool beginNext(std::optional<int64_t> capacity);
  /// Whether another order may help, going by the census and the survey.
  bool needsCommunities(int64_t mode, int64_t capacity);

  /// Of the placed pattern.
  const Census &getCensus();
  /// Null unless it is placed and square.
  const Communities *getCommunities();
  /// Lets later calls run from its own arrays, if earlier ones could.
  void makeNewAgain();
  /// Waits for coordinates that a GPU is still writing.
  void settle();
  /// Whether its blocks of this shape are found where it is placed.
  bool hasTiling(const Shape &block);

  // Placement.cpp
  PlacedPlan makePlan(const Format &format, int device);
  Plan planSlots(const Format &format, int device);
  Plan planBlocks(const Format &format, int device);
  std::optional<Plan> planAtOnce(const Format &format, int device,
                                 const InsumQueue &queue);

  const int64_t entries;
  /// Each is set once, and without `blocks`, one of them from the start.
  std::optional<Pattern> onHost, placed;
  const std::optional<Arrival> arrival;
  const int home = kHost;
  bool wasNew = false;
  std::atomic<bool> isNew = false, isSettled = true;
  std::atomic<double> regret = 0;
  /// Of a part: its entries' positions in the whole, and the number of those.
  std::optional<std::pair<Array, int64_t>> origin;
  Measurement<Census> census;
  Measurement<BlockSurvey> survey;
  Measurement<Communities> communities;
  /// The event after the last of those that has begun.
  std::shared_ptr<void> measuring;
  RecentlyUsed<Shape, Storage> storages{256};
  RecentlyUsed<Shape, PatternStatistics> statistics{256};
  RecentlyUsed<Shape, double> orderGains{256};
  std::atomic<bool> canonical = false, twoOfFour = false, usedOnce = false;
  std::weak_ptr<const PlacedPlan> last;
  std::optional<Format> lastFormat, lastInParts;
  /// Its derivations are those that have this as their first source.
  KeptList kept;
  /// The pattern that keeps this one, if any.
  SharedPattern *parent = nullptr;
  /// For the root of a tree: the fingerprints of what it last had to drop, and
  /// how many of those it has been asked for again.
  std::vector<size_t> evicted;
  size_t regrets = 0;
  /// The first sources of the derivations that have this as a later one.
  std::vector<std::weak_ptr<SharedPattern>> owners;
};

} // namespace insum

#endif // INSUM_RUNTIME_SHAREDPATTERN_H
