//===- Derivations.cpp - The routines that make patterns ------------------===//

#include "Derivations.h"
#include "insum/Runtime/Patterns.h"
#include "insum/Support/Error.h"
#include "insum/Support/LongSums.h"

namespace insum {

using Derived = std::shared_ptr<const Derivation>;

void requireEqualLengths(const Shape &left, const Shape &right) {
  if (left != right)
    fail("expected sparse axes that share their indices to have the same "
         "lengths, found ",
         formatShape(left), " and ", formatShape(right));
}

static Datum getArray(const Derived &derived, size_t number, const Site &site) {
  return Datum::of(derived->arrays[number].getOn(site.device), derived);
}

static Shape getNumbers(const Data &operands, size_t first) {
  Shape numbers;
  for (size_t at = first; at < operands.size(); ++at) {
    if (operands[at].number < 0)
      fail("expected a length that is not negative, found ",
           operands[at].number);
    numbers.push_back(operands[at].number);
  }
  return numbers;
}

static Shape getLengths(const SharedPattern &pattern, const Shape &modes) {
  Shape lengths;
  for (int64_t mode : modes)
    lengths.push_back(pattern.shape[mode]);
  return lengths;
}

Data computeCoordinates(const Shape &parameters, const Data &operands,
                        const Site &site) {
  const auto &pattern = operands[0].pattern;
  if (auto own =
          pattern->findCoordinates(parameters[0], site.device, site.queue))
    return {Datum::of(*own)};
  Derived listed = SharedPattern::derive(
      {pattern}, makeKey(kCoordinates, parameters), [&](Derivation &result) {
        result.arrays.emplace_back(
            viewMode(pattern->getOnHost(), parameters[0]));
      });
  return {getArray(listed, 0, site)};
}

static Data keepSelection(const Patterns &sources, Shape key, const Site &site,
                          const std::function<Selection()> &find) {
  Derived kept =
      SharedPattern::derive(sources, std::move(key), [&](Derivation &result) {
        Selection found = find();
        result.setPattern(found.pattern, {});
        result.arrays.emplace_back(
            found.sources ? *found.sources
                          : countUpTo(found.pattern.getNumEntries()));
      });
  return {Datum::of(kept->pattern, kept), getArray(kept, 0, site)};
}

Data computeSelect(const Shape &parameters, const Data &operands,
                   const Site &site) {
  const auto &pattern = operands[0].pattern;
  Shape shape = getNumbers(operands, 1), key = makeKey(kSelect, parameters);
  key.insert(key.end(), shape.begin(), shape.end());
  return keepSelection({pattern}, key, site, [&] {
    std::vector<Affine> modes = decodeAffines(parameters);
    for (size_t mode = 0; mode < modes.size(); ++mode)
      if (auto range = modes[mode].getRange(shape);
          range && (range->first < 0 || range->second >= pattern->shape[mode]))
        fail("expected the subscript of sparse axis ", mode,
             " to stay within its length, ", pattern->shape[mode]);
    return select(pattern->getOnHost(), modes, shape);
  });
}

Data computeMatch(const Shape &parameters, const Data &operands,
                  const Site &site) {
  const auto &pattern = operands[0].pattern, &table = operands[1].pattern;
  return keepSelection(
      {pattern, table}, makeKey(kMatch, parameters), site, [&] {
        // A table for no modes has one of length 1.
        requireEqualLengths(
            parameters.empty() ? Shape{1} : getLengths(*pattern, parameters),
            table->shape);
        return match({pattern->getOnHost(), parameters}, table->getOnHost());
      });
}

Data computeRepeat(const Data &operands) {
  const auto &pattern = operands[0].pattern;
  Shape lengths = getNumbers(operands, 1);
  Derived expanded = SharedPattern::derive(
      {pattern}, makeKey(kRepeat, lengths), [&](Derivation &result) {
        result.setPattern(expand(pattern->getOnHost(), lengths), {});
      });
  return {Datum::of(expanded->pattern, expanded)};
}

/// `modes` has as many for each source. The derivation has the positions of
/// each one's entries, and as numbers, whether those all differ.
static Derived deriveUnion(const Patterns &sources, const Shape &modes) {
  Derived united = SharedPattern::derive(
      sources, makeKey(kUnite, modes), [&](Derivation &result) {
        std::vector<Projection> parts;
        size_t each = modes.size() / sources.size();
        for (const auto &source : sources) {
          auto first = modes.begin() + each * parts.size();
          parts.push_back({source->getOnHost(), {first, first + each}});
          requireEqualLengths(parts[0].getShape(), parts.back().getShape());
        }
        Union found = unite(parts);
        result.setPattern(found.pattern, sources);
        for (const Array &positions : found.positions)
          result.arrays.emplace_back(positions);
        result.numbers.assign(found.distinct.begin(), found.distinct.end());
      });
  united->getPattern(sources)->setCanonical();
  return united;
}

static Patterns getPatterns(const Data &operands) {
  Patterns patterns;
  for (const Datum &operand : operands)
    patterns.push_back(operand.pattern);
  return patterns;
}

Data computeUnion(const Shape &parameters, const Data &operands) {
  Patterns sources = getPatterns(operands);
  Derived united = deriveUnion(sources, parameters);
  return {Datum::of(united->getPattern(sources), united)};
}

bool areDistinctInUnion(const Shape &modes, const Data &operands,
                        size_t source) {
  return deriveUnion(getPatterns(operands), modes)->numbers[source];
}

/// The parameters are the source and the modes.
Data computePositions(const Shape &parameters, const Data &operands,
                      const Site &site) {
  Derived united = deriveUnion(getPatterns(operands),
                               {parameters.begin() + 1, parameters.end()});
  if (!united->numbers[parameters[0]])
    fail("this code was compiled for a sparse tensor whose entries do not "
         "coincide");
  return {getArray(united, parameters[0], site)};
}

Data computeSort(const Shape &parameters, const Data &operands,
                 const Site &site) {
  Patterns sources = {operands[0].pattern};
  Derived united = deriveUnion(sources, parameters);
  if (!united->numbers[0])
    fail("expected a pattern without duplicates to sort");
  const Constant &forward = united->arrays[0];
  Derived backward = SharedPattern::derive(
      sources, {kInvert, forward.serial}, [&](Derivation &result) {
        result.arrays.emplace_back(invert(forward.values));
      });
  return {Datum::of(united->getPattern(sources), united),
          getArray(backward, 0, site)};
}

/// The parameters are the source, the number of kept modes, those, and the
/// modes of the union.
Data computeLabel(const Shape &parameters, const Data &operands) {
  Patterns sources = getPatterns(operands);
  Derived labelled = SharedPattern::derive(
      sources, makeKey(kLabel, parameters), [&](Derivation &result) {
        auto kept = parameters.begin() + 2, modes = kept + parameters[1];
        Derived united = deriveUnion(sources, {modes, parameters.end()});
        result.setPattern(
            label(united->arrays[parameters[0]].values,
                  united->getPattern(sources)->getNumEntries(),
                  {sources[parameters[0]]->getOnHost(), {kept, modes}}),
            {});
      });
  return {Datum::of(labelled->pattern, labelled)};
}

Data computeNumber(const Shape &parameters, const Data &operands) {
  const auto &pattern = operands[0].pattern;
  Derived numbered = SharedPattern::derive(
      {pattern}, makeKey(kNumber, parameters), [&](Derivation &result) {
        int64_t entries = pattern->getNumEntries();
        result.setPattern(label(countUpTo(entries), entries,
                                {pattern->getOnHost(), parameters}),
                          {});
      });
  return {Datum::of(numbered->pattern, numbered)};
}

Data computeCover(const Shape &parameters, const Data &operands,
                  const Site &site) {
  const auto &pattern = operands[0].pattern;
  Shape block(parameters.begin() + 1, parameters.end());
  bool cameSo = pattern->blocks && pattern->block == block;
  if (!parameters[0] && !cameSo)
    fail("this code was compiled for a sparse tensor that came as blocks of ",
         formatShape(block));
  if (!parameters[0])
    return {Datum::of(pattern->blocks)};
  Derived tiling = !cameSo
                       ? pattern->getTiling(block)
                       : SharedPattern::derive(
                             {pattern}, {kCounted}, [&](Derivation &result) {
                               result.arrays.emplace_back(
                                   countUpTo(pattern->getNumEntries()));
                             });
  return {Datum::of(cameSo ? pattern->blocks : tiling->pattern, tiling),
          getArray(tiling, 0, site)};
}

Data computeSplit(const Format &format, const Data &operands) {
  const auto &whole = operands[0].pattern;
  auto [blocks, rest, parts] = whole->getParts(format.block, format.fill);
  if (!parts.empty())
    return {Datum::of(parts[0]), Datum::of(parts[1])};
  Derived none =
      SharedPattern::derive({whole}, {kWhole}, [&](Derivation &result) {
        result.pattern = std::make_shared<SharedPattern>(
            Part{allocatePattern(whole->shape, 0), countUpTo(0)},
            whole->getNumEntries());
      });
  Data results = {Datum::of(whole), Datum::of(none->pattern, none)};
  if (rest > 0)
    std::swap(results[0], results[1]);
  return results;
}

static bool isCanonical(const std::shared_ptr<SharedPattern> &pattern) {
  if (!pattern->isCanonical() &&
      SharedPattern::derive({pattern}, {kCanonical}, [&](Derivation &result) {
        result.numbers = {
            project(pattern->getOnHost(), 0, pattern->getNumModes())
                .isCanonical()};
      })->numbers[0])
    pattern->setCanonical();
  return pattern->isCanonical();
}

/// The cheaper bounds come first, as a GPU must be waited for to count a row.
static bool isShort(SharedPattern &pattern, const Shape &rows) {
  double terms = 1;
  for (int64_t mode = 0; mode < pattern.getNumModes(); ++mode)
    if (!std::count(rows.begin(), rows.end(), mode))
      terms *= pattern.shape[mode];
  return std::min<double>(terms, pattern.getNumEntries()) <= kMostCollisions ||
         std::any_of(rows.begin(), rows.end(), [&](int64_t mode) {
           return pattern.getStatistics({}).longest[mode] <= kMostCollisions;
         });
}

bool hasProperty(Property property, const Shape &modes, const Data &operands) {
  const auto &pattern = operands[0].pattern;
  if (property == Property::Canonical)
    return isCanonical(pattern);
  if (property == Property::Short)
    return isShort(*pattern, modes);
  if (property == Property::Same) {
    const auto &other = operands[1].pattern;
    return pattern == other ||
           SharedPattern::derive(
               {pattern, other}, {kSame},
               [&](Derivation &result) {
                 result.numbers = {
                     haveSameEntries(pattern->getOnHost(), other->getOnHost())};
               })
               ->numbers[0];
  }
  if (pattern->blocks && property == Property::Distinct &&
      int64_t(modes.size()) == pattern->getNumModes())
    return hasProperty(property, modes, {Datum::of(pattern->blocks)});
  bool keepsAll =
      int64_t(modes.size()) == pattern->getNumModes() && isCanonical(pattern);
  if (property == Property::Distinct)
    return keepsAll || deriveUnion({pattern}, modes)->numbers[0];
  double cells = 1;
  for (int64_t length : getLengths(*pattern, modes))
    cells *= length;
  if (keepsAll || cells > pattern->getNumEntries())
    return cells == pattern->getNumEntries();
  return cells ==
         deriveUnion({pattern}, modes)->getPattern({pattern})->getNumEntries();
}

} // namespace insum
