//===- Neighbours.cpp - The schedules that a search tries next ------------===//

#include "Dialect/Insum/Analysis/Schedules.h"
#include "Draft.h"
#include "insum/Dialect/Insum/Transforms/Passes.h"

namespace mlir::insum {

std::vector<ScheduleAttr> listNeighbours(IndirectEinsumOp op) {
  ScheduleAttr schedule = op.getScheduleAttr();
  Accesses accesses(op);
  std::vector<ScheduleAttr> all;
  auto add = [&](function_ref<void(Draft &)> edit) {
    Draft draft(schedule);
    edit(draft);
    ScheduleAttr found = draft.get();
    if (found && found != schedule && !llvm::is_contained(all, found))
      all.push_back(found);
  };
  for (bool up : {true, false}) {
    auto step = [&](int64_t value) { return up ? 2 * value : (value + 1) / 2; };
    for (unsigned index = 0; index < accesses.getNumIndices(); ++index) {
      int64_t tile = schedule.getTile()[index];
      int64_t lanes = schedule.getLayout().getLanes()[index];
      bool hasRoom = !up || tile < accesses.getEstimate(index);
      if (hasRoom)
        add([&](Draft &draft) { draft.setTile(index, step(tile)); });
      add([&](Draft &draft) { draft.setLanes(index, step(lanes)); });
      if (hasRoom && (lanes > 1 || index == schedule.getLayout().getVector()))
        add([&](Draft &draft) {
          draft.setTile(index, step(tile));
          draft.setLanes(index, step(lanes));
        });
      if ((!op.getRuns() || index > 0) &&
          index != findCopiedIndex(accesses, schedule))
        if (!up || schedule.getRun()[index] < accesses.getEstimate(index))
          add([&](Draft &draft) { draft.run[index] = step(draft.run[index]); });
    }
    add([&](Draft &draft) { draft.width = step(draft.width); });
    if (schedule.getFamily() == Family::Lanes)
      add([&](Draft &draft) { draft.threads = step(draft.threads); });
    if (schedule.getFamily() == Family::Tiles) {
      add([&](Draft &draft) { draft.stages += up ? 1 : -1; });
      add([&](Draft &draft) { draft.stages = step(draft.stages); });
      add([&](Draft &draft) { draft.producers = step(draft.producers); });
      if (op.getRuns())
        add([&](Draft &draft) { draft.band = step(draft.band); });
    }
  }
  add([](Draft &draft) { draft.fetch.clear(); });
  add([](Draft &draft) { draft.persistent = !draft.persistent; });
  return all;
}

} // namespace mlir::insum
