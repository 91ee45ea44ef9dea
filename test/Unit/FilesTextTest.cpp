//===- FilesTextTest.cpp - Matrix Market, FROSTT and edge lists -----------===//

#include "FilesFixture.h"

#include <cmath>
#include <map>
#include <numeric>

using namespace insum;
using namespace insum::test;

namespace {

class MatrixMarket : public FilesFixture {
protected:
  /// `text` starts with the words of the banner.
  static std::string mtx(const std::string &text, const Options &options = {}) {
    return read("a.mtx", "%%MatrixMarket " + text, options);
  }
  static std::string real(const std::string &text,
                          const Options &options = {}) {
    return mtx("matrix coordinate real general\n" + text, options);
  }
};
using Frostt = FilesFixture;
using EdgeList = FilesFixture;

TEST_F(MatrixMarket, KeepsOrderDuplicatesAndZeros) {
  EXPECT_EQ(real("2 3 3\n2 3 1.5\n1 1 0\n2 3 -2\n"),
            "2x3: (1,2)=1.5 (0,0)=0 (1,2)=-2");
  EXPECT_EQ(real("0 0 0\n"), "0x0:");
}

TEST_F(MatrixMarket, ReadsAsPeopleSave) {
  for (const char *text :
       {"%%MatrixMarket matrix coordinate real general\r\n2 2 1\r\n1 2 5\r\n",
        "%%MatrixMarket matrix coordinate real general\r2 2 1\r1 2 5\r",
        "\xef\xbb\xbf%%MatrixMarket matrix coordinate real general\n"
        "2 2 1\n1 2 5",
        "\n %matrixmarket\tMATRIX Coordinate Double GENERAL \n\n%\n"
        "\t2\t2\t1\n\n% note\n\t+1 \t2.0e0 +5. % note\n \n"})
    EXPECT_EQ(read("A.MTX", text), "2x2: (0,1)=5") << text;
  EXPECT_TRUE(has(read("a.mtx", "\xff\xfe%"), "a.mtx:1: the text is UTF-16"));
}

TEST_F(MatrixMarket, ReadsEverySpellingOfANumber) {
  EXPECT_EQ(mtx("vector array real general\n7\n"
                "1.5D+01\n2.5d-1\n1Q2\n1.0-100\n-Infinity\nNaN\n1e-999\n"),
            "7: 15 0.25 100 1e-100 -inf nan 0");
  for (std::string value : {"1.5x", "1e", "1D", "+-1", "0x10", "1-100", "."})
    EXPECT_EQ(real("1 1 1\n1 1 " + value),
              "a.mtx:3: the value '" + value + "' is not a number");
  EXPECT_TRUE(has(real("1 1 1\n1 1 2,5"), "--decimal=comma"));
  EXPECT_EQ(real("1 1 1\n1 1 2,5", {{"decimal", "comma"}}), "1x1: (0,0)=2.5");
}

TEST_F(MatrixMarket, RefusesWhatOverflowsTheType) {
  EXPECT_EQ(real("1 1 1\n1 1 65519", {{"dtype", "f16"}}), "1x1: (0,0)=65504");
  for (auto [type, value] : Options{{"f16", "-65520"},
                                    {"bf16", "3.4e38"},
                                    {"f32", "3.5e38"},
                                    {"f64", "1e999"}})
    EXPECT_EQ(real(concat("1 1 1\n1 1 ", value), {{"dtype", type}}),
              concat("a.mtx:3: the value '", value, "' overflows ", type));
}

TEST_F(MatrixMarket, MirrorsInEveryType) {
  for (const char *type : {"f16", "bf16", "f32", "f64"}) {
    Options options = {{"dtype", type}};
    EXPECT_EQ(
        mtx("matrix coordinate real symmetric\n2 2 2\n1 1 4\n2 1 5\n", options),
        "2x2: (0,0)=4 (1,0)=5 (0,1)=5");
    EXPECT_EQ(mtx("matrix coordinate integer skew-symmetric\n2 2 1\n2 1 5\n",
                  options),
              "2x2: (1,0)=5 (0,1)=-5");
    EXPECT_EQ(mtx("matrix coordinate pattern symmetric\n2 2 1\n1 2\n", options),
              "2x2: (0,1)=1 (1,0)=1");
  }
}

TEST_F(MatrixMarket, RefusesAnEntryThatBothTrianglesList) {
  std::string banner = "matrix coordinate pattern symmetric\n3 3 2\n";
  EXPECT_EQ(mtx(banner + "2 1\n1 3\n"), "3x3: (1,0)=1 (0,2)=1 (0,1)=1 (2,0)=1");
  EXPECT_TRUE(has(mtx(banner + "2 1\n1 2\n"), "the file lists both"));
}

TEST_F(MatrixMarket, ReadsArraysByColumn) {
  EXPECT_EQ(mtx("matrix array real general\n2 3\n1\n2\n3\n4\n5\n6\n"),
            "2x3: 1 3 5 2 4 6");
  EXPECT_EQ(mtx("matrix array real symmetric\n2 2\n1\n2\n3\n"), "2x2: 1 2 2 3");
  EXPECT_EQ(mtx("matrix array real skew-symmetric\n3 3\n1\n2\n3\n"),
            "3x3: 0 -1 -2 1 0 -3 2 3 0");
  EXPECT_EQ(mtx("matrix array real general\n1000000000000 0\n"),
            "1000000000000x0:");
}

TEST_F(MatrixMarket, WidensCoordinatesOnlyForLongAxes) {
  EXPECT_EQ(real("1 5000000000 1\n1 5000000000 2\n"),
            "1x5000000000: (0,4999999999)=2");
  real("1 2147483647 1\n1 2147483647 2\n");
  EXPECT_EQ(readFile("a.mtx").coords->dtype, DType::I32);
}

TEST_F(MatrixMarket, NamesLineAndCause) {
  for (auto [text, message] : Options{
           {"2 2 3\n1 1 1\n2 2 1\n",
            ":2: this line promises 3 entries, but the file holds 2"},
           {"9 9 1000000000000000\n", "but the file holds 0"},
           {"2 2 1\n1 1 1\n\n2 2 1\n", ":5: more entries follow than the 1"},
           {"2 2 1\n3 1 1\n", ":3: the coordinate 3 is outside the shape 2x2"},
           {"2 2 1\n0 1 1\n", ":3: the coordinate 0 is below the first"},
           {"2 2 1\n1.5 1 1\n", ":3: the coordinate '1.5' is not"},
           {"2 2 1\n18446744073709551617 1 1\n", "is not a 64-bit integer"},
           {"2 2 1\n1 1.5\n", ":3: expected 3 fields but found 2"},
           {"2 2 1\n1 1 1 0\n", ":3: expected 3 fields but found 4"},
           {"2 2 1\n1 1 \xff\n", ":3: the value '\\xff' is not a number"},
           {"2 2\n", ":2: expected a size line"},
           {"2 -2 0\n", ":2: the size '-2'"},
           {"% alone\n", ":2: the file ends before its size line"}})
    EXPECT_TRUE(has(real(text), message));
  for (auto [text, message] : Options{
           {"matrix array complex general\n1 1\n1-2\n",
            ":3: expected 2 fields"},
           {"matrix coordinate complex hermitian\n2 2 1\n2 2 1 3\n",
            ":3: a hermitian matrix has a real diagonal, but entry (2, 2)"},
           {"matrix array complex hermitian\n2 2\n1 0\n2 3\n4 5\n",
            "entry (2, 2) has the imaginary part 5"},
           {"matrix coordinate complex skew-symmetric\n2 2 1\n1 1 0 3\n",
            ":3: a skew-symmetric matrix has only zeros on its diagonal"},
           {"matrix coordinate real\n", ":1: the banner ends before"},
           {"matrix coordinate real general x\n", ":1: the banner goes on"},
           {"cube array real general\n", ":1: the banner has the unknown"},
           {"matrix array pattern general\n", "an array cannot be a pattern"},
           {"vector array real symmetric\n", "a vector cannot be symmetric"},
           {"matrix array real symmetric\n2 3\n", "must be square, not 2x3"},
           {"matrix array real general\n4e9 4e9\n", ":2: an array of shape"},
           {"matrix array real general\n1e9 1e9\n1\n", "the file holds 1"},
           {"matrix array integer general\n1 1\n1.5\n", "is not an integer"},
           {"matrix coordinate real skew-symmetric\n2 2 1\n1 1 3\n",
            ":3: a skew-symmetric matrix has only zeros on its diagonal"}})
    EXPECT_TRUE(has(mtx(text), message));
  EXPECT_EQ(read("a.mtx", ""), "a.mtx:1: the file is empty");
}

TEST_F(MatrixMarket, CountsLinesAcrossBlocks) {
  constexpr int entries = 200000;
  std::string body;
  for (int entry = 0; entry < entries; ++entry)
    body += "1 2 3\r\n";
  // Some shift puts the boundary of a block between a CR and its LF.
  for (int shift = 0; shift < 7; ++shift)
    EXPECT_EQ(real(concat(std::string(shift, ' '), "2 2 ", entries + 1, "\n",
                          body, "1 2 x\n")),
              concat("a.mtx:", entries + 3, ": the value 'x' is not a number"));
  EXPECT_TRUE(has(real("2 2 150000\n" + body), ":150003: more entries follow"));
}

TEST_F(MatrixMarket, LimitsTheLengthOfALine) {
  std::string longest(1 << 20, '%');
  EXPECT_EQ(real("1 1 1\n" + longest + "\n1 1 2\n"), "1x1: (0,0)=2");
  EXPECT_TRUE(has(real("1 1 1\n" + longest + "%\n"), ":3: the line is longer"));
  EXPECT_TRUE(has(read("a.mtx", longest + longest), ":1: the line is longer"));
}

TEST_F(MatrixMarket, ReadsOrRefusesThePublishedForms) {
  const char *data = std::getenv("INSUM_DATA");
  if (!data)
    GTEST_SKIP() << "INSUM_DATA is not set";
  const std::map<std::string, double> sums = {
      {"cusp-5pt_10x10", 40},
      {"cusp-array_real_general", 78},
      {"derived-fortran_exponent_upper", 69},
      {"fmm-array_symmetric", 204},
      {"fmm-array_hermitian", 204},
      {"fmm-coordinate_hermitian_row", 90},
      {"fmm-coordinate_symmetric_row", 90},
      {"fmm-eye3_complex", 3},
      {"fmm-vector_coordinate_dupes", 707},
      {"fmm-windows_lineendings_nist_ex1_more_freeformat", 33.335},
      {"lagraph-karate", 156},
      {"scipy-over64bit_integer_sparse", 19223372039002259456.0}};
  size_t summed = 0;
  for (const auto &entry :
       std::filesystem::directory_iterator(concat(data, "/mtx-forms"))) {
    std::string path = entry.path(), name = entry.path().stem();
    bool refused = name == "scipy-skew";
    for (const char *mark : {"invalid", "mangled", "noheader"})
      refused |= bool(has(name, mark));
    std::vector<double> values;
    std::string refusal = getRefusal([&] {
      ReadOptions options;
      if (has(name, "over64bit"))
        options.dtype = DType::F64;
      Array array = readFile(path, options).values;
      values = getElements(isComplex(array.dtype) ? clone(getPart(array, 0))
                                                  : array);
    });
    if (refused)
      EXPECT_TRUE(has(refusal, path + ":"));
    else
      EXPECT_EQ(refusal, "");
    if (sums.count(name)) {
      EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0),
                  sums.at(name), sums.at(name) * 1e-12)
          << name;
      ++summed;
    }
  }
  EXPECT_EQ(summed, sums.size());
}

TEST_F(Frostt, TakesTheShapeFromTheEntries) {
  EXPECT_EQ(read("a.tns", "# note\n1 2 3 0.5\n\n2 1 1 4"),
            "2x2x3: (0,1,2)=0.5 (1,0,0)=4");
  EXPECT_EQ(read("a.tns", "2 7\n3 8\n4 9\n"), "4: (1)=7 (2)=8 (3)=9");
  EXPECT_EQ(read("a.tns", "2 7\n3 8\n"), "3: (1)=7 (2)=8");
}

TEST_F(Frostt, TakesTheShapeFromAHeaderOrAnOption) {
  for (std::string header : {"# shape 4x5\n", "2 1\n4 5\n", "2\n4 5\n", ""})
    EXPECT_EQ(read("a.tns", header + "1 2 3\n",
                   header.empty() ? Options{{"shape", "4x5"}} : Options{}),
              "4x5: (0,1)=3");
  EXPECT_EQ(read("a.tns", "3 0\n4 5 6\n"), "4x5x6:");
  EXPECT_TRUE(
      has(read("a.tns", "2 2\n4 5\n1 2 3\n"), ":1: this line promises"));
  EXPECT_TRUE(has(read("a.tns", "# shape 1x1\n1 2 3\n"), "outside the shape"));
}

TEST_F(Frostt, NamesLineAndCause) {
  EXPECT_TRUE(has(read("a.tns", "0 1 3\n"), "--index-base=0"));
  EXPECT_EQ(readSaved("a.tns", {{"index-base", "0"}}), "1x2: (0,1)=3");
  EXPECT_TRUE(has(read("a.tns", "# none\n"), "--shape"));
  EXPECT_TRUE(
      has(read("a.tns", "7\n"), ":1: expected coordinates and a value"));
  EXPECT_TRUE(has(read("a.tns", "1 1 1\n#\n1 1\n"), ":3: expected 3 fields"));
  EXPECT_TRUE(has(read("a.tns", "1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1 1\n"),
                  "17 modes, and the limit is 16"));
}

TEST_F(EdgeList, ReadsAsPeopleSave) {
  for (const char *text : {
           "0,2,0.5\n2,1,3\n",
           "0 2 0.5\n2\t1   3\n",
           "0, 2, 0.5,\r\n,,\r\n2, 1, 3,",
           "0|2|0.5\n2|1|3\n",
           "# FromNodeId\tToNodeId\n0\t2\t0.5\n2\t\t1\t3\n",
           "0.000e+00 2.000e+00 5.000e-01\n2.000e+00 1.000e+00 3.000e+00\n",
           "A graph\t\t\n0\t2\t0.5\n2\t1\t3\n",
           "from to w\n0\t2\t0.5\n2\t1\t3\n",
           "a,b,c\n0,2,0.5\n2,1,3\n",
           "sep=;\nEdges of a graph;;\n;;\nfrom;to;weight\n0;2;0.5\n2;1;3\n",
           "\"weight\",\"to\",\"from\"\n\"0.5\",\"2\",\"0\"\n3,1,2\n",
           ",0,1,2\n0,0,2,0.5\n1,2,1,3\n",
           "\tSource Node\tTarget Node\tWeight\n0\t0\t2\t0.5\n1\t2\t1\t3\n",
           "Source,Target,Label,Weight,Note\n0,2,\"a, b\",0.5,x\n2,1,,3,\n",
       })
    EXPECT_EQ(read("a.csv", text), "3x3: (0,2)=0.5 (2,1)=3") << text;
  EXPECT_EQ(read("a.txt", "0 2\n"), "3x3: (0,2)=1");
  EXPECT_EQ(read("a.tsv", "id\tsrc\tdst\n7\t0\t1\n"), "2x2: (0,1)=1");
}

TEST_F(EdgeList, NamesTheOptionThatSettlesADoubt) {
  EXPECT_TRUE(has(read("a.csv", "1,2\n"), "--index-base"));
  EXPECT_EQ(readSaved("a.csv", {{"index-base", "0"}}), "3x3: (1,2)=1");
  EXPECT_EQ(readSaved("a.csv", {{"index-base", "1"}, {"shape", "1x4"}}),
            "1x4: (0,1)=1");

  EXPECT_TRUE(has(read("a.csv", "src,dst,time\n0,1,99\n"), "--columns"));
  EXPECT_EQ(readSaved("a.csv", {{"columns", "2,1"}}), "2x2: (1,0)=1");
  EXPECT_TRUE(has(read("a.csv", "0,1,99,4\n"), "--columns"));
  EXPECT_EQ(readSaved("a.csv", {{"columns", "1,2,4"}}), "2x2: (0,1)=4");
  EXPECT_TRUE(has(readSaved("a.csv", {{"columns", "1,5"}}), "no column 5"));

  EXPECT_TRUE(has(read("a.csv", "0;1;1,234\n"), "--decimal=comma"));
  EXPECT_EQ(readSaved("a.csv", {{"decimal", "comma"}}), "2x2: (0,1)=1.234");

  EXPECT_EQ(read("a.csv", "0,1\n0,2\n", {{"header", "true"}}), "3x3: (0,2)=1");
  EXPECT_TRUE(has(
      read("a.csv", "a,b\n0,2\n", {{"header", "false"}, {"names", "false"}}),
      ":1: "));

  EXPECT_TRUE(has(read("a.csv", "source,target\n"), "--shape"));
  EXPECT_EQ(readSaved("a.csv", {{"shape", "2x2"}}), "2x2:");
}

TEST_F(EdgeList, TakesNoOtherColumnForWeights) {
  for (const char *header : {"user,item,timestamp", "x,y,z", "h,r,t",
                             "# user,item,timestamp", "% user item time"}) {
    EXPECT_TRUE(has(read("a.csv", concat(header, "\n0,1,99\n")), "--columns"));
    EXPECT_EQ(readSaved("a.csv", {{"columns", "1,2"}}), "2x2: (0,1)=1");
  }
  EXPECT_TRUE(has(read("a.csv", "user,time\n0,99\n"), "--columns"));
  for (const char *header : {"user,item,rating", "s,t,w", "V1,V2,V3"})
    EXPECT_EQ(read("a.csv", concat(header, "\n0,1,4\n")), "2x2: (0,1)=4");
}

TEST_F(EdgeList, TakesNoCountsForAnEdge) {
  for (std::string counts : {"3 2", "2 3", "3 3 2"}) {
    const char *edges =
        counts.size() == 3 ? "\n0 1\n1 2\n" : "\n0 1 1\n1 2 1\n";
    EXPECT_TRUE(has(read("a.txt", counts + edges),
                    "a.txt:1: '" + counts + "' may be an edge"));
    EXPECT_EQ(readSaved("a.txt", {{"header", "true"}}), "3x3: (0,1)=1 (1,2)=1");
    EXPECT_TRUE(has(readSaved("a.txt", {{"header", "false"}}), "4x4: "));
  }
  EXPECT_TRUE(
      has(read("a.txt", "3 2\n1 2\n2 3\n", {{"index-base", "1"}}), "--header"));
  EXPECT_EQ(read("a.txt", "3 2\n0 1\n1 3\n"), "4x4: (3,2)=1 (0,1)=1 (1,3)=1");
}

TEST_F(EdgeList, HonoursAHeaderInAComment) {
  for (const char *text : {
           "# dst,src,weight\n2,0,0.5\n1,2,3\n",
           "#weight target source\n0.5 2 0\n3 1 2\n",
           "%% To Node\tFrom Node\tw\n% 2 3 3\n2\t0\t0.5\n1\t2\t3\n",
           "# A graph\n# columns: v, u, cost\n\n2 0 0.5\n1 2 3\n",
           "\"# dst\",\"src\",\"w\"\n2,0,0.5\n1,2,3\n",
           "# id;dst;src;w\n7;2;0;0.5\n8;1;2;3\n",
           "# dst,src,w\nsrc,dst,w\n0,2,0.5\n2,1,3\n",
           "# data from SNAP\n# edges to items from users\n#\n0 2 0.5\n2 1 3\n",
       })
    EXPECT_EQ(read("a.csv", text), "3x3: (0,2)=0.5 (2,1)=3") << text;
  EXPECT_EQ(read("a.csv", "# dst,src\n0,1\n"), "2x2: (1,0)=1");
  EXPECT_EQ(readSaved("a.csv", {{"header", "true"}}), "2x2: (1,0)=1");
  EXPECT_EQ(readSaved("a.csv", {{"header", "false"}}), "2x2: (0,1)=1");
  for (const char *text : {"# src,dst,time\n0,1,5\n", "# dst src\n0 1 5\n",
                           "# weight,a,b\n0,1,5\n"}) {
    EXPECT_TRUE(has(read("a.csv", text), "a.csv:1: the header '#"));
    EXPECT_EQ(readSaved("a.csv", {{"columns", "1,2,3"}}), "2x2: (0,1)=5");
  }
}

TEST_F(EdgeList, ReadsNetworkXsAttributes) {
  for (const char *text : {
           "0 2 {'weight': 0.5}\n2 1 {}\n",
           "# {'name': 'roads'}\r\n0\t2\t{'weight': 5e-1} # a\r\n# "
           "{\r\n2\t1\t{ }",
           "0,2,{'lanes': 4, 'weight': np.float64(0.5)}\n2,1,{'road': 'A1'}\n",
           "0 2 {\"weight\":0.5,'a':\"'weight': 7, }\"}\n"
           "2 1 {'a': 'it\\'s', 'b': {'weight': 7}, 'c': [1, (2, 3)]}\n",
       })
    EXPECT_EQ(read("a.txt", text), "3x3: (0,2)=0.5 (2,1)=1") << text;
  EXPECT_TRUE(has(read("a.txt", "0 1 {'cost': 3}\n"), "--columns=1,2"));
  EXPECT_EQ(readSaved("a.txt", {{"columns", "1,2"}}), "2x2: (0,1)=1");
  for (auto [text, message] :
       Options{{"0 1 {'weight': 2\n", ":1: expected attributes such as"},
               {"0 1 {'weight'}\n", ":1: expected attributes such as"},
               {"0 1 {} 1 0 {}\n", ":1: expected attributes such as"},
               {"0 1 {}\n1 0 2\n", ":2: expected attributes such as"},
               {"0 1 {}\n1 {}\n", ":2: expected 3 fields but found 2"},
               {"0 1 {'weight': None}\n", ":1: the value 'None' is not a"}})
    EXPECT_TRUE(has(read("a.txt", text), message));
}

TEST_F(EdgeList, SkipsNoEdge) {
  for (auto [text, message] :
       Options{{"0,x\n0,1\n", ":1: expected an edge between two numbered"},
               {"5\n0 1\n", ":1: expected an edge"},
               {"ann,bob\nbob,cy\n0,1\n", ":2: expected an edge"},
               {",0,1\n,0,2\n", ":1: expected an edge"},
               {"0,1\n0,2,5\n", ":2: expected 2 fields but found 3"},
               {"0,1,5\n0,2,\n", ":2: expected 3 fields but found 2"},
               {"0,1\n0,2,#N/A\n", ":2: expected 2 fields but found 3"},
               {"0\t1\n#N/A\t2\n", ":2: the coordinate '#N/A' is not"},
               {"0,1\n-1,0\n", ":2: the coordinate -1 is below the first"},
               {"0,9223372036854775807\n", "is too large"}})
    EXPECT_TRUE(has(read("a.csv", text), message));
}

TEST_F(EdgeList, RefusesBadOptions) {
  for (auto option : Options{{"dtype", "i8"},
                             {"shape", "3x"},
                             {"shape", "-1"},
                             {"index-base", "2"},
                             {"header", "maybe"},
                             {"columns", "1,1"},
                             {"decimal", "dot"}})
    EXPECT_TRUE(has(read("a.csv", "0,1\n", {option}),
                    concat("the option ", option.first, " must be")));
  EXPECT_TRUE(has(readSaved("a.csv", {{"color", ""}}), "unknown option"));
  EXPECT_TRUE(has(readSaved("a.csv", {{"shape", "2"}}), "is a matrix"));
}

} // namespace
