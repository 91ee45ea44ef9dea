//===- Format.cpp - The text of a sparse format ---------------------------===//

#include "insum/Runtime/Plan.h"
#include "insum/Support/Error.h"
#include <charconv>
#include <set>
#include <tuple>

namespace insum {

static constexpr int64_t kMaxSize = 4096;
static constexpr int64_t kMaxCount = INT32_MAX;

template <typename... Parts>
[[noreturn]] static void refuse(std::string_view text, const Parts &...parts) {
  fail("bad format '", text, "': ", parts...,
       "; a format is auto, coo, group:N or block:NxN, then any of ,group:N "
       ",mode:N ,run:N ,split:N ,panel:N ,bits:32 ,bits:64 ,complete and "
       ",ordered");
}

static std::vector<std::string_view> splitAt(std::string_view text,
                                             char separator) {
  std::vector<std::string_view> parts;
  for (size_t end; (end = text.find(separator)) != std::string_view::npos;) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.push_back(text);
  return parts;
}

/// Reads `digits`, the part of `text` that gives `what`.
static int64_t parseInteger(std::string_view text, std::string_view what,
                            std::string_view digits, int64_t low,
                            int64_t high) {
  int64_t value = 0;
  const char *first = digits.data(), *last = first + digits.size();
  auto [end, error] = std::from_chars(first, last, value);
  if (error != std::errc() || end != last || value < low || value > high)
    refuse(text, what, " must be an integer from ", low, " to ", high,
           ", not '", digits, "'");
  return value;
}

Format Format::parse(std::string_view text) {
  Format format;
  std::set<std::string_view> seen;
  for (std::string_view part : splitAt(text, ',')) {
    bool isFirst = seen.empty();
    std::string_view key = part.substr(0, part.find(':'));
    std::string_view value = part.substr(std::min(key.size() + 1, part.size()));
    if (!seen.insert(part == "coo" ? "group" : key).second)
      refuse(text, key, " is given twice");

    if (key == "group") {
      format.group = parseInteger(text, "a group size", value, 1, kMaxSize);
    } else if (isFirst) {
      if (key == "block")
        for (std::string_view size : splitAt(value, 'x'))
          format.block.push_back(
              parseInteger(text, "a block size", size, 1, kMaxSize));
      else if (part == "coo")
        format.group = 1;
      else if (part != "auto")
        refuse(text, "it cannot start with '", part, "'");
    } else if (key == "mode") {
      format.mode = parseInteger(text, key, value, 0, kMaxCount);
    } else if (key == "run") {
      format.run = parseInteger(text, key, value, 0, kMaxCount);
    } else if (key == "split") {
      format.split = parseInteger(text, key, value, 0, kMaxCount);
    } else if (key == "panel" && format.block.size() > 1) {
      format.panel = parseInteger(text, key, value, 1, 32);
    } else if (part == "bits:32" || part == "bits:64") {
      format.bits = value == "32" ? 32 : 64;
    } else if (part == "complete") {
      format.complete = true;
    } else if (part == "ordered") {
      format.ordered = true;
    } else {
      refuse(text, "'", part, "' is not an option");
    }
  }
  return format;
}

std::string Format::str(bool brief) const {
  std::string text;
  if (!block.empty())
    text =
        "block:" + formatShape(block) + (group ? concat(",group:", group) : "");
  else
    text = group == 0 ? "auto" : group == 1 ? "coo" : concat("group:", group);
  if (brief)
    return text;
  if (mode >= 0)
    text += concat(",mode:", mode);
  if (run)
    text += concat(",run:", run);
  if (split)
    text += concat(",split:", split);
  if (panel > 1)
    text += concat(",panel:", panel);
  if (bits != 32)
    text += concat(",bits:", bits);
  if (complete)
    text += ",complete";
  if (ordered)
    text += ",ordered";
  return text;
}

bool Format::operator==(const Format &other) const {
  return std::tie(block, group, mode, bits, complete, run, split, ordered,
                  panel) == std::tie(other.block, other.group, other.mode,
                                     other.bits, other.complete, other.run,
                                     other.split, other.ordered, other.panel);
}

} // namespace insum
