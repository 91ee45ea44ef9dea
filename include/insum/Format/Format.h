//===- Format.h - How a sparse tensor is stored ---------------------------===//

#ifndef INSUM_FORMAT_FORMAT_H
#define INSUM_FORMAT_FORMAT_H

#include "insum/Support/Array.h"

namespace insum {

/// One of the numbers and arrays that a stored tensor consists of. The sparse
/// types of the dialect say what each holds.
enum class Field {
  /// The length of a mode. All the others are arrays.
  Extent,
  GroupCoordinates,
  SlotCoordinates,
  /// With 2:4, the cells of each block that have an entry.
  Bitmap,
  /// With panels, the blocks in each slot.
  PanelBlocks,
  Values,
  Runs,
  Shared,
  Merges,
};

/// The parameters of !insum.group_coo or, with `block`, !insum.block_group_coo.
/// A `group` of 0 and a `mode` of -1 are left for the compiler to choose.
struct Format {
  Shape block;
  int64_t group = 0;
  int64_t mode = -1;
  int64_t bits = 32;
  bool complete = false;
  int64_t run = 0;
  int64_t split = 0;
  bool ordered = false;
  int64_t panel = 1;
  bool twoOfFour = false;
  bool uniform = false;
  int64_t gang = 0;
  Shape wave;

  /// Groups that gather the same rows are put near each other.
  bool reordered = false;
  /// The arrays are as long as any pattern of this size could need.
  bool loose = false;

  // No type has the rest: the compiler makes other operands of them.

  /// The tensor becomes a dense operand.
  bool dense = false;
  /// In that, an entry of +0 is stored as -0, so that +0 is no entry.
  bool holes = false;
  /// If not 0, the entries of blocks that are less full than this percentage,
  /// or that have duplicates, are a tensor of their own.
  int64_t fill = 0;

  /// Reads "auto", "coo", "group:8", "block:32x32", "2:4" or "dense", and then
  /// any other fields, as in ",mode:1,complete".
  static Format parse(std::string_view text);
  /// What `parse` reads back.
  std::string str() const;
  /// The fields that say what is stored, without those that suit one statement.
  Format getStorage() const;
  /// Whether nothing is left for the compiler to choose.
  bool isChosen() const { return group > 0 && mode >= 0; }
  /// Whether workers take the runs in the order of their rows, not the longest
  /// first. Scattered rows that are all too short to split leave no tail.
  bool keepsRowOrder() const {
    return reordered || (run == 1 && split == 0 && block.empty());
  }
  /// Visits what a tensor with this many modes is passed as, in order.
  template <typename Visit>
  void forEachField(int64_t modes, Visit visit) const {
    auto repeat = [&](int64_t count, Field field) {
      while (count-- > 0)
        visit(field);
    };
    if (dense)
      return repeat(1, Field::Values);
    repeat(modes, Field::Extent);
    repeat(1, Field::GroupCoordinates);
    repeat(modes - 1, Field::SlotCoordinates);
    repeat(twoOfFour, Field::Bitmap);
    repeat(panel > 1, Field::PanelBlocks);
    repeat(1, Field::Values);
    repeat(run > 0, Field::Runs);
    repeat(run > 0, Field::Shared);
    repeat(run > 0 && ordered, Field::Merges);
  }
  std::vector<Field> listFields(int64_t modes) const;
  /// The position of the first `field` in that list.
  size_t find(Field field, int64_t modes) const;
  bool operator==(const Format &other) const;
};

} // namespace insum

#endif // INSUM_FORMAT_FORMAT_H
