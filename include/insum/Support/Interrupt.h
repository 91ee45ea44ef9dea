//===- Interrupt.h - Stopping long work when the user asks ----------------===//

#ifndef INSUM_SUPPORT_INTERRUPT_H
#define INSUM_SUPPORT_INTERRUPT_H

#include <exception>

namespace insum {

/// It is no Error, so that code which tries another way after a refusal lets it
/// pass.
class Interrupted : public std::exception {
public:
  const char *what() const noexcept override { return "interrupted"; }
};

/// See insumSetInterruptCheck.
void setInterruptCheck(int (*check)());
/// Starts a call that may be interrupted, on this thread.
void allowInterrupts();
/// Whether this thread's call should stop, which it says only once. It takes a
/// few nanoseconds as a rule, but may run the user's code, so no lock may be
/// held.
bool isInterrupted();
/// Throws Interrupted if so.
void checkInterrupt();

} // namespace insum

#endif // INSUM_SUPPORT_INTERRUPT_H
