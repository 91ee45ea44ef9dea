//===- Code.h - An object file, linked into this process ------------------===//

#ifndef INSUM_LIB_DRIVER_CODE_H
#define INSUM_LIB_DRIVER_CODE_H

#include "insum/Runtime/Uses.h"
#include "insum/Support/Array.h"

namespace insum {

struct Entry;

class Code : public std::enable_shared_from_this<Code> {
public:
  explicit Code(const std::string &object);
  ~Code();
  /// The entry point of a public function. A shared pointer must own the code.
  Entry find(const std::string &function) const;

private:
  friend class Arguments;
  struct State;
  std::unique_ptr<State> state;
};

/// A host function, which keeps its code alive.
struct Entry {
  std::shared_ptr<const Code> code;
  void (*address)(void **);
};

/// The lowered arguments of a host function, all 64 bits wide. The arrays and
/// the code stay for as long as the work that is enqueued on `stream` needs
/// them.
class Arguments {
public:
  Arguments(int device, void *stream) : uses(device, stream) {
    words.reserve(64);
  }
  void add(int64_t word) { words.push_back(word); }
  /// Appends a memref's descriptor.
  void add(const Array &array);
  void resize(size_t count) { words.resize(count); }
  size_t size() const { return words.size(); }

  /// Gives the function's result, if it has one, and throws if a launch failed.
  int64_t call(const Entry &entry);

private:
  std::vector<int64_t> words;
  cuda::Uses uses;
};

} // namespace insum

#endif // INSUM_LIB_DRIVER_CODE_H
