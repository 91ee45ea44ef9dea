//===- Constant.cpp - An operand that is known when compiling -------------===//

#include "insum/Runtime/Constant.h"
#include "insum/Runtime/Cuda.h"
#include "insum/Support/BriefLock.h"
#include <atomic>

namespace insum {

static std::atomic<int64_t> nextSerial = 1;

Constant::Constant(Array values)
    : values(std::move(values)), serial(nextSerial++) {}

const Array &Constant::getOn(int device) const {
  if (device == values.device)
    return values;
  auto lock = lockBriefly();
  if (auto found = copies.find(device); found != copies.end())
    return found->second;
  lock.unlock();
  Array copy = cuda::transfer(device, values);
  auto again = lockBriefly();
  return copies.try_emplace(device, copy).first->second;
}

} // namespace insum
