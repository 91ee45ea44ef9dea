//===- MockDriver.h - Controlling a stand-in for the CUDA driver ----------===//
//
// Its memory is the host's, and its kernels compute nothing unless a test does
// that for them. It keeps account of what each launch refers to, and notes
// whatever a real driver would punish.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_TEST_RUNTIME_MOCKDRIVER_H
#define INSUM_TEST_RUNTIME_MOCKDRIVER_H

#include <cstddef>
#include <string>
#include <vector>

namespace mock {

/// All are H100s, and each but the first is for one test.
enum Device { kOrdinary, kWithoutPools, kCurrent, kNeverOpened, kOldDriver };

constexpr size_t kMemoryBytes = 256 << 20;

void *createStream();
void destroyStream(void *stream);
/// Until `finish`, no work on the stream ends. Null is the default stream.
void stall(void *stream);
void finish(void *stream);
/// On a slow GPU, work ends only once it is waited for, or at `catchUp`.
void setSlow(bool isSlow);
void catchUp();
/// Every wait for a stream, and those for an event that had not passed.
int countWaits();

/// Does what a kernel would, and gives the bytes of its first argument, any
/// word of which may be an address.
using Emulator = size_t (*)(const std::string &kernel, void **arguments);
void setEmulator(Emulator emulator);

void beginCapture(void *stream);
void *endCapture(void *stream);
void destroyGraph(void *graph);
int countUserObjects(void *graph);

/// A caller's allocator, which orders reuse with the stream `context`.
void *allocate(void *context, size_t bytes, int device, void **owner);
/// The same, but what it gives during a capture lasts as long as the graph.
void *allocateForGraphs(void *context, size_t bytes, int device, void **owner);
void release(void *owner);

/// Makes a GPU current on this thread, or none if it is negative.
void setCurrent(int device);
void setVersion(int version);
bool isOpen(int device);
int countAllocations();
/// Of all allocations: their bytes now, and the most since this was last asked.
size_t countBytes();
size_t takePeakBytes();
/// The driver refuses to give out more than this in all. A caller's allocator
/// has set its own aside.
void setDriverBytes(size_t bytes);
size_t countDriverBytes();
int countRefusals();
int countPinned();
int countLibraries();
int countLaunches(int device);
/// Whether `stream` has been told to wait for work that has not ended.
bool followsStalledWork(void *stream);

/// What has been done wrong since the last call.
std::vector<std::string> takeFaults();

} // namespace mock

#endif // INSUM_TEST_RUNTIME_MOCKDRIVER_H
