//===- ControlInstructions.cpp - Registers, barriers, loops and traps -----===//

#include "Block.h"

using namespace insum;
using namespace insum::sim;

uint32_t sim::insumSimReadRegister(SpecialRegister which) {
  return Block::execute([&](Block &block) -> uint32_t {
    switch (which) {
    case SpecialRegister::Thread:
      return block.lane().thread;
    case SpecialRegister::Threads:
      return block.launch.threads;
    case SpecialRegister::Block:
      return block.index;
    case SpecialRegister::Blocks:
      return block.launch.blocks;
    case SpecialRegister::Lane:
      return block.lane().indexInWarp();
    }
    fail("unknown special register ", uint32_t(which));
  });
}

void sim::insumSimBarrier(Site site) {
  Block::execute(
      [&](Block &block) { block.waitAtBarrier(block.launch.threads, site); });
}

void sim::insumSimPartialBarrier(uint32_t threads, Site site) {
  Block::execute([&](Block &block) {
    if (threads % warpSize != 0 || threads > uint32_t(block.launch.threads) ||
        uint32_t(block.lane().thread) >= threads)
      fault(block.origin(site), "a barrier of ", threads,
            " threads is modelled only for the first whole warps of a block");
    block.waitAtBarrier(int(threads), site);
  });
}

void sim::insumSimLoop(Site header, Site site) {
  Block::execute([&](Block &block) { block.waitAtLoop(header, site); });
}

void sim::insumSimFaultIf(uint32_t condition, const char *message, Site site) {
  if (condition)
    Block::execute([&](Block &block) { fault(block.origin(site), message); });
}

void sim::insumSimAssertFail(const char *message, Site site) {
  Block::execute([&](Block &block) {
    fault(block.origin(site), "assertion failed: ", message);
  });
}
