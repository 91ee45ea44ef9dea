//===- Wrap.cpp - Between the C API's types and ours ----------------------===//

#include "Wrap.h"
#include "insum/Support/Error.h"

namespace insum {

static thread_local std::string lastError;

void setLastError(const char *message) { lastError = message; }

Array unwrap(const InsumArray &array, std::string_view what) {
  if (array.rank < 0 || array.rank > INSUM_MAX_RANK)
    fail("'", what, "' has ", array.rank, " axes, and the limit is ",
         INSUM_MAX_RANK);
  if (unsigned(array.dtype) > InsumBool || array.device < INSUM_HOST ||
      (array.rank > 0 && !array.shape))
    fail("'", what, "' has no valid type, device or shape");
  Array result{static_cast<char *>(array.data), DType(array.dtype),
               Shape(array.shape, array.shape + array.rank)};
  for (int64_t length : result.shape)
    if (length < 0)
      fail("'", what, "' has the negative length ", length);
  if (!array.data && result.getNumElements() > 0)
    fail("'", what, "' has elements but no memory");
  result.strides = array.strides
                       ? Shape(array.strides, array.strides + array.rank)
                       : getRowMajorStrides(result.shape);
  result.device = array.device;
  return result;
}

InsumArray wrap(const Array &array) {
  return {array.data,
          array.shape.data(),
          array.strides.data(),
          static_cast<int32_t>(array.getRank()),
          InsumDType(array.dtype),
          array.device};
}

} // namespace insum

const char *insumGetLastError() { return insum::lastError.c_str(); }

void insumSetInterruptCheck(int (*check)()) { insum::setInterruptCheck(check); }
