//===- Files.h - Reading and writing tensors ----------------------*- C -*-===//
//
// A file's format is the end of its name, in any letter case:
//
//     mtx  mm                      Matrix Market               read and written
//     tns                          FROSTT                      read and written
//     npy                          NumPy                       read and written
//     npz                          SciPy's sparse matrix       read
//     smtx                         DLMC's pattern              read
//     csv  tsv  txt  edges  edgelist   edge list               read and written
//     cites                        edge list with names        read
//     table                        dense rows of numbers       read and written
//
// All but npz may be followed by .gz. They are also read with .xz or .zst, and
// from a .tar or .zip archive.
//
//===----------------------------------------------------------------------===//

#ifndef INSUM_C_FILES_H
#define INSUM_C_FILES_H

#include "insum-c/Insum.h"

#ifdef __cplusplus
extern "C" {
#endif

/// The tensor of a file, held in host memory.
typedef struct InsumFile InsumFile;

/// A dense or a sparse tensor in host memory.
typedef struct {
  /// The number of sparse modes. If it is 0, `values` is the whole tensor, and
  /// `shape` and `coords` are unused.
  int32_t modes;
  /// A length for each mode.
  const int64_t *shape;
  /// Modes by entries, i32 or i64, counted from 0.
  InsumArray coords;
  /// One value for each entry.
  InsumArray values;
} InsumFileContents;

/// Reads the file at `path`. An option that its format does not use is ignored.
///
///     format      one of those above, instead of the end of the name
///     member      the file to read in an archive that has several
///     dtype       f16, bf16, f32, f64, i32, i64, c64 or c128: the type of
///                 values from text, and of a sparse matrix's integers; complex
///                 text is c128 with f64, and c64 with the narrower floats. By
///                 default text is i64, f64 or c128, and the rest is kept
///     shape       such as 4x5, for a .tns file or an edge list, which
///                 otherwise is as large as its coordinates need
///     index-base  0 or 1: the first coordinate of a .tns file or an edge list
///     header      true or false: whether an edge list or a table has a header
///     names       true or false: whether nodes have names instead of numbers
///     columns     such as 1,2 or 1,2,4: an edge list's source, target and
///                 weight, counted from 1; or such as 2-9, those of a table
///     decimal     point (the default) or comma: the decimal mark in text
INSUM_API InsumResult insumFileRead(const char *path,
                                    const InsumOption *options,
                                    size_t numOptions, InsumFile **result);
INSUM_API void insumFileDestroy(InsumFile *file);

/// The arrays are row-major, may be written, and are valid while `file` is.
/// Sparse contents are what insumSparseCreate takes.
INSUM_API void insumFileGetContents(const InsumFile *file,
                                    InsumFileContents *contents);

/// The name of each row and column, valid while `file` is, or null if they have
/// only numbers.
INSUM_API const char *const *insumFileGetNames(const InsumFile *file);

/// Writes dense contents to .npy, .mtx, .tns or a table, and sparse contents to
/// .mtx, .tns or an edge list. The arrays may have any strides. A .npy file
/// holds bf16 as f32.
///
/// The file is replaced in one step once it is complete, so whatever goes wrong
/// leaves an old one whole. The old file's permissions are kept, and a symbolic
/// link is followed.
INSUM_API InsumResult insumFileWrite(const char *path,
                                     const InsumFileContents *contents);

/// The same in a `format` that the name need not tell, unless that is null.
INSUM_API InsumResult insumFileWriteAs(const char *path, const char *format,
                                       const InsumFileContents *contents);

/// Fails if insumFileWrite would refuse a dense tensor of `rank` axes for its
/// path: the name's ending, a missing folder, or permissions. Changes nothing.
INSUM_API InsumResult insumFileCheckWritable(const char *path, int32_t rank);

/// Writes any bytes to `path`, whatever its name, as safely as insumFileWrite.
INSUM_API InsumResult insumFileWriteText(const char *path, const char *text,
                                         size_t length);

#ifdef __cplusplus
}
#endif

#endif // INSUM_C_FILES_H
