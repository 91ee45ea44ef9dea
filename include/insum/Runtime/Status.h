//===- Status.h - Bad index values, from a kernel to its caller -----------===//

#ifndef INSUM_RUNTIME_STATUS_H
#define INSUM_RUNTIME_STATUS_H

#include "insum/Support/Array.h"
#include <functional>
#include <map>

namespace insum {

/// A name, and the bits that each coordinate but the first takes in a status
/// word. Tensors of similar shapes share one.
using IndexTensor = std::pair<std::string, Shape>;
IndexTensor describeIndexTensor(std::string name, Shape shape);
/// By the argument of the host function that each is.
using IndexTensors = std::map<int, IndexTensor>;

/// In place of an argument, for the arrays of a sparse tensor.
constexpr int kPatternTag = 253;
/// How many times the host has heard of a flaw in those.
int64_t countPatternFlaws();

/// Throws the error that a status word other than 0 stands for. `find` gives an
/// index tensor by its name, if the host can still read that.
[[noreturn]] void
raiseStatus(uint64_t status, const IndexTensors &tensors,
            const std::function<Array(const std::string &)> &find = nullptr);

/// A status word that GPUs can write and the host can poll, for good.
uint64_t *getGpuStatus(const IndexTensors &tensors);
/// Throws, once, if a kernel has written one of those. Only then does it wait.
void pollGpuStatus();

} // namespace insum

#endif // INSUM_RUNTIME_STATUS_H
