//===- Progress.h - Signs of life during long work ------------------------===//

#ifndef INSUM_SUPPORT_PROGRESS_H
#define INSUM_SUPPORT_PROGRESS_H

#include <memory>
#include <string>

namespace insum {

/// If it lives for over a second and standard error is a terminal, shows
/// `activity` there with the time taken, and erases that when it ends. Of
/// several that live at once, the newest is shown. Starting one and updating it
/// both call checkInterrupt.
class Progress {
public:
  explicit Progress(std::string activity);
  ~Progress();
  /// Also shows how much is done. Cheap enough for an outer loop.
  void update(double fraction);

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace insum

#endif // INSUM_SUPPORT_PROGRESS_H
