//===- Support.h - The functions that simulated kernels call --------------===//
//
// The conversion takes its names, signatures and constants from this header, so
// the two sides cannot drift apart. A new instruction needs a declaration here,
// a model in one of the *Instructions.cpp files, an entry in supportSymbols and
// a lowering.
//
// A function that faults does not return: its lane is abandoned where it is.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_LIB_SIMULATOR_SUPPORT_H
#define INSUM_LIB_SIMULATOR_SUPPORT_H

#include <cstdint>

namespace insum::sim {

/// Names one instruction of the kernel by pointing at its source location as
/// text. No two instructions share an address, and addresses rise in program
/// order.
using Site = const char *;

/// A generic address: a host address, or `sharedWindow` plus a 32-bit shared
/// address. No host address has the window's bit.
using Address = uint64_t;
constexpr Address sharedWindow = Address(1) << 62;

/// The shared address of dynamic shared memory. It is not null, and it is
/// aligned for every swizzle.
constexpr uint32_t dynamicSharedBase = 1024;

enum class SpecialRegister : uint32_t { Thread, Threads, Block, Blocks, Lane };
enum class ShuffleMode : uint32_t { Index, Butterfly, Up, Down };
enum class VoteMode : uint32_t { Any, All, Uniform, Ballot };
enum class MmaType : uint32_t { F16, BF16, TF32, F64, S8, E4M3, E5M2 };
enum WgmmaFlags : uint32_t {
  /// A matrix is not contiguous along k.
  WgmmaTransposesA = 1,
  WgmmaTransposesB = 2,
  WgmmaOverwrites = 4,
  WgmmaSparse = 8,
  /// A is in registers, and its descriptor is ignored.
  WgmmaHoldsA = 16,
  /// The last two lanes of each four give the metadata.
  WgmmaSelectsLastLanes = 32
};

extern "C" {

// Control.

uint32_t insumSimReadRegister(SpecialRegister which);
void insumSimBarrier(Site site);
/// A barrier with a count, which the first `threads` threads must meet at.
void insumSimPartialBarrier(uint32_t threads, Site site);
/// Precedes a branch that may go back. The loop spans [`header`, `site`].
void insumSimLoop(Site header, Site site);
void insumSimFaultIf(uint32_t condition, const char *message, Site site);
void insumSimAssertFail(const char *message, Site site);

// Memory. The first three check and count an access, then return the host
// address at which the kernel must perform it before its next call.

void *insumSimLoad(Address address, uint32_t bytes, uint32_t alignment,
                   Site site);
void *insumSimStore(Address address, uint32_t bytes, uint32_t alignment,
                    Site site);
void *insumSimAtomic(Address address, uint32_t bytes, Site site);
float insumSimAtomicAddF32(Address address, float value, Site site);
/// Adds the first `count` values to consecutive floats in global memory.
void insumSimReduceAddF32(Address address, uint32_t count, float x, float y,
                          float z, float w, Site site);
/// Returns memory private to the lane, which lasts until the lane exits or
/// comes to `site` again.
void *insumSimAllocate(uint64_t bytes, uint32_t alignment, Site site);
void insumSimCopyAsync(Address destination, Address source, uint32_t bytes,
                       uint32_t sourceBytes, Site site);
void insumSimCommitGroup();
void insumSimWaitGroup(uint32_t pendingGroups);

// Warp collectives.

/// Returns the value, with bit 32 set if the source lane was in range.
uint64_t insumSimShuffle(ShuffleMode mode, uint32_t mask, uint32_t value,
                         uint32_t offset, uint32_t segmentAndClamp, Site site);
uint32_t insumSimVote(VoteMode mode, uint32_t mask, uint32_t predicate,
                      Site site);
void insumSimWarpBarrier(uint32_t mask, Site site);

// Matrices.

/// Leaves one register for each of `count` matrices in `registers`.
void insumSimLoadMatrix(Address row, uint32_t count, uint32_t transpose,
                        uint32_t *registers, Site site);
/// The shapes are m8n8k4 for f64, else m16n8 with 32 bytes of k. `registers`
/// holds A, B and C one after another, and D replaces their start.
void insumSimMma(MmaType type, uint32_t *registers, Site site);
/// m16n8k32 with a 2:4 matrix. `registers` holds A, B, C and the metadata,
/// which the first two lanes of each four give.
void insumSimSparseMma(MmaType type, uint32_t *registers, Site site);
/// Adds this warp's rows of an m64 product to `sums`. A has 32 bytes of k, and
/// if it is sparse, B has twice as many. After the sums comes the metadata, as
/// for mma.sp, or an A in registers, as for mma.sync.
void insumSimWgmma(MmaType type, uint32_t n, uint32_t flags, uint64_t a,
                   uint64_t b, uint32_t *sums, Site site);
void insumSimWgmmaCommit(Site site);
void insumSimWgmmaWait(uint32_t pendingGroups, Site site);

// Barriers in shared memory, and the copies that complete on them.

void insumSimMbarrierInit(Address barrier, uint32_t count, Site site);
/// Expects `bytes` more to be copied, and arrives.
void insumSimMbarrierArrive(Address barrier, uint32_t bytes, Site site);
/// Arrives once the lane's earlier async copies have landed.
void insumSimMbarrierArriveAfterCopies(Address barrier, Site site);
void insumSimMbarrierWait(Address barrier, uint32_t parity, Site site);
void insumSimFenceAsyncProxy();
/// `coordinates` starts with the last axis.
void insumSimCopyBox(Address destination, const void *map, uint32_t rank,
                     const int32_t *coordinates, Address barrier, Site site);
/// Host code calls this in place of insumEncodeTensorMap.
void insumSimEncodeTensorMap(void *map, void *data, int64_t elementBytes,
                             int64_t rank, const int64_t *sizes);

} // extern "C"

} // namespace insum::sim

#endif // INSUM_LIB_SIMULATOR_SUPPORT_H
