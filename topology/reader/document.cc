#include "rankmesh/topology/reader/document.h"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <unordered_map>
#include <utility>

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/reader/json.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {
namespace {

/// Builds the tree from the parser's events, so that it can stop as soon as a limit is exceeded.
class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(std::string file, bool foreign, bool merges)
      : file_(std::move(file)), foreign_(foreign), merges_(merges) {}

  [[nodiscard]] Node::Ptr root() const { return root_; }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // At a character that it cannot parse, yaml-cpp reports empty documents without end.
    if (mark.pos == last_document_start_) {
      fail(node_at(mark), "invalid YAML: unexpected character", "remove it");
    }
    last_document_start_ = mark.pos;
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    open(mark, Node::Kind::kNull, anchor);
    close();
  }
  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& text) override {
    open(mark, Node::Kind::kScalar, anchor).text = text;
    values_ += std::ssize(text) / kBytesPerValue;
    close();
  }
  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(mark, Node::Kind::kList, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(mark, Node::Kind::kMap, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) {
      fail(node_at(mark), "this alias refers to the value that holds it", "write the value out");
    }
    count(node_at(mark), found->second.values);
    attach(found->second.node);
  }

 private:
  /// A long scalar counts as several values. Otherwise aliases of it could expand to gigabytes.
  static constexpr int kBytesPerValue = 16;

  struct Unfinished {
    Node node;
    YAML::anchor_t anchor;
    std::int64_t values_before;
  };
  struct Anchored {
    Node::Ptr node;
    std::int64_t values;
  };

  static Node node_at(const YAML::Mark& mark, Node::Kind kind = Node::Kind::kNull) {
    return {.kind = kind, .line = mark.line + 1, .column = mark.column + 1};
  }

  [[noreturn]] void fail(const Node& at, const std::string& problem, const std::string& fix) const {
    throw SpecError({file_, at.line, at.column}, problem, fix);
  }

  void count(const Node& at, std::int64_t values) {
    values_ += values;
    if (values_ > kMaxValues) {
      fail(at, fmt::format("aliases expand the spec past the limit of {} values", kMaxValues),
           "nest fewer aliases");
    }
  }

  Node& open(const YAML::Mark& mark, Node::Kind kind, YAML::anchor_t anchor) {
    if (std::ssize(open_) > kMaxNesting) {
      fail(node_at(mark), fmt::format("values nest deeper than the limit of {}", kMaxNesting),
           "check the brackets and the indentation");
    }
    open_.push_back({node_at(mark, kind), anchor, values_});
    count(open_.back().node, 1);
    return open_.back().node;
  }

  void close() {
    Unfinished done = std::move(open_.back());
    open_.pop_back();
    if (done.node.kind == Node::Kind::kMap) pair_up(done.node);
    const auto node = std::make_shared<const Node>(std::move(done.node));
    if (done.anchor != YAML::NullAnchor)
      anchors_[done.anchor] = {node, values_ - done.values_before};
    attach(node);
  }

  void attach(const Node::Ptr& node) {
    if (!open_.empty()) {
      open_.back().node.items.push_back(node);
    } else if (root_->kind == Node::Kind::kNull) {
      root_ = node;
    } else if (node->kind != Node::Kind::kNull) {
      fail(*node, "a second YAML document starts here", "keep one spec in a file");
    }
  }

  /// Turns a map's alternating keys and values into entries.
  void pair_up(Node& map) const {
    const std::vector<Node::Ptr> items = std::exchange(map.items, {});
    std::vector<Node::Ptr> merged;
    for (std::size_t i = 0; i + 1 < items.size(); i += 2) {
      const Node::Ptr& key = items[i];
      const Node::Ptr& value = items[i + 1];
      if (key->kind != Node::Kind::kScalar && foreign_) continue;
      if (key->kind != Node::Kind::kScalar)
        fail(*key, "a key must be a name", "write `name: value`");
      if (!merges_ || key->text != "<<") {
        map.entries.push_back({key, value});
      } else if (!merged.empty() && !foreign_) {
        fail(*key, "duplicate key '<<'", "merge several maps with `<<: [*first, *second]`");
      } else {
        const auto more = value->kind == Node::Kind::kList ? value->items : std::vector{value};
        merged.insert(merged.begin(), more.begin(), more.end());
      }
    }
    int first_source = 1;
    for (const Node::Ptr& other : merged) {
      if (other->kind != Node::Kind::kMap)
        fail(*other, "`<<` merges only maps", "write `<<: *anchor`");
      for (const Node::Entry& entry : other->entries) {
        map.entries.push_back({entry.key, entry.value, first_source + entry.source});
      }
      if (!map.entries.empty()) first_source = map.entries.back().source + 1;
    }
  }

  std::string file_;
  bool foreign_;
  bool merges_;
  Node::Ptr root_ = std::make_shared<const Node>();
  std::vector<Unfinished> open_;
  std::unordered_map<YAML::anchor_t, Anchored> anchors_;
  std::int64_t values_ = 0;
  int last_document_start_ = -1;
};

std::string line_of(const std::string& text, int index) {
  std::istringstream in(text);
  std::string line;
  for (int i = 0; i <= index; ++i) std::getline(in, line);
  return line;
}

}  // namespace

std::string read_document(const std::filesystem::path& file) {
  // Reading one byte past the limit is enough to refuse the file, even if it is an endless pipe.
  std::string text(kMaxSpecBytes + 1, '\0');
  std::ifstream in(file, std::ios::binary);
  in.read(text.data(), std::ssize(text));
  if (!in.is_open() || in.bad()) {
    throw SpecError({excerpt(file.string())},
                    "cannot read the spec: " + std::generic_category().message(errno),
                    "give the path of a YAML or JSON file");
  }
  text.resize(in.gcount());
  return text;
}

Node::Ptr parse_document(std::string_view text, const std::string& file, bool foreign) {
  if (text.size() > kMaxSpecBytes) {
    throw SpecError({file, 1, 1}, "the spec is larger than the limit of 1 MiB",
                    "describe large groups with `axes` or `split`, not `ranks`");
  }
  // yaml-cpp refuses some valid JSON, such as long keys and a colon on a line of its own.
  const bool json = is_json(text);
  TreeBuilder builder(file, foreign, /*merges=*/!json);
  if (json) {
    parse_json(text, builder);
    return builder.root();
  }
  // Text that is almost JSON, such as Python's output with a NaN in it, has JSON's escapes too.
  std::string lines = with_yaml_escapes(text);
  // YAML ends a line at a carriage return too. yaml-cpp does not, and would read one long comment.
  if (lines.find('\n') == std::string::npos) std::ranges::replace(lines, '\r', '\n');
  std::istringstream in(lines);
  try {
    YAML::Parser parser(in);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    throw SpecError({file, std::max(error.mark.line, 0) + 1, std::max(error.mark.column, 0) + 1},
                    fmt::format("invalid YAML: {}, in the line {}", excerpt(error.msg),
                                quote(line_of(lines, error.mark.line))),
                    "check the brackets, the space after each colon, and that lines are indented "
                    "with spaces, not tabs");
  }
  return builder.root();
}

}  // namespace rankmesh::detail
