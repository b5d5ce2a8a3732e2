#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/spec.h"

/// Arithmetic on a mesh's sizes that remembers where each size came from, so that an error can show
/// the whole calculation.
namespace rankmesh::detail {

/// One size, such as tp.
struct Factor {
  std::string name;
  int value;
  std::string origin;  ///< how the value came about, such as "given" or "defaulted"
  std::string path;    ///< the path of its key in the spec

  [[nodiscard]] bool given() const { return origin == "given"; }
  /// Formats the factor as in "tp 2 (given)".
  [[nodiscard]] std::string text() const;
};

/// Makes the factor for the key at `path`, such as "mesh.tp", and names it after the part that
/// follows the section. An unset `value` counts as 1. Throws SpecError if the value is out of
/// range.
Factor factor_at(const Spec& spec, const std::string& path, std::optional<int> value,
                 const std::string& origin = "given");

/// Returns the number of ranks, if either the spec or the launcher gives it. Throws SpecError if
/// the two disagree. `is_named` is true for an entry of `meshes`, where the key is `size` and not
/// `world_size`.
std::optional<Factor> known_world(const Spec& spec, std::optional<int> launched, bool is_named);

/// The product of several factors.
class Product {
 public:
  explicit Product(std::vector<Factor> factors) : factors_(std::move(factors)) {}

  /// Returns the product, or kMaxWorldSize + 1 if it is larger than any world can be.
  [[nodiscard]] int value() const;
  /// Formats the product as in "tp 2 (given) x pp 1 (defaulted) = 2".
  [[nodiscard]] std::string text() const;
  /// Formats the names alone, as in "tp x pp".
  [[nodiscard]] std::string names() const;

  /// Chooses the factor that an error should point at when the product does not divide `whole`.
  /// That is a given factor that does not divide `whole` by itself, or else the last given one
  /// above 1.
  [[nodiscard]] const Factor& factor_to_blame(int whole) const;
  /// Returns the largest value of `factor`, up to its present one, with which the product divides
  /// `whole`. Returns nothing if no value would do.
  [[nodiscard]] std::optional<int> largest_fitting_value(const Factor& factor, int whole) const;

 private:
  std::vector<Factor> factors_;
};

}  // namespace rankmesh::detail
