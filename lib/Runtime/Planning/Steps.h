//===- Steps.h - The list of steps ------------------------------*- C++ -*-===//

#ifndef INSUM_LIB_RUNTIME_PLANNING_STEPS_H
#define INSUM_LIB_RUNTIME_PLANNING_STEPS_H

#include "ArrivalSteps.h"
#include "CommunitySteps.h"
#include "JoinSteps.h"
#include "OutputSteps.h"
#include "SurveySteps.h"
#include "TilingSteps.h"
#include "VoxelSteps.h"

// clang-format off
#define INSUM_STEPS(F)                                                         \
  F(CopyCoordinates) F(Tally) F(Summarize) F(ScanTiles) F(SortDigit)           \
  F(FindStarts) F(CountGroups) F(FillGroups) F(ListRuns) F(CountPairs)         \
  F(FindFirsts) F(UniteShortRows) F(UniteLongRows) F(PickSamples)              \
  F(MarkCells) F(CountCells) F(RankRuns)  F(ExpandPointers)                    \
  F(EnterVoxels) F(FindVoxels) F(WeighVoxels) F(CountList) F(RankList)         \
  F(LayRows) F(PlaceList) F(CutSorted) F(FillSlots) F(MarkBlocks) F(FindCells) \
  F(ExpandBlocks) F(MoveCells) F(Vote) F(InvertOrder) F(SampleEdges)           \
  F(CompareValues) F(BoundVoxels) F(ListOutputs) F(PackMarks)
// clang-format on

#endif // INSUM_LIB_RUNTIME_PLANNING_STEPS_H
