#include "rankmesh/comm/types/value.h"

#include <algorithm>

#include <c10/core/CPUAllocator.h>

namespace rankmesh::detail {

std::string kind_of(const Value& value) {
  if (value.isNone()) return "none";
  if (value.isBool()) return "bool";
  if (value.isInt()) return "int";
  if (value.isDouble()) return "float";
  if (value.isString()) return "string";
  if (value.isStorage()) return "bytes";
  if (value.isTensor()) return "tensor";
  if (value.isList()) return "list";
  if (value.isTuple()) return "tuple of " + std::to_string(value.toTupleRef().size());
  return value.isGenericDict() ? "dictionary" : value.tagKind();
}

void expect_value(bool holds, std::string_view expected, const Value& value) {
  if (holds) return;
  const std::string found = value.isInt() ? std::to_string(value.toInt()) : kind_of(value);
  throw MismatchError("expected " + std::string(expected) + ", but got " + found);
}

Value bytes_value(std::string_view bytes) {
  c10::Storage storage(c10::Storage::use_byte_size_t(), static_cast<std::int64_t>(bytes.size()),
                       c10::GetCPUAllocator());
  std::ranges::copy(bytes, static_cast<char*>(storage.mutable_data()));
  return storage;
}

std::string_view bytes_in(const Value& value) {
  const c10::Storage storage = value.toStorage();
  if (!storage.device().is_cpu()) throw ArgumentError("bytes must be on the CPU");
  return {static_cast<const char*>(storage.data()), storage.nbytes()};
}

}  // namespace rankmesh::detail
