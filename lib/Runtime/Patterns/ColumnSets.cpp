//===- ColumnSets.cpp - Unions of rows of columns -------------------------===//
//
// Most rows are short, so the time goes to branches that a processor cannot
// guess. These loops write first, and then decide whether to step on.
//
//===----------------------------------------------------------------------===//

#include "ColumnSets.h"
#include "Runtime/Launch/ThreadPool.h"
#include <algorithm>
#include <cstring>
#include <utility>

namespace insum {

/// So few numbers are sorted by counting the smaller ones, this many at a time.
static constexpr int64_t kMostRanked = 32, kRankedAtOnce = 8;
static constexpr int64_t kSetsAhead = 8;
/// Making words costs about as much as visiting each column this often.
static constexpr int64_t kVisitsThatPay = 4;

namespace {
struct Word {
  int32_t number;
  uint32_t bits;
};
} // namespace

static Word toWord(Word word) { return word; }
static Word toWord(uint32_t column) {
  return {int32_t(column / 32), 1u << column % 32};
}

ColumnSets::ColumnSets(const Array &starts, const Array &columns,
                       int64_t visits)
    : starts(starts), columns(columns) {
  if (visits <= kVisitsThatPay * columns.shape[0])
    return;
  words = Array::allocate(DType::I32, {columns.shape[0], 2});
  spans = Array::allocate(DType::I32, {starts.shape[0] - 1, 2});
  const int64_t *ends = starts.as<int64_t>() + 1;
  // A piece of the sets has no more words than columns, so it starts where
  // those do.
  forEachPiece(
      spans.shape[0], columns.shape[0], [&](int64_t first, int64_t last) {
        Word *all = words.as<Word>();
        const auto *given = columns.as<uint32_t>();
        int32_t next = ends[first - 1];
        for (int64_t set = first; set < last; ++set) {
          spans.as<int32_t>()[2 * set] = next;
          Word word = {-1, 0};
          for (int64_t entry = ends[set - 1]; entry < ends[set]; ++entry) {
            Word own = toWord(given[entry]);
            bool same = own.number == word.number;
            word = {own.number, (word.bits & -uint32_t(same)) | own.bits};
            next += !same;
            all[next - 1] = word;
          }
          spans.as<int32_t>()[2 * set + 1] = next;
        }
      });
}

ColumnUnion::ColumnUnion(const ColumnSets &sets, int64_t width)
    : sets(sets), bits(width / 32 + 1), numbers(bits.size() + kRankedAtOnce),
      marks(bits.size() / 64 + 1) {}

/// The sets are words, with two `ends` each, or columns, where each set ends at
/// the start of the next.
template <typename End, typename Element>
void ColumnUnion::addFrom(const End *ends, const Element *elements,
                          const int32_t *first, const int32_t *last,
                          const int32_t *end) {
  constexpr int64_t stride = std::is_same_v<Element, Word> ? 2 : 1;
  uint32_t *all = bits.data();
  int32_t *next = numbers.data() + count;
  for (; first != last; ++first) {
    // Finding a set takes two loads from anywhere, one after the other.
    if (end - first > 2 * kSetsAhead) {
      __builtin_prefetch(ends + stride * first[2 * kSetsAhead]);
      __builtin_prefetch(elements + ends[stride * first[kSetsAhead]]);
    }
    const End *own = ends + stride * *first;
    for (int64_t at = own[0], stop = own[1]; at < stop; ++at) {
      Word word = toWord(elements[at]);
      uint32_t before = all[word.number];
      all[word.number] = before | word.bits;
      *next = word.number;
      next += before == 0;
    }
  }
  count = next - numbers.data();
}

void ColumnUnion::add(const int32_t *first, const int32_t *last,
                      const int32_t *end) {
  if (sets.words.data)
    addFrom(sets.spans.as<int32_t>(), sets.words.as<Word>(), first, last, end);
  else
    addFrom(sets.starts.as<int64_t>(), sets.columns.as<uint32_t>(), first, last,
            end);
}

void ColumnUnion::clear() {
  for (int64_t at = 0, end = std::exchange(count, 0); at < end; ++at)
    bits[numbers[at]] = 0;
}

int64_t ColumnUnion::takeCount() {
  int64_t columns = 0;
  for (int64_t at = 0, end = std::exchange(count, 0); at < end; ++at)
    columns += __builtin_popcount(std::exchange(bits[numbers[at]], 0));
  return columns;
}

/// Reads `kRankedAtOnce` places beyond the numbers, and may change them.
static void sortByRank(int32_t *numbers, int64_t count) {
  int32_t sorted[kMostRanked + 1];
  std::fill_n(numbers + count, kRankedAtOnce, INT32_MAX);
  using Lanes = int32_t __attribute__((vector_size(4 * kRankedAtOnce)));
  for (int64_t first = 0; first < count; first += kRankedAtOnce) {
    Lanes own, ranks = {};
    std::memcpy(&own, numbers + first, sizeof(own));
    for (int64_t other = 0; other < count; ++other)
      ranks -= numbers[other] < own;
    for (int lane = 0; lane < kRankedAtOnce; ++lane)
      sorted[ranks[lane]] = own[lane];
  }
  std::copy_n(sorted, count, numbers);
}

void ColumnUnion::sortWords() {
  int32_t *next = numbers.data(), *end = next + count;
  if (count <= kMostRanked)
    return sortByRank(next, count);
  // Scanning the marks of a very wide row would cost more than comparing.
  if (marks.size() > 32 * count)
    return std::sort(next, end);
  for (const int32_t *number = next; number != end; ++number)
    marks[uint32_t(*number) / 64] |= uint64_t(1) << uint32_t(*number) % 64;
  for (int64_t top = 0; next != end; ++top)
    for (uint64_t rest = std::exchange(marks[top], 0); rest; rest &= rest - 1)
      *next++ = 64 * top + __builtin_ctzll(rest);
}

int64_t ColumnUnion::take(int32_t *columns) {
  sortWords();
  int32_t *next = columns;
  for (int64_t at = 0, end = std::exchange(count, 0); at < end; ++at) {
    uint32_t first = 32 * numbers[at],
             rest = std::exchange(bits[numbers[at]], 0);
    do {
      for (int step = 0; step < 4; ++step) {
        *next = first + __builtin_ctz(rest | 1u << 31);
        next += rest != 0;
        rest &= rest - 1;
      }
    } while (rest);
  }
  return next - columns;
}

} // namespace insum
