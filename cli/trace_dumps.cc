#include "rankmesh/cli/trace_dumps.h"

#include <filesystem>
#include <fstream>
#include <sstream>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rankmesh/comm/types/trace.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::cli {
namespace {

using nlohmann::json;

constexpr std::uintmax_t kMaxDumpBytes = 64 << 20;

struct DumpFile {
  std::vector<DumpedCall> calls;
  std::map<std::string, Ranks> groups;  ///< empty if the dump does not list members
};

/// A cache of lists of members, keyed by their JSON text. Every member of a group dumps the same
/// list, so the cache lets all those dumps share one copy, which is parsed once.
using MemberLists = std::unordered_map<std::string, Ranks>;

template <typename T>
std::optional<T> optional_in(const json& entry, const char* key) {
  return entry.contains(key) ? std::optional(entry[key].get<T>()) : std::nullopt;
}

int checked_rank(std::int64_t rank) {
  if (rank < 0 || rank >= kMaxWorldSize)
    throw ArgumentError(fmt::format("there is no rank {}", rank));
  return static_cast<int>(rank);
}

/// Names and signatures are repeated in verdicts, so a very long one is shortened. Its hash is
/// appended to keep it distinct from others.
std::string bounded(const std::string& text) {
  constexpr std::size_t kLongest = 512;
  if (text.size() <= kLongest) return text;
  return fmt::format("{} (hash {:x})", detail::excerpt(text), std::hash<std::string>()(text));
}

DumpedCall call_in(const json& entry) {
  const auto peer = optional_in<std::int64_t>(entry, "peer");
  return {.rank = checked_rank(entry.at("rank")),
          .id = entry.at("id"),
          .group = bounded(entry.at("group")),
          .operation = bounded(entry.at("operation")),
          .signature = bounded(entry.at("signature")),
          .state = bounded(entry.at("state")),
          .sequence = entry.at("sequence"),
          .peer = peer ? std::optional(checked_rank(*peer)) : std::nullopt,
          .tag = entry.value("tag", 0),
          .duration_ms = optional_in<double>(entry, "duration_ms"),
          .start_us = optional_in<std::int64_t>(entry, "start_us"),
          .end_us = optional_in<std::int64_t>(entry, "end_us")};
}

/// Each dimension repeats all the ranks of those before it. comm/trace.cc writes these blocks.
void append_block(const json& block, std::vector<int>& members) {
  const std::int64_t start = std::ssize(members);
  members.push_back(checked_rank(block.at("first")));
  for (std::size_t dimension = 0; dimension < block.at("shape").size(); ++dimension) {
    const std::int64_t count = block["shape"].at(dimension);
    const std::int64_t stride = block.at("strides").at(dimension);
    const std::int64_t inner = std::ssize(members) - start;
    if (count < 1 || count > (kMaxWorldSize - start) / inner || stride <= -kMaxWorldSize ||
        stride >= kMaxWorldSize)
      throw ArgumentError("a block of members has an impossible shape or stride");
    for (std::int64_t i = inner; i < inner * count; ++i)
      members.push_back(checked_rank(members[start + i - inner] + stride));
  }
}

Ranks members_in(const json& list) {
  std::vector<int> members;
  for (const json& item : list) {
    if (item.is_object()) {
      append_block(item, members);
    } else {
      members.push_back(checked_rank(item));
    }
  }
  if (members.empty()) throw ArgumentError("a group has no members");
  return Ranks(std::move(members));
}

/// Takes the events of nlohmann's SAX parser. It converts each entry and each list of members as
/// soon as that ends, so the whole dump is never held as a JSON tree.
class DumpParser {
 public:
  DumpParser(std::string text, MemberLists& known) : in_(std::move(text)), known_(known) {}

  DumpFile parse() && {
    json::sax_parse(in_, this);
    if (!root_.contains("version") || !root_["entries"].is_array())
      throw ArgumentError("it needs a version and a list of entries");
    if (!root_["entries"].empty()) throw ArgumentError("an entry is not a JSON object");
    if (root_.contains("groups")) {
      for (const DumpedCall& call : dump_.calls) {
        if (!dump_.groups.contains(call.group))
          throw ArgumentError("it has no list of the members of " + detail::quote(call.group));
      }
    }
    return std::move(dump_);
  }

  bool null() { return scalar(nullptr); }
  bool boolean(bool value) { return scalar(value); }
  bool number_integer(std::int64_t value) { return scalar(value); }
  bool number_unsigned(std::uint64_t value) { return scalar(value); }
  bool number_float(double value, const std::string& /*text*/) { return scalar(value); }
  bool string(std::string& value) { return scalar(std::move(value)); }
  static bool binary(json::binary_t& /*value*/) { return false; }

  bool key(std::string& name) {
    if (open_.size() == 1) section_ = name;
    if (open_.size() == 2) group_ = name;
    key_ = std::move(name);
    return true;
  }

  bool start_object(std::size_t /*size*/) { return open(json::object()); }
  bool end_object() {
    if (is_item_of("entries") && open_[1]->is_array()) {
      dump_.calls.push_back(call_in(*open_.back()));
      open_[1]->erase(open_[1]->size() - 1);
    }
    open_.pop_back();
    return true;
  }

  bool start_array(std::size_t /*size*/) {
    open(json::array());
    if (!is_item_of("groups")) return true;
    // A dump may spell out every rank of the world, which makes a job's dumps quadratic in size.
    // Moving the parser past a list that is known leaves only the cost of reading its bytes.
    list_start_ = position();
    const std::size_t end = in_.view().find(']', list_start_);
    if (end != std::string_view::npos && known_.contains(text_of_list(end + 1)))
      in_.seekg(static_cast<std::streamoff>(end));
    return true;
  }
  bool end_array() {
    if (is_item_of("groups")) {
      const auto [list, is_new] = known_.try_emplace(text_of_list(position()));
      if (is_new) list->second = members_in(*open_.back());
      dump_.groups[bounded(group_)] = list->second;
    }
    open_.pop_back();
    return true;
  }

  [[noreturn]] bool parse_error(std::size_t /*bytes_parsed*/, const std::string& token,
                                const json::exception& error) {
    // The parser's message quotes the whole token, and its place leaves out the skipped lists.
    std::string_view problem = error.what();
    problem = problem.substr(0, problem.find("; last read"));
    problem.remove_prefix(problem.find(": ") + 1);
    throw ArgumentError(fmt::format("there is a parse error at byte {}, near {}:{}", position(),
                                    detail::quote(token), problem));
  }

 private:
  [[nodiscard]] std::size_t position() const {
    return in_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
  }
  [[nodiscard]] std::string text_of_list(std::size_t end) const {
    return std::string(in_.view().substr(list_start_, end - list_start_));
  }
  [[nodiscard]] bool is_item_of(std::string_view section) const {
    return open_.size() == 3 && section_ == section;
  }

  json& add(json value) {
    if (open_.size() == 1 && section_ == "version" && value != detail::kTraceVersion)
      throw ArgumentError("its version is " + value.dump() + "; upgrade rankmesh");
    if (open_.empty()) return root_ = std::move(value);
    json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value))
                             : parent[key_] = std::move(value);
  }
  bool scalar(json value) {
    add(std::move(value));
    return true;
  }
  bool open(json container) {
    constexpr std::size_t kDeepest = 8;
    if (open_.size() > kDeepest) throw ArgumentError("it nests deeper than a dump does");
    open_.push_back(&add(std::move(container)));
    return true;
  }

  std::istringstream in_;
  MemberLists& known_;
  DumpFile dump_;
  json root_;
  std::vector<json*> open_;  // the objects and lists that have begun and not ended, outermost first
  std::string section_, group_, key_;  // the latest keys: at the top, one level down, and anywhere
  std::size_t list_start_ = 0;
};

/// Parses one dump, in time proportional to its size. Throws ArgumentError if the file cannot be
/// read, is larger than kMaxDumpBytes, or is not a dump.
DumpFile parse_dump(const std::filesystem::path& file, MemberLists& known) try {
  const std::uintmax_t size = std::filesystem::file_size(file);
  if (size > kMaxDumpBytes) throw ArgumentError("it is larger than the limit of 64 MiB");
  std::string text(size, '\0');
  if (!std::ifstream(file, std::ios::binary).read(text.data(), std::ssize(text)))
    throw ArgumentError("it cannot be read: " + std::generic_category().message(errno));
  return DumpParser(std::move(text), known).parse();
} catch (const std::exception& error) {
  constexpr std::size_t kLongestProblem = 640;
  throw ArgumentError(fmt::format("{} is not a dump of a flight recorder: {}",
                                  detail::excerpt(file.string()),
                                  detail::excerpt(error.what(), kLongestProblem)));
}

void add_dump(DumpFile file, Dumps& dumps) {
  for (DumpedCall& call : file.calls) {
    RankDump& own = dumps[call.rank];
    if (const auto members = file.groups.find(call.group); members != file.groups.end())
      own.groups.insert(*members);
    const auto [kept, is_new] = own.calls.try_emplace(call.id);
    if (is_new || call.state != "started") kept->second = std::move(call);
  }
}

void add_planned_groups(const Plan& plan, int rank, RankDump& dump) {
  for (const auto& [id, call] : dump.calls) {
    const std::string name = call.group.substr(0, call.group.rfind(".cpu"));
    if (dump.groups.contains(call.group) || !plan.has_group(name)) continue;
    if (const auto members = plan.group_of(name, GlobalRank(rank)))
      dump.groups[call.group] = *members;
  }
}

}  // namespace

Dumps read_dumps(const std::vector<std::string>& paths, const std::optional<Plan>& plan) {
  Dumps dumps;
  MemberLists known;
  for (const std::filesystem::path path : paths) {
    if (std::error_code left_to_the_parser;
        !std::filesystem::is_directory(path, left_to_the_parser)) {
      add_dump(parse_dump(path, known), dumps);
      continue;
    }
    for (const auto& entry : std::filesystem::directory_iterator(path)) {
      if (entry.path().extension() == ".json") add_dump(parse_dump(entry, known), dumps);
    }
  }
  if (dumps.empty()) throw ArgumentError("found no dump with any calls in it");
  for (auto& [rank, dump] : dumps) {
    if (plan) add_planned_groups(*plan, rank, dump);
  }
  return dumps;
}

}  // namespace rankmesh::cli
