//===- Remainder.cpp - Blocks, and the entries that are left over ---------===//

#include "Steps.h"
#include "insum/Support/Stopwatch.h"

namespace insum {

Sum separateRemainder(Workspace &work, const Product &product,
                      const Access &output) {
  Statement &step = work.tables;
  step.output = output;
  step.combiner = work.statement.combiner;
  step.factors = product.factors;
  step.term = work.getTerm(product);
  Storage storage;
  {
    Stopwatch stopwatch(work.costs.planNanoseconds);
    storage = chooseStorage(step, work.options, work.operands,
                            {work.extents, work.output}, work.place.machine,
                            /*inParts=*/true);
  }
  const Format &format = storage.format;
  if (format.fill == 0)
    return {product};

  size_t position = findSparseFactor(work, product);
  const Access &factor = product.factors[position];
  const Sparse &whole = *work.getSparse(factor);
  std::string name = work.getName(factor);
  work.remark(concat("format of ", name, ": ", format.str(),
                     "\n  reason: ", storage.reason));
  if (!work.inspection)
    whole.pattern->setLastFormat(format);
  Sum sum;
  for (const auto &part :
       whole.pattern->getParts(format.block, format.fill).patterns) {
    Format own = sum.empty() ? format : Format();
    own.fill = 0;
    Access access = work.addPart(name + (sum.empty() ? "_blocks" : "_rest"),
                                 factor, part, own);
    sum.emplace_back(product).factors[position] = access;
  }
  return sum;
}

} // namespace insum
