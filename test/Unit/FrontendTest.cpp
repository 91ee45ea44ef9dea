//===- FrontendTest.cpp - The parser and inference ------------------------===//

#include "insum/Frontend/Statement.h"

#include "ArrayTesting.h"

#include <cmath>

using namespace insum;
using namespace insum::test;

namespace {

using Names = std::vector<std::string>;

std::string print(const Statement &statement, const Statement::Access &access) {
  std::string text;
  for (auto [kind, value] : access.subscripts) {
    text += text.empty() ? "" : ",";
    if (kind == Statement::Subscript::Index)
      text += statement.indices[value];
    else if (kind == Statement::Subscript::Constant)
      text += concat(value);
    else
      text += print(statement, statement.lookups[value]);
  }
  return concat(statement.tensors[access.tensor], "[", text, "]");
}

/// The statement with its numbers folded and its spacing made regular.
std::string reprint(std::string_view source) {
  Statement statement = Statement::parse(source);
  std::string text =
      concat(print(statement, statement.output),
             statement.combiner == Statement::Add ? " += " : " = ",
             statement.term.getBody().scale.getReal());
  for (const Statement::Access &factor : statement.factors)
    text += " * " + print(statement, factor);
  return text;
}

std::string refuse(std::string_view text) {
  return getRefusal([&] { Statement::parse(text); });
}

/// Expects the statement `before + after` to be refused at the seam.
void expectCaret(const std::string &before, const std::string &after,
                 const std::string &message) {
  std::string refusal = refuse(before + after);
  EXPECT_TRUE(mentions(refusal, message));
  EXPECT_EQ(refusal.substr(refusal.find('\n') + 1),
            concat("  ", before, after, "\n  ", std::string(before.size(), ' '),
                   "^"));
}

/// `count` copies of `before`, a number and `after`, joined by `separator`.
std::string list(int count, const char *before, const char *after,
                 const char *separator) {
  std::string text;
  for (int number = 0; number < count; ++number)
    text += concat(number ? separator : "", before, number, after);
  return text;
}

std::string spell(const char *text) { return Statement::parse(text).str(); }

TEST(Parser, NumbersNamesInTheOrderOfTheText) {
  Statement statement =
      Statement::parse("C[AM[p],n] += 2 * AV[p,q] * B[AK[p,q],n]");
  EXPECT_EQ(statement.tensors, (Names{"C", "AM", "AV", "B", "AK"}));
  EXPECT_EQ(statement.indices, (Names{"p", "n", "q"}));
  EXPECT_EQ(reprint(statement.text),
            "C[AM[p],n] += 2 * AV[p,q] * B[AK[p,q],n]");
}

TEST(Parser, ListsEachLookupOnceAndInnerFirst) {
  Statement statement = Statement::parse("y[J[I[p]]] = x[I[p]] * x[I[0]]");
  Names lookups;
  for (const Statement::Access &lookup : statement.lookups)
    lookups.push_back(print(statement, lookup));
  EXPECT_EQ(lookups, (Names{"I[p]", "J[I[p]]", "I[0]"}));
}

TEST(Parser, ReadsScalars) {
  EXPECT_EQ(reprint("s = a * a[] * x[I[]]"), "s[] = 1 * a[] * a[] * x[I[]]");
  EXPECT_EQ(reprint("s[] = inf[] * nan"), "s[] = 1 * inf[] * nan[]");
}

TEST(Parser, FoldsNumbers) {
  EXPECT_EQ(reprint("y[i] = -2.5e1 * x[i] * +.5 * - 4."), "y[i] = 50 * x[i]");
  EXPECT_EQ(spell("s = 1E-1"), "s = 0.1");
  EXPECT_EQ(spell("s = -0"), "s = -0");
  EXPECT_EQ(spell("s = (1 - 0.75) * (2 + 1) * x"), "s = 0.75 * x");
}

TEST(Parser, KeepsIntegersExactAndApartFromFloats) {
  EXPECT_EQ(spell("s = 9007199254740993 * x"), "s = 9007199254740993 * x");
  EXPECT_EQ(spell("s = -9223372036854775808"), "s = -9223372036854775808");
  EXPECT_EQ(spell("s = 1.0 * x + 1 * x + 2e0"), "s = 1.0 * x + x + 2.0");
}

TEST(Parser, KeepsBrackets) {
  EXPECT_EQ(spell("s -= x[i] - 1"), "s += -x[i] + 1");
  EXPECT_EQ(spell("s = -(2 * x[i])"), "s = -2 * x[i]");
  EXPECT_EQ(spell("s = (a - 3) * (b * (c))"), "s = (a - 3) * (b * c)");
  EXPECT_EQ(spell("s = a - (b - c)"), "s = a - (b - c)");
  EXPECT_TRUE(mentions(refuse("s = " + list(65, "a", "", " + ")),
                       "more than 64 products"));
  EXPECT_TRUE(mentions(refuse("s = " + std::string(5000, '(')),
                       "parentheses is deeper than 16"));
}

TEST(Parser, SumsAnIndexAtTheInnermostProductThatHoldsItsUses) {
  EXPECT_EQ(spell("y[i] = d[i] * (b[i] - A[i,k] * x[k])"),
            "y[i] = d[i] * (b[i] - sum[k](A[i,k] * x[k]))");
  EXPECT_EQ(spell("v = (x[i] - m) * (x[i] - m)"),
            "v = sum[i]((x[i] - m) * (x[i] - m))");
  EXPECT_EQ(spell("s = 2 * (x[i] + y[i])"), "s = sum[i](2 * (x[i] + y[i]))");
  EXPECT_EQ(spell("s = x[k] * (a[k] * b[k] + 1)"),
            "s = sum[k](x[k] * (a[k] * b[k] + 1))");
  EXPECT_EQ(spell("s = 2 * (a[k] * b[k] - c[k] * d[k] + 1)"),
            "s = 2 * (sum[k](a[k] * b[k]) - sum[k](c[k] * d[k]) + 1)");
  EXPECT_EQ(spell("s max= 2 * (a[k] * b[k])"), "s max= 2 * (a[k] * b[k])");
}

TEST(Parser, RefusesAnIndexWithTwoPlacesAndSpellsBoth) {
  std::string message = refuse("s = 2 * (x[i] - m)");
  EXPECT_TRUE(mentions(message, "\n  s = 2 * (sum[i](x[i]) - m)"));
  EXPECT_TRUE(mentions(message, "\n  s = sum[i](2 * (x[i] - m))"));
  for (const char *text :
       {"s = (x[i] + y[j])", "s = 2 * (1 + 3 * (x[i] + y[i]))",
        "s = 2 * (A[i,i] + 1)", "s = 2 * (x[i] + a[i] * b[i] + 1)",
        "s = sum[j](A[i,j] - 1)"})
    EXPECT_TRUE(mentions(refuse(text), "inside or outside its bracket"));
}

TEST(Parser, GivesASumIndicesOfItsOwn) {
  Statement statement = Statement::parse("y[i] = x[i] - sum[i](x[i])");
  EXPECT_EQ(statement.indices, (Names{"i", "i"}));
  EXPECT_EQ(spell("s = sum[i] * sum [ j , k ] (A[j,k])"),
            "s = sum[i](sum[i] * sum[j,k](A[j,k]))");
  expectCaret("s = sum[i,", "j](x[i])", "nothing in the sum has the index j");
  expectCaret("s = sum[i,", "i](x[i])", "has the index i twice");
  expectCaret("s = sum", "(x[i])", "as in sum[k](...)");
  expectCaret("s = sum[", "](x[i])", "an index to reduce over");
  expectCaret("s = x * sum[", "x](y[x])", "both as a tensor and as an index");
}

TEST(Parser, ReadsAffineSubscripts) {
  EXPECT_EQ(
      Statement::parse("y[i] = x[1 + i*2 - r - 4, 3 - i, i + 0, 2 - 1]").str(),
      "y[i] = x[2*i-r-3,-i+3,i+0,1]");
}

TEST(Parser, IgnoresWhitespace) {
  EXPECT_EQ(reprint("\n y [ I\t[ p ] ,\r\n 3 ]+=x[p]\n"),
            "y[I[p],3] += 1 * x[p]");
}

TEST(Parser, ReadsLongAndForeignNames) {
  EXPECT_EQ(reprint("größe[行] = α₁ * _x2[行]"),
            "größe[行] = 1 * α₁[] * _x2[行]");
  std::string name(60000, 'x');
  EXPECT_EQ(Statement::parse("s = " + name).tensors[1], name);
}

TEST(Parser, RefusesWhatItDoesNotUnderstand) {
  expectCaret("", "", "expected the name of the output, found the end");
  expectCaret("", "2 = x", "expected the name of the output, found '2'");
  expectCaret("C[i] += A[i] ", "% B[i]", "expected an operator or the end");
  expectCaret("C[i] += A[i] ", "B[i]", "found 'B'");
  expectCaret("C[i] ", "+ = A[i]", "expected '=', '+=', '-=', 'max='");
  expectCaret("C[i] ", "sum= A[i]", "or 'mean=', found 'sum'");
  expectCaret("C[i] =", "= A[i]", "expected a tensor or a number");
  expectCaret("C[i] = (A[i]", "", "expected an operator or ')'");
  expectCaret("C[i] = (", ")", "expected a tensor or a number");
  expectCaret("C[i] = A[i]", ")", "or the end of the statement");
  expectCaret("C[i] = A[i] *", "  ", "found the end of the statement");
  expectCaret("C[i] = X[i*", "r]", "expected an integer");
  expectCaret("C[i] = X[2*i+", "i]", "has the index i twice");
  expectCaret("C[i] = X[", "0*i]", "cannot be multiplied by 0");
  expectCaret("C[i] = X[I[i]", "+1]", "an index tensor cannot take part");
  expectCaret("C[i] = X[1+", "I[i]]", "an index tensor cannot take part");
  expectCaret("C[i] = X[i", "", "expected ',' or ']'");
  expectCaret("C[i] = X[i,", "]", "expected an index");
  expectCaret("C[i] = X[", "-1]", "a non-negative integer");
  expectCaret("C[i] = X[1", ".5]", "expected ',' or ']'");
}

TEST(Parser, RefusesBadNumbers) {
  expectCaret("s = -", "-2", "expected a tensor or a number");
  expectCaret("s = ", ".", "expected a tensor or a number");
  expectCaret("s = 2", "e", "expected an operator");
  expectCaret("s = 0", "x10", "expected an operator");
  expectCaret("s = -", "1e999", "the number is too large");
  expectCaret("s = 1e200 * ", "1e200", "the product of the numbers");
  expectCaret("s = x[", "9223372036854775808]", "too large for i64");
}

TEST(Parser, RefusesLookAlikes) {
  expectCaret("s = a", "×b", "found '×' (U+00D7)");
  expectCaret("s = ", "−2", "(U+2212)");
  expectCaret("s = a", "\u00A0* b", "(U+00A0)");
  expectCaret("s = a", "·b", "(U+00B7)");
  expectCaret("s = a", "＊b", "(U+FF0A)");
}

TEST(Parser, RefusesNamesInTwoRoles) {
  expectCaret("x[I[p]] += ", "x[J[p]]", "the output x is also read");
  expectCaret("x[", "x[p]] += 1", "may not overlap an input");
  expectCaret("s = A[i,j] * ", "A[i]", "A has 1 subscript here but 2");
  expectCaret("y[i] = ", "i", "i is used both as a tensor and as an index");
  expectCaret("s = x[", "x]", "x is used both as a tensor and as an index");
}

TEST(Parser, PutsTheCaretUnderCodePointsAndTabs) {
  EXPECT_TRUE(mentions(refuse("y[i] =\r\n\tαβ[i] % 2\r\n * 3"),
                       "\n  \tαβ[i] % 2\n  \t      ^"));
  EXPECT_TRUE(mentions(refuse("y[i] =\n\n"), "\n  y[i] =\n        ^"));
}

TEST(Parser, KeepsBadBytesOutOfItsMessages) {
  for (const char *bytes : {"\xFF", "\xC3", "\xC1\x81", "\xED\xA0\x80"})
    EXPECT_TRUE(mentions(refuse(concat("s = a", bytes)),
                         "found a byte that is not UTF-8\n  s = a?"));
  EXPECT_TRUE(mentions(refuse({"s = a\0b", 7}), "U+0000\n  s = a?b\n"));
  EXPECT_TRUE(mentions(refuse("s = a\u200Bb"), "U+200B\n  s = a?b\n"));
}

TEST(Parser, ClipsLongLines) {
  std::string name(1000, 'x');
  EXPECT_TRUE(
      mentions(refuse(concat("s = ", name, "%", name)),
               concat("\n  ...", name.substr(0, 80), "%", name.substr(0, 39),
                      "...\n  ", std::string(83, ' '), "^")));
}

TEST(Parser, HoldsItsLimitsExactly) {
  auto expectLimit = [](int limit, const char *message, auto write) {
    EXPECT_EQ(refuse(write(limit)), "nothing was refused");
    EXPECT_TRUE(mentions(refuse(write(limit + 1)), message));
  };
  expectLimit(65536, "limit of 65536",
              [](int count) { return "s=1" + std::string(count - 3, ' '); });
  expectLimit(16, "nesting of subscripts is deeper than 16", [](int count) {
    return concat("s = x[", list(count, "I", "[", ""), "p",
                  std::string(count + 1, ']'));
  });
  expectLimit(16, "rank may be at most 16", [](int count) {
    return concat("s = x[", list(count, "", "", ","), "]");
  });
  expectLimit(32, "more than 32 factors",
              [](int count) { return "s = " + list(count, "x", "", "*"); });
  expectLimit(32, "more than 32 indices", [](int count) {
    return concat("y[j,k] = ", list(count - 2, "x[i", "]", "*"));
  });
  expectLimit(64, "more than 64 lookups", [](int count) {
    return concat("y[", list(count - 60, "L[", "]", ","),
                  "] = ", list(20, "x[I[J[K[", "]]]]", "*"));
  });
}

constexpr int64_t kUnknown = OperandType::kUnknown;

OperandType f32(Shape shape) { return {DType::F32, std::move(shape)}; }
OperandType i32(Shape shape) { return {DType::I32, std::move(shape)}; }

Inference check(std::string_view text, std::vector<OperandType> inputs,
                const OutputRequest &output = {}) {
  inputs.insert(inputs.begin(), OperandType());
  return infer(Statement::parse(text), inputs, output);
}

OutputRequest shaped(Shape shape) { return {std::nullopt, std::move(shape)}; }

TEST(Inference, TakesExtentsFromInputs) {
  Inference result =
      check("C[i,n] = A[i,k] * B[k,n]", {{DType::F32, {2, 0}, 2}, f32({0, 5})});
  EXPECT_EQ(result.extents, (Shape{2, 5, 0}));
  EXPECT_EQ(result.output.shape, (Shape{2, 5}));
  EXPECT_EQ(result.output.modes, 0);
}

TEST(Inference, NamesBothSidesOfADisagreement) {
  EXPECT_REFUSED(check("y[AM[p]] += AV[p]", {i32({3}), f32({1})}, shaped({4})),
                 "index p has extent 3 in axis 0 of AM but 1 in axis 0 of AV");
  EXPECT_REFUSED(check("y[i] = x[i]", {f32({3})}, shaped({4})),
                 "3 in axis 0 of x but 4 in axis 0 of y");
  EXPECT_REFUSED(check("s = A[i,i]", {f32({2, 3})}),
                 "2 in axis 0 of A but 3 in axis 1 of A");
}

TEST(Inference, LetsUnknownLengthsAgree) {
  Inference result =
      check("C[i,n] = A[i,k] * B[k,n] * x[7]",
            {f32({kUnknown, 3}), f32({kUnknown, 5}), f32({kUnknown})});
  EXPECT_EQ(result.extents, (Shape{kUnknown, 5, 3}));
  EXPECT_EQ(check("y[i] = x[i]", {f32({3})}, shaped({kUnknown})).output.shape,
            Shape{3});
  EXPECT_REFUSED(check("s = x[i]", {f32({-2})}), "negative length -2");
}

TEST(Inference, NeedsAShapeThatNoInputGives) {
  EXPECT_REFUSED(
      check("y[I[p]] = 1", {i32({3})}),
      "y or its shape must be given, because it is subscripted by I");
  EXPECT_REFUSED(check("y[0] = 1", {}), "it has a constant subscript");
  EXPECT_REFUSED(check("y[j] = 1", {}), "no input has the index j");
  Inference result = check("y[I[p],1,j] = 1", {i32({3})}, shaped({7, 2, 4}));
  EXPECT_EQ(result.extents, (Shape{3, 4}));
  EXPECT_EQ(result.output.shape, (Shape{7, 2, 4}));
}

TEST(Inference, ChecksRanksAndConstants) {
  EXPECT_REFUSED(check("s = x[i]", {f32({2, 2})}),
                 "x has rank 2 but the statement gives it 1 subscript");
  EXPECT_REFUSED(check("s = 1", {}, shaped({1})), "s has rank 1");
  EXPECT_REFUSED(check("s = x[2]", {f32({2})}),
                 "subscript 2 lies outside axis 0 of x, which has length 2");
  EXPECT_REFUSED(check("y[0] = 1", {}, shaped({0})), "outside axis 0 of y");
}

TEST(Inference, ChecksTypes) {
  EXPECT_REFUSED(check("s = x[I[p]]", {f32({2}), f32({2})}),
                 "I is used as a subscript, so it must be i32 or i64, not f32");
  EXPECT_REFUSED(check("s = x[I[p]]", {f32({2}), {DType::I64, {2}, 1}}),
                 "must be dense");
  EXPECT_REFUSED(check("s = x[i]", {f32({2})}, {DType::I32}),
                 "the output s is i32, but the factor x is f32");
  EXPECT_REFUSED(check("s = 1", {}, {DType::I8}), "s is the output");
}

TEST(Inference, WidensEightBitsAndKeepsIntegers) {
  auto promote = [](const char *text, DType left, DType right) {
    return insum::promote(Statement::parse(text), {{}, {left}, {right}});
  };
  const char *dot = "s = x[i] * y[i]";
  EXPECT_EQ(promote(dot, DType::I8, DType::I8), DType::I32);
  EXPECT_EQ(promote(dot, DType::I8, DType::I64), DType::I64);
  EXPECT_EQ(promote(dot, DType::I64, DType::F16), DType::F16);
  EXPECT_EQ(promote(dot, DType::F8E4M3, DType::F8E5M2), DType::F32);
  EXPECT_EQ(promote("y[i] = x[i] * a", DType::I32, DType::I64), DType::I32);
  EXPECT_EQ(promote("s = x[i] * a", DType::I32, DType::I32), DType::I64);
  EXPECT_EQ(promote("s = x[i] * a", DType::I32, DType::F64), DType::F64);
  EXPECT_EQ(promote("s = 0.5 * x[i] * y[i]", DType::I8, DType::I8), DType::F32);
}

TEST(Inference, PromotesAsPyTorchDoes) {
  auto promote = [](const char *text, const std::vector<OperandType> &inputs) {
    return check(text, inputs).output.dtype;
  };
  OperandType f16{DType::F16, {2}}, bf16{DType::BF16, {2}};
  OperandType f64{DType::F64, {2}}, scalar{DType::F64, {}};
  EXPECT_EQ(promote("s = 2 * a[i] * b[i]", {f16, f16}), DType::F16);
  EXPECT_EQ(promote("s = a[i] * b[i]", {f16, bf16}), DType::F32);
  EXPECT_EQ(promote("s = a[i] * b[i]", {bf16, f64}), DType::F64);
  EXPECT_EQ(promote("s = a * b[i]", {scalar, f16}), DType::F16);
  EXPECT_EQ(promote("s = a * b", {scalar, f32({})}), DType::F64);
  EXPECT_EQ(promote("s = 2", {}), DType::I64);
  EXPECT_EQ(check("s = a[i]", {f64}, {DType::BF16}).output.dtype, DType::BF16);
}

} // namespace
