//===- ParseAccesses.cpp - From the text of a tensor and its subscripts ---===//

#include "Parser.h"
#include <charconv>

namespace insum {

using Access = Statement::Access;
using Subscript = Statement::Subscript;

static constexpr size_t kMaxIndices = 32;
static constexpr size_t kMaxLookups = 64;
static constexpr size_t kMaxRank = 16;

Access Parser::parseAccess(Role role, size_t depth) {
  size_t start = offset;
  Symbol &symbol = parseName(role);
  Access access{symbol.position, {}};
  if (consume("[") && !consume("]")) {
    do {
      size_t subscriptStart = offset;
      access.subscripts.push_back(parseSubscript(depth));
      if (access.subscripts.size() > kMaxRank)
        failAt(subscriptStart, "a tensor's rank may be at most ", kMaxRank);
    } while (consume(","));
    if (!consume("]"))
      failExpecting("',' or ']'");
  }
  size_t rank = access.subscripts.size();
  const std::string &name = statement.tensors[access.tensor];
  Use &first = uses.try_emplace(name, Use{start, rank, role != Role::Output})
                   .first->second;
  if (first.rank != rank)
    failAt(start, name, " has ", rank, rank == 1 ? " subscript" : " subscripts",
           " here but ", first.rank, " elsewhere");
  if (role == Role::Output && first.isRead)
    failAt(first.place, name, " is used before the statement that makes it");
  return access;
}

static constexpr const char *kNoLookupInSum =
    "an index tensor cannot take part in a subscript's arithmetic";

Subscript Parser::parseSubscript(size_t depth) {
  if (isAtLookup()) {
    Subscript lookup = parseLookup(depth + 1);
    if (isAtAnyOf("+-*"))
      failAt(offset, kNoLookupInSum);
    return lookup;
  }
  size_t start = offset;
  Statement::Affine affine;
  do
    parseStep(affine, parseSign());
  while (isAtAnyOf("+-"));
  if (affine.steps.empty() && affine.offset < 0)
    failAt(start, "a constant subscript must be a non-negative integer");
  if (affine.steps.empty())
    return {Subscript::Constant, affine.offset};
  // `i+0` stays affine, so that it can stop short of the end of its axis.
  if (previousEnd == start + measureName(text.substr(start)))
    return {Subscript::Index, affine.steps[0].index};
  statement.affines.push_back(std::move(affine));
  return {Subscript::Affine, int64_t(statement.affines.size() - 1)};
}

void Parser::parseStep(Statement::Affine &affine, bool negative) {
  size_t start = offset;
  int64_t index = -1, size = 1;
  if (isAtAnyOf("0123456789")) {
    size = parseInteger();
    if (consume("*"))
      index = parseIndex();
  } else {
    index = parseIndex();
    if (consume("*"))
      size = parseInteger();
  }
  if (negative)
    size = -size;
  if (index < 0) {
    if (__builtin_add_overflow(affine.offset, size, &affine.offset))
      failAt(start, "the subscript is too large for i64");
    return;
  }
  if (size == 0)
    failAt(start, "an index in a subscript cannot be multiplied by 0");
  for (const auto &step : affine.steps)
    if (step.index == index)
      failAt(start, "the subscript has the index ", statement.indices[index],
             " twice");
  affine.steps.push_back({index, size});
}

int64_t Parser::parseIndex() {
  size_t start = offset;
  if (!measureName(getRest()))
    failExpecting("an index, a non-negative integer or an index tensor");
  if (isAtLookup())
    failAt(start, kNoLookupInSum);
  int position = parseName(Role::Index).position;
  if (position >= kMaxIndices &&
      std::set(statement.indices.begin(), statement.indices.end()).size() >
          kMaxIndices)
    failAt(start, "the statement has more than ", kMaxIndices, " indices");
  return position;
}

int64_t Parser::parseInteger() {
  if (!isAtAnyOf("0123456789"))
    failExpecting("an integer to multiply the index by");
  std::string_view rest = getRest();
  int64_t value = 0;
  auto [end, error] =
      std::from_chars(rest.data(), rest.data() + rest.size(), value);
  if (error != std::errc())
    failAt(offset, "the subscript is too large for i64");
  advance(end - rest.data());
  return value;
}

Subscript Parser::parseLookup(size_t depth) {
  size_t start = offset;
  if (depth > kMaxNesting)
    failAt(start, "the nesting of subscripts is deeper than ", kMaxNesting);
  Access access = parseAccess(Role::Lookup, depth);
  std::vector<Access> &lookups = statement.lookups;
  for (size_t known = 0; known < lookups.size(); ++known)
    if (lookups[known] == access)
      return {Subscript::Indirect, int64_t(known)};
  if (lookups.size() == kMaxLookups)
    failAt(start, "the statement has more than ", kMaxLookups,
           " lookups in index tensors");
  lookups.push_back(std::move(access));
  return {Subscript::Indirect, int64_t(lookups.size() - 1)};
}

Parser::Symbol &Parser::parseName(Role role) {
  std::string_view name = text.substr(offset, measureName(getRest()));
  std::vector<std::string> &names =
      role == Role::Index ? statement.indices : statement.tensors;
  auto [entry, isNew] =
      symbols.try_emplace(name, Symbol{role, int(names.size())});
  if (isNew)
    names.emplace_back(name);
  if (isNew && role == Role::Index)
    indexPlaces.push_back(offset);

  Role earlier = entry->second.role;
  if (earlier != role) {
    if (earlier == Role::Index || role == Role::Index)
      failAt(offset, name,
             " is used both as a tensor and as an index; only the comparison "
             "in where can take an index as a value");
    if (earlier == Role::Output)
      failAt(offset, "the output ", name,
             " is also read, and an output may not overlap an input");
  }
  advance(name.size());
  return entry->second;
}

} // namespace insum
