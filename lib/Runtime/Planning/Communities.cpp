//===- Communities.cpp - An order of rows, from steps ---------------------===//

#include "Runner.h"
#include "insum/Runtime/Device.h"
#include <algorithm>
#include <cmath>

namespace insum {

using namespace steps;

/// Gives the label of each node.
static const int32_t *propagate(Runner &runner, const Graph &graph,
                                int64_t nodes, bool floods) {
  // A label of this many rows still fits in L2 at the usual widths.
  constexpr int64_t kMostMembers = 1 << 14;
  auto *memory = runner.allocate<int32_t>(4 * nodes);
  Vote vote{graph};
  vote.most = int32_t(std::min(kMostMembers, nodes / 8));
  vote.floods = floods;
  for (; vote.round < 24; ++vote.round) {
    vote.newLabels = memory + vote.round % 2 * 2 * nodes;
    vote.newSizes = vote.newLabels + nodes;
    runner.clear(vote.newSizes, nodes);
    runner.run(nodes, vote);
    vote.labels = vote.newLabels;
    vote.sizes = vote.newSizes;
  }
  return vote.labels;
}

/// Whether the new order brings the ends of the edges much closer.
static bool isBetter(const std::vector<SampledEdge> &edges) {
  // No cache is so small as to tell shorter distances apart.
  auto weigh = [](int32_t distance) { return std::log2(4096.0 + distance); };
  double change = 0;
  for (const SampledEdge &edge : edges)
    change += weigh(edge.ordered) - weigh(edge.given);
  return change <= -0.25 * double(edges.size());
}

Awaited<Communities> Communities::start(const Pattern &pattern,
                                        const Census &census) {
  constexpr int64_t kSamples = 1024;
  static_assert(kSamples * sizeof(SampledEdge) <= Reading::kMostBytes);
  int64_t nodes = pattern.shape[0], entries = pattern.getNumEntries();
  Runner runner(pattern.coords.device);
  runner.use(pattern.coords);
  auto *starts = runner.allocate<int64_t>(nodes + 1);
  Graph graph{
      getKeys(pattern, 0, sortEntries(runner, pattern, census.sorted, 0)),
      getKeys(pattern, 1, nullptr).keys, starts};
  runner.run(nodes + 1, FindStarts{graph.sorted, starts});
  bool isMesh = census.statistics.longest[0] < 2 * int64_t(Vote::kVoters);
  const int32_t *labels = propagate(runner, graph, nodes, isMesh);

  Array order = runner.keep({{DType::I32, {nodes}}})[0];
  runner.use(order);
  auto *places = runner.allocate<int32_t>(nodes);
  runner.run(nodes, InvertOrder{
                        runner.sort({{labels, std::max<int64_t>(1, nodes - 1)}},
                                    nodes),
                        order.as<int32_t>(), places});
  auto *sampled = runner.allocate<SampledEdge>(kSamples);
  runner.run(kSamples, SampleEdges{graph, kSamples, places, sampled});
  auto interpret = [=](const void *bytes) {
    const auto *found = static_cast<const SampledEdge *>(bytes);
    Communities result;
    result.nodes = nodes;
    result.entries = entries;
    result.edges =
        std::make_shared<std::vector<SampledEdge>>(found, found + kSamples);
    if (isBetter(*result.edges))
      result.order = order;
    return result;
  };
  return {runner.startReading(sampled, kSamples), interpret};
}

Communities::Reuse Communities::estimate(int64_t capacity) const {
  double cold = 0, before = 0, after = 0;
  for (const SampledEdge &edge : *edges) {
    // A hub's row stays in the cache in any order.
    if (edge.degree * capacity >= entries)
      continue;
    ++cold;
    before += edge.given > capacity / 2;
    after += (order ? edge.ordered : edge.given) > capacity / 2;
  }
  double unavoidable = 2.0 * double(nodes * edges->size()) / double(entries);
  return {(before - after) / (before + unavoidable),
          (cold - after) / double(edges->size())};
}

} // namespace insum
