//===- Chooser.h - A schedule while it is being chosen --------------------===//

#ifndef INSUM_LIB_DIALECT_INSUM_CHOOSE_CHOOSER_H
#define INSUM_LIB_DIALECT_INSUM_CHOOSE_CHOOSER_H

#include "Dialect/Insum/Analysis/MatrixProduct.h"
#include "Dialect/Insum/Analysis/Schedules.h"
#include "insum/Dialect/Insum/IR/Numbers.h"

namespace mlir::insum {

inline int64_t roundUp(double value) {
  return llvm::PowerOf2Ceil(std::clamp(std::ceil(value), 1.0, 0x1p40));
}

/// Lanes that a multiprocessor keeps resident, under the family `lanes`.
constexpr int64_t kResidentLanes = 1024;

/// The groups in a CPU's run, if each has this many terms.
int64_t chooseRunOnCores(const Problem &problem, double terms);

/// The product along `allowed` indices, if tensor cores would take it in parts.
std::optional<MatrixProduct> findSplitProduct(const Problem &problem,
                                              const IndexSet &allowed);

/// The staged thread blocks that a multiprocessor has registers for.
constexpr double kResidentStagedBlocks = 6;

/// The choices that set candidates apart.
struct Outline {
  bool allowsTensorCores = true;
  /// The index that lanes follow, or -1 for the one with the most traffic.
  int64_t vector = -1;
  /// A sum is split until its workers would fill the GPU so many times. If this
  /// is not set, that is once, where the output alone would fill a quarter.
  std::optional<double> fill;
  /// A direct index beside the vector, of which a worker takes several values.
  int64_t across = -1;
  /// Whether a thread block reads two matrices from shared memory, and how
  /// often its tile is halved.
  bool isStaged = false;
  int64_t halvings = 0;
  /// Whether tensor cores take those matrices, split into parts of bf16.
  bool isSplit = false;
};

/// The fields of a schedule while they are being chosen.
class Chooser {
public:
  /// `cells` is the number of tiles of sums, which only unrolling raises.
  Chooser(const Problem &problem, const Outline &outline, int64_t cells);
  /// Null if the statement cannot have the outline.
  ScheduleAttr choose();

private:
  ScheduleAttr getSchedule() const;
  bool chooseTensorCores();
  bool chooseWarpgroups(const MatrixProduct &product);
  void chooseWarps(const MatrixProduct &product);
  bool chooseSplitTiles();
  void fitOutputs(unsigned m, unsigned n);
  void runTiles(unsigned k);
  void chooseUnrolledLanes();
  void chooseLanes();
  bool chooseStagedLanes();
  void chooseWideLanes();
  void chooseBlockForRow();
  void chooseChain(const Chain &chain);
  /// Makes the tile of each index that an insum.across sums over whole.
  void holdIndices();
  bool chooseCores();
  bool chooseVectorOnCores();
  bool transposeOnCores();
  bool takeInterleaved();
  bool takeSquare();
  void lengthenRuns();
  void chooseStrip();

  void chooseVector(const IndexSet &excluded);
  void chooseAlignedVector(IndexSet &excluded);
  bool shouldSlice() const;
  void chooseSampling(double wanted);
  void fitGang();
  int64_t chooseReuse();
  void chooseAcross();
  bool transposeInBlock(int64_t index);
  void spreadLanes();
  double countWaves() const;
  void fillSectors();
  void shareLongSum();
  void widenShortWorkers();
  void chooseSegment();
  void chooseFetch();
  void splitReduction(double wanted, int64_t shortest);

  int64_t getExtent(unsigned index) const {
    return accesses.getEstimate(index);
  }
  double countValues(const IndexSet &indices) const;
  double countWorkers() const;

  const Problem &problem;
  const Accesses &accesses;
  Outline outline;
  int64_t cells;
  IndexSet direct, scattered, reduced;
  /// The access that moves the most bytes along the vector index.
  const Access *widest = nullptr;

  Family family = Family::Lanes;
  SmallVector<int64_t> run, tile, lanes, fetch;
  int64_t vector = -1, width = 1, segment = -1, threads = 1, stages = 1,
          producers = 0, band = 1, spread = 0;
  bool persistent = false;
};

} // namespace mlir::insum

#endif // INSUM_LIB_DIALECT_INSUM_CHOOSE_CHOOSER_H
