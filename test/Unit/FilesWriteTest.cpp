//===- FilesWriteTest.cpp - Writing, gzip and safe replacement ------------===//

#include "FilesFixture.h"

#include <cmath>
#include <csignal>
#include <sys/resource.h>

using namespace insum;
using namespace insum::test;
namespace fs = std::filesystem;

namespace {

class Writing : public FilesFixture {
protected:
  FileTensor dense{makeArray(DType::F32, {2, 2}, {0.1, 0, -3, INFINITY})};
  FileTensor sparse{makeArray(DType::F64, {2}, {0.5, 7}),
                    makeArray(DType::I32, {2, 2}, {1, 0, 0, 2}),
                    {2, 4}};

  static std::string write(const std::string &name, const FileTensor &tensor) {
    std::string refusal = getRefusal([&] { writeFile(name, tensor); });
    return refusal.empty() ? load(name) : refusal;
  }
  static int64_t countFiles() {
    return std::distance(fs::directory_iterator("."), {});
  }
  /// More than a block or a buffer holds.
  static FileTensor makeLarge() {
    std::vector<double> elements(300000);
    for (size_t at = 0; at < elements.size(); ++at)
      elements[at] = std::sqrt(at);
    return {makeArray(DType::F64, {600, 500}, elements)};
  }
};

TEST_F(Writing, KeepsComplexValues) {
  for (const char *type : {"f32", "f64"}) {
    ReadOptions options;
    options.set("dtype", type);
    std::string array = "%%MatrixMarket matrix array complex general\n2 2\n1 "
                        "0.1\n2 -3\n4 5\n0 6\n";
    save("a.mtx", array);
    writeFile("a.npy", readFile("a.mtx", options));
    EXPECT_EQ(write("b.mtx", readFile("a.npy")), array);
    std::string entries = "%%MatrixMarket matrix coordinate complex general\n2 "
                          "3 2\n2 1 0.1 -1\n1 3 0 7\n";
    save("a.mtx", entries);
    EXPECT_EQ(write("b.mtx", readFile("a.mtx", options)), entries);
    EXPECT_TRUE(has(write("b.tns", readFile("a.mtx", options)),
                    "complex values need .mtx or .npy"));
  }
}

TEST_F(Writing, SpellsEachTextFormat) {
  EXPECT_EQ(write("a.mtx", dense), "%%MatrixMarket matrix array real general\n"
                                   "2 2\n0.1\n-3\n0\ninf\n");
  EXPECT_EQ(write("a.mtx", sparse),
            "%%MatrixMarket matrix coordinate real general\n"
            "2 4 2\n2 1 0.5\n1 3 7\n");
  EXPECT_EQ(write("a.tns", dense), "1 1 0.1\n1 2 0\n2 1 -3\n2 2 inf\n");
  EXPECT_EQ(write("a.tns", sparse), "# shape 2x4\n2 1 0.5\n1 3 7\n");
  sparse.shape = {2, 3};
  EXPECT_EQ(write("a.tns", sparse), "2 1 0.5\n1 3 7\n");
}

TEST_F(Writing, MakesAVectorOneColumn) {
  writeFile("a.mtx", {makeArray(DType::I64, {2}, {4, 5})});
  EXPECT_EQ(readSaved("a.mtx"), "2x1: 4 5");
  writeFile("a.mtx",
            {sparse.values, makeArray(DType::I64, {1, 2}, {2, 0}), {3}});
  EXPECT_EQ(readSaved("a.mtx"), "3x1: (2,0)=0.5 (0,0)=7");
}

TEST_F(Writing, KeepsEveryTypeInNpy) {
  for (DType type : {DType::F16, DType::BF16, DType::F32, DType::F64,
                     DType::I32, DType::I64}) {
    Array transposed = makeArray(type, {2, 2}, {1, 2, 3, -4});
    transposed.strides = {1, 2};
    EXPECT_EQ(write("a.npy", {transposed}).find('\n') % 64, 63);
    EXPECT_EQ(readSaved("a.npy"), "2x2: 1 3 2 -4");
    EXPECT_EQ(readFile("a.npy").values.dtype,
              type == DType::BF16 ? DType::F32 : type);
  }
}

TEST_F(Writing, ReadsBackExactly) {
  FileTensor large = makeLarge();
  for (const char *name : {"a.npy", "a.npy.gz", "a.mtx.gz", "a.tns"}) {
    writeFile(name, large);
    EXPECT_TRUE(getElements(readFile(name).values) == getElements(large.values))
        << name;
  }
  std::vector<double> awkward = {7.038531e-26f, 1e-45f, 3.4028235e38f};
  writeFile("a.tns", {makeArray(DType::F32, {3}, awkward)});
  ReadOptions options;
  options.dtype = DType::F32;
  EXPECT_EQ(getElements(readFile("a.tns", options).values), awkward);
}

TEST_F(Writing, GzipIsVerified) {
  for (std::string name : {"a.tns.gz", "a.npy.gz"}) {
    std::string bytes = write(name, dense);
    EXPECT_EQ(read(name, bytes.substr(0, bytes.size() - 4)),
              name + ": the gzip data is cut short");
    bytes[bytes.size() - 6] ^= 1;
    EXPECT_EQ(read(name, bytes), name + ": the gzip data is damaged");
  }
}

TEST_F(Writing, NamesTheCause) {
  fs::create_directory("folder.npy");
  EXPECT_TRUE(has(write("a.xyz", dense), "the name must end in"));
  EXPECT_TRUE(has(write("none/a.npy", dense), "No such file or directory"));
  EXPECT_TRUE(has(write("folder.npy", dense), "Is a directory"));
  EXPECT_TRUE(has(readSaved("folder.npy"), "Is a directory"));
  EXPECT_TRUE(has(readSaved("a.xyz"), "set format"));
  EXPECT_TRUE(has(write("a.npy", sparse), "needs .mtx or .tns"));
  EXPECT_TRUE(has(getRefusal([] { checkWritable("a.mtx", 3); }), "rank 3"));
  EXPECT_TRUE(has(getRefusal([] { checkWritable("a.tns", 0); }), "rank 0"));
  sparse.shape = {2, 2};
  EXPECT_TRUE(has(write("a.mtx", sparse), "outside the shape 2x2"));
  sparse.shape = {2};
  EXPECT_TRUE(has(write("a.mtx", sparse), "must be 1x2 integers"));
  checkWritable("a.npy", 2);
  EXPECT_EQ(countFiles(), 1);
}

TEST_F(Writing, KeepsPermissionsAndFollowsLinks) {
  fs::create_directory("links");
  fs::create_symlink("../real", "links/link");
  writeText("links/link", "first");
  fs::permissions("real", fs::perms(0640));
  writeText("links/link", "second");
  EXPECT_TRUE(fs::is_symlink("links/link"));
  EXPECT_EQ(load("real"), "second");
  EXPECT_EQ(fs::status("real").permissions(), fs::perms(0640));
  EXPECT_EQ(countFiles(), 2);
}

TEST_F(Writing, AFailureOrDeathLeavesTheOldFile) {
  save("a.npy", "old");
  // Past a limit on file sizes, a write fails or its process is killed.
  auto writePastLimit = [](void (*disposition)(int)) {
    rlimit size = {1 << 16, 1 << 16}, core = {0, 0};
    setrlimit(RLIMIT_FSIZE, &size);
    setrlimit(RLIMIT_CORE, &core);
    std::signal(SIGXFSZ, disposition);
    std::cerr << write("a.npy", makeLarge());
    _exit(0);
  };
  EXPECT_EXIT(writePastLimit(SIG_IGN), testing::ExitedWithCode(0),
              "cannot write a.npy: File too large");
  EXPECT_EXIT(writePastLimit(SIG_DFL), testing::KilledBySignal(SIGXFSZ), "");
  EXPECT_EQ(load("a.npy"), "old");
  EXPECT_EQ(countFiles(), 1);
}

} // namespace
