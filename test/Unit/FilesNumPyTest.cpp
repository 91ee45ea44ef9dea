//===- FilesNumPyTest.cpp - .npy files and SciPy's archives ---------------===//

#include "FilesFixture.h"

#include <map>
#include <minizip/zip.h>

using namespace insum;
using namespace insum::test;
using namespace std::string_literals;

namespace {

std::string withHeader(const std::string &header, char version = 1) {
  std::string length = {char(header.size()), char(header.size() >> 8), 0, 0};
  return "\x93NUMPY"s + version + '\0' + length.substr(0, version > 1 ? 4 : 2) +
         header;
}

std::string npy(const std::string &descr, const std::string &shape,
                const std::string &bytes, const std::string &order = "False") {
  return withHeader("{'descr': '" + descr + "', 'fortran_order': " + order +
                    ", 'shape': (" + shape + "), }\n") +
         bytes;
}

using Npy = FilesFixture;

TEST_F(Npy, ReadsEveryVersionAndSpelling) {
  for (char version : {1, 2, 3})
    EXPECT_EQ(read("a.npy", withHeader("{\"shape\":(2L,),'descr':'|i1',"
                                       " 'fortran_order' : False}  \n",
                                       version) +
                                "\x01\xff"),
              "2: 1 -1");
  EXPECT_EQ(read("a.npy", npy("<f2", "", "\x00\x3c"s)), "scalar: 1");
  EXPECT_EQ(read("a.npy", npy("<f8", "0, 3", "")), "0x3:");
}

TEST_F(Npy, ReadsFortranOrderAndBigEndian) {
  EXPECT_EQ(
      read("a.npy", npy(">i2", "2, 3", "\0\1\0\2\0\3\0\4\0\5\1\0"s, "True")),
      "2x3: 1 3 5 2 4 256");
  EXPECT_EQ(read("a.npy", npy(">f4", "1,", "\x3f\xc0\0\0"s)), "1: 1.5");
}

TEST_F(Npy, WidensIntegers) {
  struct {
    const char *descr;
    std::string bytes;
    DType type;
    double value;
  } cases[] = {{"|b1", "\2", DType::Bool, 1},
               {"|u1", "\xff", DType::I32, 255},
               {"<i2", "\xff\xff", DType::I32, -1},
               {"<u2", "\xff\xff", DType::I32, 65535},
               {"<i4", "\xff\xff\xff\xff", DType::I32, -1},
               {"<u4", "\xff\xff\xff\xff", DType::I64, 4294967295},
               {"<u8", "\0\0\0\0\0\0\0\x40"s, DType::I64, 0x1p62}};
  for (const auto &[descr, bytes, type, value] : cases) {
    save("a.npy", npy(descr, "1,", bytes));
    Array array = readFile("a.npy").values;
    EXPECT_EQ(array.dtype, type) << descr;
    EXPECT_EQ(getElements(array), std::vector{value}) << descr;
  }
  EXPECT_TRUE(has(read("a.npy", npy("<u8", "1,", std::string(8, '\xff'))),
                  "overflows i64"));
}

TEST_F(Npy, NamesTheCause) {
  for (const auto &[bytes, message] : std::map<std::string, const char *>{
           {"", "lacks NumPy's magic bytes"},
           {"\x93NUMPY\1", "the file ends within its header"},
           {withHeader("{}", 4), "version 4.0"},
           {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "the limit is 65536"},
           {withHeader("{'descr': '<f4'}"), "the header lacks"},
           {withHeader("{'descr': [('a', '<f4')]}"), "structured arrays"},
           {withHeader("{'more': 1}"), "the unknown key 'more'"},
           {npy("<f4", "-1,", ""), "not understood at '-1"},
           {npy("|O", "1,", "pickle"), "pickled Python objects"},
           {npy("<c32", "1,", ""), "complex values of this size"},
           {npy("<f4", "1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1", ""), "17 axes"},
           {npy("<f4", "4000000000, 4000000000", ""), "is too large"},
           {npy("<f4", "1000000000000,", "1234"),
            "promises 4000000000000 bytes for the shape 1000000000000, but "
            "the file holds 4"},
           {npy("|u1", "1,", "12"), "but the file holds 2"}})
    EXPECT_TRUE(has(read("a.npy", bytes), message));
}

class Npz : public FilesFixture {
protected:
  using Members = std::map<std::string, std::string>;

  /// Small integers, as a vector unless `shape` says otherwise.
  static std::string list(const std::string &bytes,
                          const std::string &shape = "") {
    return npy("|i1", shape.empty() ? concat(bytes.size(), ",") : shape, bytes);
  }

  static std::string npz(const std::string &format, Members members) {
    members["format"] = npy("|S3", "", format);
    members.emplace("shape", list({2, 4}));
    zipFile archive = zipOpen64("a.npz", APPEND_STATUS_CREATE);
    for (const auto &[name, bytes] : members) {
      zipOpenNewFileInZip64(archive, (name + ".npy").c_str(), nullptr, nullptr,
                            0, nullptr, 0, nullptr, Z_DEFLATED,
                            Z_NO_COMPRESSION, /*zip64=*/1);
      zipWriteInFileInZip(archive, bytes.data(), bytes.size());
      zipCloseFileInZip(archive);
    }
    zipClose(archive, nullptr);
    return readSaved("a.npz");
  }

  /// A valid matrix but for `changes`.
  static std::string csr(Members changes = {}) {
    changes.insert({{"indptr", list({0, 0, 2})},
                    {"indices", list({3, 1})},
                    {"data", list({77, 88})}});
    return npz("csr", changes);
  }
};

TEST_F(Npz, ReadsEveryFormat) {
  EXPECT_EQ(csr(), "2x4: (1,3)=77 (1,1)=88");
  EXPECT_EQ(readFile("a.npz").values.dtype, DType::I32);
  EXPECT_EQ(csr({{"shape", list({4})}, {"indptr", list({0, 1})}}), "4: (3)=77");
  EXPECT_EQ(npz("csc", {{"indptr", list({0, 1, 1, 1, 2})},
                        {"indices", list({1, 0})},
                        {"data", list({5, 6})}}),
            "2x4: (1,0)=5 (0,3)=6");
  EXPECT_EQ(npz("bsr", {{"indptr", list({0, 1})},
                        {"indices", list({1})},
                        {"data", list({5, 0, 7, 8}, "1, 2, 2")}}),
            "2x4: (0,2)=5 (0,3)=0 (1,2)=7 (1,3)=8");
  EXPECT_EQ(npz("dia", {{"offsets", list({2, -1})},
                        {"data", list({1, 2, 3, 0, 5, 6, 7, 8}, "2, 4")}}),
            "2x4: (0,2)=3 (1,0)=5");
  EXPECT_EQ(
      npz("coo", {{"row", list({1})}, {"col", list({3})}, {"data", list({5})}}),
      "2x4: (1,3)=5");
  EXPECT_EQ(npz("coo", {{"shape", list({2, 3, 4})},
                        {"coords", list({1, 2, 3}, "3, 1")},
                        {"data", list({5})}}),
            "2x3x4: (1,2,3)=5");
}

TEST_F(Npz, NamesTheCause) {
  EXPECT_TRUE(has(csr({{"indptr", list({0, 2})}}), "'indptr' has 2 elements"));
  EXPECT_TRUE(has(csr({{"indptr", list({0, 2, 1})}}), "its element 2 is 1"));
  EXPECT_TRUE(has(csr({{"indptr", list({0, 2, 3})}}), "its element 2 is 3"));
  EXPECT_TRUE(has(csr({{"indices", list({3, 4})}}), "outside the shape 2x4"));
  EXPECT_TRUE(has(csr({{"data", list({1})}}), "and 'data' has 1"));
  EXPECT_TRUE(has(csr({{"shape", list({2, -4})}}), "the negative length -4"));
  EXPECT_TRUE(has(csr({{"data", npy("|O", "2,", "")}}), "(data.npy): pickled"));
  EXPECT_TRUE(has(csr({{"data", list({1}, "1000000000000,")}}), "holds 1"));
  EXPECT_TRUE(has(npz("csr", {}), "has no member 'data'"));
  EXPECT_TRUE(has(npz("lil", {}), "the format 'lil' is not supported"));
  EXPECT_TRUE(has(read("a.npz", "text"), "not a zip archive"));
  EXPECT_TRUE(has(readSaved("b.npz"), "No such file"));
}

TEST_F(Npz, ComparesChecksums) {
  csr();
  std::string bytes = load("a.npz");
  bytes.at(bytes.find({'\n', 77, 88}) + 1) = 78;
  EXPECT_EQ(read("a.npz", bytes), "a.npz (data.npy): the member is damaged");
}

} // namespace
