#include "rankmesh/topology/reader/overrides.h"

#include <algorithm>
#include <span>
#include <sstream>
#include <vector>

#include "rankmesh/topology/base/environment.h"
#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/error.h"

namespace rankmesh::detail {
namespace {

Node::Ptr from_origin(const Node& node, const std::shared_ptr<const std::string>& origin) {
  Node copy = node;
  copy.origin = origin;
  for (Node::Ptr& item : copy.items) item = from_origin(*item, origin);
  for (Node::Entry& entry : copy.entries)
    entry = {from_origin(*entry.key, origin), from_origin(*entry.value, origin), entry.source};
  return std::make_shared<const Node>(std::move(copy));
}

/// A group's name may itself hold dots, as in groups.hcp.0.timeout.
std::vector<std::string> split_path(const std::string& dotted) {
  std::vector<std::string> path;
  std::istringstream in(dotted + ".");
  for (std::string key; std::getline(in, key, '.');) path.push_back(key);
  while (path.size() > 3 && normalize(path[0]) == "groups" && normalize(path[2]) != "nccl") {
    path[1] += "." + path[2];
    path.erase(path.begin() + 2);
  }
  return path;
}

Node::Ptr with_value(const Node& section, std::span<const std::string> path, const Node::Ptr& value,
                     bool order_matters = false) {
  if (path.empty()) return value;
  const auto old =
      std::ranges::find(section.entries, normalize(path[0]),
                        [](const Node::Entry& entry) { return normalize(entry.key->text); });
  const Node absent{.origin = value->origin};
  Node changed = section.kind == Node::Kind::kMap
                     ? section
                     : Node{.kind = Node::Kind::kMap, .origin = value->origin};
  const bool descends = path.size() > 1 && old != section.entries.end();
  const bool holds_axes = path.size() > 1 && normalize(path[0]) == "axes";
  if (holds_axes && descends && old->value->kind == Node::Kind::kList)
    throw SpecError({*value->origin}, "cannot set one axis of a list", "set the whole list");
  const Node::Ptr inner =
      with_value(descends ? *old->value : absent, path.subspan(1), value, holds_axes);
  const Node key{.kind = Node::Kind::kScalar, .text = path[0], .origin = value->origin};
  if (descends || (order_matters && old != section.entries.end())) {
    changed.entries[old - section.entries.begin()].value = inner;
  } else if (order_matters) {
    changed.entries.push_back({std::make_shared<const Node>(key), inner});
  } else {
    // The new entry takes precedence over all the others, so it also hides the key's other
    // spellings.
    const int source = changed.entries.empty() ? 0 : changed.entries.front().source - 1;
    changed.entries.insert(changed.entries.begin(),
                           {std::make_shared<const Node>(key), inner, source});
  }
  return std::make_shared<const Node>(std::move(changed));
}

Node::Ptr with_override(const Node::Ptr& document, const std::string& assignment) {
  const auto origin = std::make_shared<const std::string>("--set " + quote(assignment));
  const auto equals = assignment.find('=');
  const std::vector<std::string> path = split_path(assignment.substr(0, equals));
  if (equals == std::string::npos || equals + 1 == assignment.size() ||
      assignment.find('\n') != std::string::npos ||
      std::ranges::any_of(path, &std::string::empty) || std::ssize(path) > kMaxNesting) {
    throw SpecError({*origin}, "an override is KEY=VALUE, on one line",
                    "write, for example, mesh.tp=4, or mesh.tp=null to leave it out");
  }
  // If the document is not a map, the reader will report that.
  if (document->kind != Node::Kind::kMap && document->kind != Node::Kind::kNull) return document;
  return with_value(*document, path,
                    from_origin(*parse_document(assignment.substr(equals + 1), *origin), origin));
}

}  // namespace

Node::Ptr with_overrides(Node::Ptr document, const Overrides& overrides) {
  for (const std::string& assignment : overrides) document = with_override(document, assignment);
  return document;
}

Overrides inherited_overrides(const std::filesystem::path& file) {
  const auto launched = process_environment("RANKMESH_SPEC");
  std::error_code missing;
  if (launched && !std::filesystem::equivalent(file, *launched, missing)) return {};
  Overrides overrides;
  std::istringstream in(process_environment("RANKMESH_SET").value_or(""));
  for (std::string line; std::getline(in, line);) overrides.push_back(line);
  return overrides;
}

}  // namespace rankmesh::detail
