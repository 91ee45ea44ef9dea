//===- CommunitySteps.h - Label propagation over a graph ------------------===//

#ifndef INSUM_LIB_RUNTIME_PLANNING_COMMUNITYSTEPS_H
#define INSUM_LIB_RUNTIME_PLANNING_COMMUNITYSTEPS_H

#include "PatternSteps.h"

namespace insum::steps {

/// A square matrix, whose rows are nodes.
struct Graph {
  int32_t getNeighbour(int64_t at) const { return others[sorted.getEntry(at)]; }

  Keys sorted;
  const int32_t *others;
  const int64_t *starts;
};

/// For each node: one round, in which it takes the label that most of some
/// neighbours have. A label is a node's number, which it has at first.
struct Vote : Graph {
  static constexpr int kVoters = 16;

  static uint32_t scramble(uint32_t value) {
    value *= 0x9e3779b9;
    return (value ^ value >> 15) * 0x85ebca6b;
  }
  int32_t getLabel(int32_t node) const { return labels ? labels[node] : node; }

  void operator()(int64_t node) const {
    int64_t first = starts[node];
    auto degree = uint32_t(starts[node + 1] - first);
    uint32_t from = degree < kVoters
                        ? 0
                        : scramble(uint32_t(node) + scramble(round)) %
                              (degree - kVoters + 2);
    // The last vote is its own.
    int32_t votes[kVoters];
    for (uint32_t at = 0; at < kVoters; ++at)
      votes[at] = at == kVoters - 1 ? getLabel(int32_t(node))
                  : at < degree     ? getLabel(getNeighbour(first + from + at))
                                    : -1;
    int32_t best = votes[kVoters - 1];
    uint64_t highest = 0;
#pragma GCC unroll 16
    for (int32_t label : votes) {
      uint64_t count = 0;
      for (int32_t other : votes)
        count += other == label;
      uint64_t rank = (floods ? 1 : count) << 32 | scramble(label);
      if (label >= 0 && rank > highest &&
          (!labels || label == votes[kVoters - 1] || sizes[label] < most)) {
        best = label;
        highest = rank;
      }
    }
    newLabels[node] = best;
    takeTicket(newSizes[best], best);
  }

  const int32_t *labels, *sizes;
  int32_t *newLabels, *newSizes;
  /// A label that has `most` nodes gains no more.
  int32_t round, most;
  /// Whether one vote is as good as many. In a mesh, majorities soon freeze.
  bool floods;
};

/// For each place in an order.
struct InvertOrder {
  void operator()(int64_t place) const {
    kept[place] = order[place];
    places[order[place]] = int32_t(place);
  }

  const int32_t *order;
  int32_t *kept, *places;
};

struct SampledEdge {
  /// How far apart its ends are, as they are numbered and in the new order.
  int32_t given, ordered;
  /// Of the node that it gathers.
  int32_t degree;
};

/// For each of `count` edges.
struct SampleEdges : Graph {
  void operator()(int64_t number) const {
    int64_t at = sorted.count * number / count;
    int32_t node = sorted.get(at), other = getNeighbour(at);
    edges[number] = {__builtin_abs(node - other),
                     __builtin_abs(places[node] - places[other]),
                     int32_t(starts[other + 1] - starts[other])};
  }

  int64_t count;
  const int32_t *places;
  SampledEdge *edges;
};

} // namespace insum::steps

#endif // INSUM_LIB_RUNTIME_PLANNING_COMMUNITYSTEPS_H
