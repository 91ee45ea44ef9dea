//===- Sparse.h - Sparse tensors, with their plans and packed values ------===//

#ifndef INSUM_LIB_DRIVER_SPARSE_H
#define INSUM_LIB_DRIVER_SPARSE_H

#include "Constant.h"
#include "insum-c/Insum.h"
#include "insum/Runtime/Blocks.h"
#include <atomic>
#include <deque>
#include <functional>
#include <map>

namespace insum {

/// A plan whose arrays are on one device.
struct PlacedPlan : Plan {
  Format format;
  int device;
};

/// Views a row-major array with `leading` in place of its first `axes` axes.
Array reshape(Array array, int64_t axes, Shape leading);

/// Lays out `values`, which are on the plan's device, as the plan says. If that
/// changes nothing, they are shared. See cuda::allocate for `scratch`.
Array pack(const PlacedPlan &plan, const Array &values, const InsumQueue &queue,
           bool scratch = false);

class SharedPattern;
using Patterns = std::vector<std::shared_ptr<SharedPattern>>;

/// What one step of a statement has worked out from some patterns alone.
struct Derivation {
  /// Keeps `found`, unless one of `sources` has the same entries.
  void setPattern(Pattern found, const Patterns &sources);
  std::shared_ptr<SharedPattern> getPattern(const Patterns &sources) const {
    return pattern ? pattern : sources[source];
  }

  /// Null if it is that of `source`, which must not be kept alive from here.
  std::shared_ptr<SharedPattern> pattern;
  size_t source = 0;
  std::deque<Constant> arrays;
  Shape numbers;
};

/// A pattern and all that is derived from it alone. Plans are never dropped, as
/// a captured graph may refer to them.
class SharedPattern : public Pattern {
public:
  SharedPattern(const Array &coords, Shape shape, Shape block);
  explicit SharedPattern(Pattern pattern);
  /// Its plans pack from the values of the whole, which has `entries`.
  SharedPattern(Part part, int64_t entries);
  ~SharedPattern();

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
  double getOrderGain(int64_t mode, int64_t capacity);
  /// Throws unless it has the 2:4 pattern.
  void requireTwoOfFour(const std::string &name);
  bool isPart() const { return origin.has_value(); }

  const PlacedPlan &getPlan(const Format &format, int device);
  /// Null before any.
  const PlacedPlan *getLastPlan();
  /// The number of plans and their bytes.
  std::pair<int64_t, int64_t> measurePlans();
  /// The same for derivations, on the host.
  std::pair<int64_t, int64_t> measureDerivations();

  /// The blocks that the entries came in, if any.
  const Shape block;
  /// No other pattern of this process has had it.
  const int64_t serial;
  /// Set once it is known to be sorted and without duplicates.
  std::atomic<bool> canonical = false;

private:
  /// Drops the derivations of which a source has ended.
  void dropOrphans();

  /// What `find` gives, the first time that `key` is asked for.
  template <typename Value, typename Find>
  const Value &remember(std::map<Shape, Value> &known, const Shape &key,
                        Find find);

  /// Of a part: its entries' positions in the whole, and the number of those.
  const std::optional<std::pair<Array, int64_t>> origin;
  std::map<Shape, PatternStatistics> statistics;
  std::map<Shape, BlockSurvey> surveys;
  std::map<Shape, Parts> parts;
  std::map<Shape, double> orderGains;
  std::atomic<bool> twoOfFour = false;
  std::vector<std::unique_ptr<PlacedPlan>> plans;
  const PlacedPlan *last = nullptr;
  struct Derived {
    std::vector<std::weak_ptr<SharedPattern>> sources;
    std::shared_ptr<const Derivation> derivation;
  };
  /// Of those that have this as their first source.
  std::map<Shape, Derived> derived;
  /// The first sources of those that have this as a later one.
  std::vector<std::weak_ptr<SharedPattern>> owners;
};

class Sparse {
public:
  /// Takes a snapshot of `values`, in one pass: straight into the layout of the
  /// pattern's only plan, if they can be read back from it.
  Sparse(std::shared_ptr<SharedPattern> pattern, const Array &values,
         const InsumQueue &queue);
  /// Takes over row-major values that nothing will write again. If it is
  /// `brief`, it ends with the present call, and so packs into scratch memory.
  Sparse(std::shared_ptr<SharedPattern> pattern, Array values, void *stream,
         bool brief);
  /// Some entries of a tensor that outlives this. It can only be packed.
  Sparse(const Sparse &whole, std::shared_ptr<SharedPattern> part);

  ~Sparse();

  /// The values in the layout of `plan`, on its device.
  Array getPacked(const PlacedPlan &plan, const InsumQueue &queue) const;
  /// The values in the caller's order, on any device.
  Array getValues(const InsumQueue &queue, bool scratch = false) const;
  /// The same for one call's kernels on `place`, which is the tensor's device
  /// unless that is the host.
  Array lendValues(int place, const InsumQueue &queue) const;
  int64_t getPackedBytes() const;

  const std::shared_ptr<SharedPattern> pattern;
  /// The modes, then the dense axes.
  Shape shape;
  DType dtype;
  int device;
  /// Whether all its values are known to be the same.
  bool uniform = false;

private:
  struct Packed {
    const PlacedPlan *plan;
    Array values;
    /// Where they were packed on a GPU after the snapshot, and when that ends.
    void *stream = nullptr;
    std::shared_ptr<void> done;
  };
  const Sparse *whole = nullptr;
  /// Absent if the snapshot is the first of `packed`.
  std::optional<Array> values;
  mutable std::vector<Packed> packed;
  /// The values of a host tensor that a GPU has used in the caller's order.
  mutable std::optional<Constant> lent;
  /// An allocator orders the reuse of memory with one stream, so if any other
  /// has used this tensor, its end must wait for the GPU.
  void *stream;
  bool brief = false;
  mutable std::atomic<bool> crossedStreams = false;
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_SPARSE_H
