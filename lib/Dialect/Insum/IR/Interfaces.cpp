//===- Interfaces.cpp - The dialect's bytecode version, and inlining ------===//

#include "Interfaces.h"
#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Transforms/InliningUtils.h"

namespace mlir::insum {

/// Attributes and types are stored as text, and an op's attributes by position.
/// A release that changes the latter, or writes what an older one would
/// misread, raises this, reads the older form too, and adds a sample to
/// test/Dialect/Inputs. Version 2 has gangs and waves, and version 3 the
/// regions of an insum.einsum, and patterns.
static constexpr uint64_t kBytecodeVersion = 3;

namespace {
struct Bytecode : BytecodeDialectInterface {
  explicit Bytecode(Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const override {
    writer.writeVarInt(kBytecodeVersion);
  }
  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const override {
    uint64_t version = 0;
    if (failed(reader.readVarInt(version)))
      return nullptr;
    if (version <= kBytecodeVersion)
      return std::make_unique<DialectVersion>();
    reader.emitError("expected bytecode of the insum dialect up to version ")
        << kBytecodeVersion << ", found version " << version
        << "; it needs a newer Insum";
    return nullptr;
  }
};

struct Inliner : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool,
                       IRMapping &) const override {
    return true;
  }
};
} // namespace

void addDialectInterfaces(Dialect &dialect) {
  dialect.addInterfaces<Bytecode, Inliner>();
}

} // namespace mlir::insum
