#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/spec.h"

/// Arithmetic on sizes that remembers where each came from, so that an error can show it.
namespace rankmesh::detail {

struct Factor {
  std::string name;
  int value;
  std::string origin;
  std::string path;  ///< of its key in the spec

  [[nodiscard]] bool given() const { return origin == "given"; }
  /// "tp 2 (given)"
  [[nodiscard]] std::string text() const;
};

/// The size at `path`, named by what follows its section, and 1 if unset. Throws SpecError if out
/// of range.
Factor factor_at(const Spec& spec, const std::string& path, std::optional<int> value,
                 const std::string& origin = "given");

/// The number of ranks, if the spec or the launcher says. An entry of `meshes` `is_named`, and
/// calls it `size`. Throws SpecError if the two disagree.
std::optional<Factor> known_world(const Spec& spec, std::optional<int> launched, bool is_named);

class Product {
 public:
  explicit Product(std::vector<Factor> factors) : factors_(std::move(factors)) {}

  /// Saturates, since anything past the largest world is as wrong as anything else.
  [[nodiscard]] int value() const;
  /// "tp 2 (given) x pp 1 (defaulted) = 2"
  [[nodiscard]] std::string text() const;
  /// "tp x pp"
  [[nodiscard]] std::string names() const;

  /// The factor to blame for not dividing `whole`: one that fails alone, else the last above 1.
  [[nodiscard]] const Factor& factor_to_blame(int whole) const;
  /// The largest smaller value of `factor` with which the product divides `whole`.
  [[nodiscard]] std::optional<int> largest_fitting_value(const Factor& factor, int whole) const;

 private:
  std::vector<Factor> factors_;
};

}  // namespace rankmesh::detail
